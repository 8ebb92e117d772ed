"""Sets up a running Grafana through its API, and annotates runs and faults there. All of it is safe to repeat."""

import html
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from grafana_api.grafana_api import GrafanaException
from grafana_api.grafana_face import GrafanaFace

from stepwire.errors import InputError, PrerequisiteError
from stepwire.monitoring.grafana.dashboards import UID, dashboards
from stepwire.monitoring.grafana.provisioning import data_source
from stepwire.monitoring.live.run_watcher import WatchedRun

TOKEN = "GRAFANA_TOKEN"


def _found(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except GrafanaException as error:
        if error.status_code != HTTPStatus.NOT_FOUND:
            raise
        return None


class Answer(NamedTuple):
    status: int
    data: dict[str, Any]
    complaint: str = ""


class Grafana:
    """A client for Grafana's API. Its methods raise `PrerequisiteError`, with messages that never contain the token."""

    def __init__(self, url: str, anonymous: bool = False) -> None:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username
        except ValueError:
            usable = False
        if not usable:
            raise InputError(f"--grafana: give an address like http://127.0.0.1:3000, and any token in {TOKEN}")
        self.url = url.rstrip("/")
        self._token = "" if anonymous else os.environ.get(TOKEN, "").strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise InputError(f"{TOKEN} holds characters that no token has; set it again")
        prefix = f"{parts.path.strip('/')}/".lstrip("/")
        self._face = GrafanaFace(self._token, host=parts.netloc, url_path_prefix=prefix, protocol=parts.scheme)
        if not self._token:
            self._face.api.auth = None
        self._marked: set[str] = set()

    def _without_token(self, text: object) -> str:
        return str(text).replace(self._token or "\0", "[token]")[:200]

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except GrafanaException as error:
            if error.status_code in (401, 403):
                what = "refused the token in" if self._token else "wants a token in"
                problem = f"{what} {TOKEN} ({error.status_code}); use a service account's, with the Admin role"
            else:
                said = self._without_token(error.message)
                problem = f"answered {error.status_code} ({said}); check the address and its log"
            raise PrerequisiteError(f"Grafana at {self.url} {problem}") from None
        except (OSError, ValueError, TypeError) as error:
            problem = f"does not answer as one ({type(error).__name__}); start it, or correct the address"
            raise PrerequisiteError(f"Grafana at {self.url} {problem}") from None

    def ask(self, path: str, body: dict[str, Any] | None = None) -> Answer:
        """GET, or with a body POST. It raises only if Grafana does not answer, or refuses the token."""
        with self._asking():
            try:
                return Answer(200, dict(self._face.api.POST(path, json=body) if body else self._face.api.GET(path)))
            except GrafanaException as error:
                if error.status_code in (401, 403):
                    raise
                data = error.response if isinstance(error.response, dict) else {"message": error.response}
                causes = "; ".join(each.get("error", "") for each in data.get("results", {}).values())  # of a query
                return Answer(error.status_code, data, self._without_token(data.get("message") or causes or data))

    def accepts_login(self, user: str, password: str) -> bool:
        with self._asking():
            api = self._face.api
            answer = api.s.get(f"{api.url}/user", auth=(user, password), timeout=api.timeout)
        return bool(answer.status_code == HTTPStatus.OK)

    def set_up(self, prometheus_url: str) -> None:
        face = self._face
        source = data_source(prometheus_url)
        with self._asking():
            if known := _found(lambda: face.api.GET(f"/datasources/uid/{UID}")):
                if known.get("readOnly"):  # provisioning files made it, and the dashboards with it
                    return
                face.api.PUT(f"/datasources/uid/{UID}", json=source)
            else:
                face.datasource.create_datasource(source)
            if not _found(lambda: face.folder.get_folder(UID)):
                face.folder.create_folder(UID, uid=UID)
            for board in dashboards():
                face.dashboard.update_dashboard({"dashboard": board, "folderUid": UID, "overwrite": True})

    def annotate(self, watched: WatchedRun) -> None:
        """Annotate a run's start, end and faults.

        A fault is placed when the monitor saw it, since the clocks differ.
        """
        started_s = watched.started_s
        state = watched.state
        marks = [("run", f"{watched.name} started", started_s)]
        for event in watched.summary["events"]:
            marks.append(
                ("fault", f"{watched.name}, iteration {event['iteration']}: {event['event']}", watched.changed_s)
            )
        if state != "running":
            marks.append(("run", f"{watched.name} ended: {state}", watched.changed_s))
        for kind, text, at_s in marks:
            tag = "id-" + blake2b(f"{started_s} {text}".encode(), digest_size=6).hexdigest()
            if tag not in self._marked:
                with self._asking():
                    if not self._face.annotations.get_annotation(tags=[tag]):
                        mark: dict[str, Any] = {
                            "time": round(at_s * 1e3),
                            "tags": [UID, kind, tag],
                            "text": html.escape(text),
                        }
                        self._face.api.POST("/annotations", json=mark)
                self._marked.add(tag)
