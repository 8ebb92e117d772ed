"""The monitor's own server: /metrics for Prometheus, and a page with the state that it polls."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, urlsplit

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest

from stepwire.errors import PrerequisiteError
from stepwire.monitoring.analysis.statistics import fct_statistics
from stepwire.monitoring.analysis.summary import (
    completed_fcts_s,
    event_offsets_s,
    event_rows,
    predicted_flows,
)
from stepwire.monitoring.live.metrics import RunCollector
from stepwire.monitoring.live.run_watcher import RunWatcher, WatchedRun
from stepwire.monitoring.run_folder.files import REPORT
from stepwire.monitoring.views.causes import path_sentences
from stepwire.monitoring.views.comparison import footnotes, model_title
from stepwire.monitoring.views.sentences import best_phrase, events_of, what_happened
from stepwire.monitoring.views.topology import drawn_links, loads, places

_SHARES = np.linspace(0, 1, 201)
_MAX_ITERATIONS = 500


def _view(watched: WatchedRun) -> dict[str, object]:
    run = watched.run
    summary = watched.summary
    manifest = watched.run.manifest
    last = run.iterations[-1] if run.iterations else None
    shares = loads(manifest, last.link_bytes, last.time_s) if last else []
    predicted_s = [each_s for _, each_s in predicted_flows(run)]
    predicted_s = predicted_s or [flow.predicted_fct_s for flow in run.planned.values() if flow.predicted_fct_s]
    fcts_s = {"measured": completed_fcts_s(run), "flow model": predicted_s}
    best = summary["best"]
    statistics = {"measured": summary["fct_s"], "flow model": fct_statistics(predicted_s)}
    return {
        "about": f"{summary['name']} · {summary['ranks']} ranks · {summary['engine']} engine",
        "attempt": manifest.attempt,
        "path": path_sentences(path)[0] if (path := summary["critical_path"]) else "",
        "median_s": summary["iteration_time_s"]["median"],
        "mean_s": summary["iteration_time_s"]["mean"],
        "best": f"The prediction is {best_phrase(best, summary['predicted'])}." if best else "",
        "doubts": best["doubts"] if best else [],
        "fct_figures": {name: each for name, each in statistics.items() if each["count"]},
        "predicted_each": {
            model_title(name): model["iteration_times_s"][:_MAX_ITERATIONS]
            for name, model in manifest.predicted.items()
            if "iteration_times_s" in model
        },
        "planned": manifest.iterations,
        "iterations": [(record.iteration, record.time_s) for record in run.iterations[-_MAX_ITERATIONS:]],
        "predicted": {model_title(name): model["iteration_time_s"] for name, model in manifest.predicted.items()},
        "fcts": {
            name: np.quantile(each, _SHARES, method="inverted_cdf").tolist() for name, each in fcts_s.items() if each
        },
        "nodes": [(name, *place) for name, place in zip(manifest.nodes, places(manifest), strict=True)],
        "gpus": manifest.ranks,
        "links": [(link.a, link.b, shares[n] if shares else None) for n, link in enumerate(drawn_links(manifest))],
        "footnotes": list(footnotes(summary)),
    }


def state(watcher: RunWatcher, name: str | None) -> dict[str, object]:
    """What the live page shows for the named run, or else for the newest."""
    with watcher.runs() as runs:
        listed: dict[str, object] = {
            "folder": str(watcher.folder).encode(errors="replace").decode(),
            "runs": [(each.name, each.state, each.title) for each in runs],
        }
        if (shown := next((each for each in runs if each.name == name), runs[0] if runs else None)) is None:
            return listed
        if "view" not in shown.derived:
            shown.derived["view"] = _view(shown)
        reasons = [] if shown.state == "running" else shown.summary["reasons"]
        so_far = shown.summary.copy()  # an event shows before its iteration has ended
        so_far["events"] = event_rows(shown.run)
        so_far["event_offsets_s"] = event_offsets_s(shown.run)
        now: dict[str, object] = {
            "name": shown.name,
            "title": shown.title,
            "state": shown.state,
            "stage": shown.stage,
            "reasons": reasons,
            "happened": what_happened(so_far, [record.time_s for record in shown.run.iterations]),
            "event_iterations": sorted({event.iteration for event in events_of(so_far)}),
            "has_report": (shown.run.folder / REPORT).is_file(),
        }
        return listed | {"run": now | shown.derived["view"]}


def _report(watcher: RunWatcher, name: str) -> bytes | None:
    """The report of one of the runs that are being followed. No other file can be asked for."""
    with watcher.runs() as runs, suppress(OSError):
        return next(((each.run.folder / REPORT).read_bytes() for each in runs if each.name == name), None)
    return None


class _Handler(BaseHTTPRequestHandler):
    timeout = 30

    def __init__(self, watcher: RunWatcher, registry: CollectorRegistry, *arguments: Any) -> None:
        self._watcher = watcher
        self._registry = registry
        super().__init__(*arguments)

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        name = parse_qs(url.query).get("run", [""])[0]
        if url.path == "/metrics":
            kind = "text/plain; version=0.0.4"
            body = generate_latest(self._registry)
        elif url.path == "/state":
            kind = "application/json"
            body = json.dumps(state(self._watcher, name)).encode()
        elif url.path == "/report" and (report := _report(self._watcher, name)):
            kind = "text/html"
            body = report
        elif url.path == "/":
            kind = "text/html"
            body = files(__package__).joinpath("page.html").read_bytes()
        else:
            self.send_error(404)
            return
        with suppress(ConnectionError):
            self.send_response(200)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Cache-Control", "no-store")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since requests arrive every second."""


@contextmanager
def serving(watcher: RunWatcher, host: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(RunCollector(watcher))
    try:
        server = ThreadingHTTPServer((host, port), partial(_Handler, watcher, registry))
    except OSError as error:
        fix = "if `stepwire monitor` is already running it shows this too; otherwise choose another --port"
        raise PrerequisiteError(f"the monitor cannot listen on {host}:{port} ({error.strerror}); {fix}") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        try:
            yield
        finally:
            server.shutdown()
