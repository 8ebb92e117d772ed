"""Checks a running Grafana through its API, and says what is wrong and how to fix it. It changes nothing there."""

from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from stepwire.errors import PrerequisiteError
from stepwire.monitoring.grafana.client import Grafana
from stepwire.monitoring.grafana.dashboards import UID, dashboards

_SET_UP = "run scripts/provision again, or set it up with: stepwire monitor --grafana URL"
_QUERY = 'up{job="stepwire"}'


class Check(NamedTuple):
    what: str
    ok: bool
    detail: str
    fix: str = ""


class _CheckError(Exception):
    """Its arguments are what is wrong and the fix."""


def _check(what: str, examine: Callable[[], str]) -> Check:
    try:
        return Check(what, True, examine())
    except _CheckError as wrong:
        return Check(what, False, *wrong.args)
    except PrerequisiteError as error:
        problem, _, fix = str(error).rpartition("; ")
        return Check(what, False, problem, fix)


def _health(grafana: Grafana) -> str:
    answer = grafana.ask("/health")
    if "database" not in answer.data:
        raise _CheckError(f"{grafana.url} answers {answer.status}, but not as Grafana", "correct the address")
    if answer.data["database"] != "ok":
        raise _CheckError(f"its database is {answer.data['database']}", "see Grafana's log")
    return f"version {answer.data.get('version', 'hidden')}"


def _data_source(grafana: Grafana) -> str:
    source = grafana.ask(f"/datasources/uid/{UID}")
    if source.status == HTTPStatus.NOT_FOUND:
        raise _CheckError(f'there is none with the uid "{UID}"', _SET_UP)
    if source.status != HTTPStatus.OK:
        raise _CheckError(f"Grafana answered {source.status} ({source.complaint})", "see its log")
    kind = source.data.get("type")
    if kind != "prometheus":
        raise _CheckError(f'"{UID}" is of the type {kind}, not prometheus', f"delete it, then {_SET_UP}")
    address = source.data.get("url")
    health = grafana.ask(f"/datasources/uid/{UID}/health")
    if health.data.get("messageId") == "plugin.notRegistered" or "plugin not registered" in health.complaint.lower():
        install = "grafana cli --pluginsDir DIR plugins install prometheus"
        raise _CheckError("Grafana has no Prometheus plugin", f"with its plugins folder for DIR, run: {install}")
    if health.data.get("status") != "OK":
        raise _CheckError(
            f"Grafana cannot query Prometheus at {address} ({health.complaint or health.data.get('message')})",
            "start stepwire monitor, with a --host that Grafana's machine can reach",
        )
    return f"reaches Prometheus at {address}"


def _queries(board: dict[str, Any]) -> set[tuple[str, str]]:
    panels = board.get("panels", ())
    return {(panel.get("title"), target.get("expr")) for panel in panels for target in panel.get("targets", ())}


def _dashboard(grafana: Grafana, wanted: dict[str, Any]) -> str:
    found = grafana.ask(f"/dashboards/uid/{wanted['uid']}")
    if found.status == HTTPStatus.NOT_FOUND:
        raise _CheckError("it is missing", _SET_UP)
    if found.status != HTTPStatus.OK:
        raise _CheckError(f"Grafana answered {found.status} ({found.complaint})", "see its log")
    if lacking := sorted({title for title, _ in _queries(wanted) - _queries(found.data.get("dashboard", {}))}):
        raise _CheckError(f"these panels are missing or differ from this release's: {', '.join(lacking)}", _SET_UP)
    return f"{len(wanted['panels'])} panels"


def _query(grafana: Grafana) -> str:
    query = {"refId": "A", "datasource": {"type": "prometheus", "uid": UID}, "expr": _QUERY, "instant": True}
    answer = grafana.ask("/ds/query", {"queries": [query], "from": "now-5m", "to": "now"})
    result = answer.data.get("results", {}).get("A", {})
    if answer.status != HTTPStatus.OK or "error" in result:
        raise _CheckError(f"{_QUERY} failed ({answer.complaint or result['error']})", "see Grafana's log")
    # A frame's columns are its times and its values.
    columns = (frame.get("data", {}).get("values", []) for frame in result.get("frames", ()))
    values = [value for each in columns if len(each) == 2 for value in each[1]]
    if not values:
        raise _CheckError(
            f"{_QUERY} has no series, so that Prometheus is not the monitor's, or has only just started", _SET_UP
        )
    if 1 not in values:
        raise _CheckError("Prometheus cannot scrape the exporter", "start stepwire monitor again")
    return f"{_QUERY} is 1"


def _password(grafana: Grafana) -> str:
    if grafana.accepts_login("admin", "admin"):
        raise _CheckError("anyone can log in as admin/admin", "run: sudo grafana cli admin reset-admin-password NEW")
    return "admin/admin is refused"


def check_health(grafana: Grafana) -> Check:
    return _check("health", partial(_health, grafana))


def check_grafana(grafana: Grafana, try_default_password: bool = False) -> list[Check]:
    """Run each check whose prerequisites passed. The default password is tried only on this machine's loopback."""
    health = check_health(grafana)
    if not health.ok:
        return [health]
    source = _check("data source", partial(_data_source, grafana))
    checks = [health, source]
    checks += (_check(f"dashboard {board['uid']}", partial(_dashboard, grafana, board)) for board in dashboards())
    if source.ok:
        checks.append(_check("query", partial(_query, grafana)))
    if try_default_password and urlsplit(grafana.url).hostname in ("127.0.0.1", "::1", "localhost"):
        checks.append(_check("password", partial(_password, grafana)))
    return checks
