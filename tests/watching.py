"""A monitor in the background, a browser, and a stand-in for Grafana."""

import json
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

import pytest

from benchmarks.harness import STEPWIRE, free_ports
from benchmarks.processes import wait_until
from stepwire.monitoring.live.prometheus import query


def program(name):
    if not (path := shutil.which(name)):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed; run scripts/setup --dev")
    return path


class Monitor:
    def __init__(self, process, port, log):
        self.process, self.port, self.log = process, port, log
        self.url = f"http://127.0.0.1:{port}"

    def get(self, path):
        with urlopen(self.url + path, timeout=30) as answer:
            return answer.read().decode()

    def query(self, expression):
        with suppress(OSError):
            return query(f"http://127.0.0.1:{self.port + 1}", expression)
        return []

    def value(self, expression):
        return float(wait_until(lambda: self.query(expression), f"Prometheus has {expression}", 60)[0]["value"][1])


@contextmanager
def monitor(runs, *arguments, port=None, **env):
    port, log = port or free_ports(3), runs.with_name("monitor.log")
    argv = [STEPWIRE, "monitor", "--runs", runs, "--port", str(port), *arguments]
    with log.open("w") as output, subprocess.Popen(argv, stdout=output, stderr=output, env=os.environ | env) as process:
        try:
            wait_until(lambda: "following" in log.read_text() or process.poll() is not None, "the monitor is up")
            assert process.poll() is None, log.read_text()
            yield Monitor(process, port, log)
        finally:
            process.terminate()


def browse(url, folder, *arguments):
    """The page as Chromium has it once its scripts have run. Any complaint of theirs fails the test."""
    quiet = ("disable-gpu", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync")
    argv = [
        program("chromium"),
        "--headless",
        *(f"--{flag}" for flag in quiet),
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    argv += [f"--user-data-dir={folder}/browser", "--virtual-time-budget=3000", "--enable-logging=stderr"]
    argv += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--dump-dom", *arguments, url]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert [line for line in done.stderr.splitlines() if ":CONSOLE" in line] == []
    return done.stdout


class _Grafana(BaseHTTPRequestHandler):
    """Keeps what it is given, and refuses to make anything twice. It notes each request for the tests to judge."""

    def answer(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = url.path.removeprefix("/grafana/api")
        server.requests.append((self.command, path, body))
        if self.headers.get("Authorization") != "Bearer right-secret":
            return 401, {"message": f"invalid API key {self.headers.get('Authorization')}"}
        if path == "/annotations":
            server.annotations += [body] * (self.command == "POST")
            return 200, [
                each for each in server.annotations if set(parse_qs(url.query).get("tags", ())) <= set(each["tags"])
            ]
        if self.command == "POST":
            key = (
                re.sub("(datasources)$|db$", r"\1/uid", path).replace("//", "/")
                + "/"
                + body.get("dashboard", body)["uid"]
            )
            if key in server.things and not body.get("overwrite"):
                return 409, {"message": "it exists"}
            path = key
        elif path not in server.things:
            return 404, {"message": "not found"}
        server.things[path] = body or server.things[path]
        return 200, server.things[path]

    def do_GET(self):
        status, data = self.answer()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def grafana():
    with HTTPServer(("127.0.0.1", 0), _Grafana) as server:
        server.requests, server.annotations, server.things = [], [], {}
        server.url = f"http://127.0.0.1:{server.server_port}/grafana"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def taken(port):
    """A port of our own on which nothing ever answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", port))
        yield
