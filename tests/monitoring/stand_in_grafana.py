"""A stand-in for Grafana, written from its API's documentation. It passes queries on to a real Prometheus.

It keeps what it is given, refuses to make anything twice, and notes each request. As a program it starts from a
configuration file and provisioning files, as `grafana server` does.
"""

import argparse
import configparser
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from stepwire.monitoring.live.prometheus import query

_SOURCE = "/datasources/uid/stepwire"
_ADMIN_ADMIN = "Basic YWRtaW46YWRtaW4="


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        server, url, credentials = self.server, urlsplit(self.path), self.headers.get("Authorization")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        path = url.path.removeprefix(f"{server.prefix}/api")
        server.requests.append((self.command, path, body))
        if path == "/health":
            return (503, {"database": "failing"}) if server.fault == "database" else (200, {"database": "ok"})
        if credentials == _ADMIN_ADMIN and server.fault == "password":
            return 200, {"login": "admin"}
        if credentials != server.credentials:
            return 401, {"message": f"invalid API key {credentials}"}
        if path == f"{_SOURCE}/health":
            return self.source_health()
        if path == "/ds/query":
            return self.ask_prometheus(body["queries"][0]["expr"])
        if path == "/annotations":
            if self.command == "POST":
                server.annotations.append(body)
            tags = set(parse_qs(url.query).get("tags", ()))
            return 200, [each for each in server.annotations if tags <= set(each["tags"])]
        return self.stored(path, body)

    def stored(self, path, body):
        things = self.server.things
        if self.command == "POST":
            kind = re.sub("(datasources)$|db$", r"\1/uid", path).replace("//", "/")
            path = f"{kind}/{body.get('dashboard', body)['uid']}"
            if path in things and not body.get("overwrite"):
                return 409, {"message": "it exists"}
        elif path not in things:
            return 404, {"message": "not found"}
        things[path] = body or things[path]
        return 200, things[path]

    def source_health(self):
        if self.server.fault == "plugin":
            return 404, {"message": "Plugin not registered", "messageId": "plugin.notRegistered"}
        try:
            query(self.server.things[_SOURCE]["url"], "1 + vector(1)")
        except OSError as error:
            return 400, {"status": "ERROR", "message": str(error)}
        return 200, {"status": "OK", "message": "Successfully queried the Prometheus API."}

    def ask_prometheus(self, expression):
        if self.server.fault == "query":
            return 400, {"results": {"A": {"error": "bad_data: no such function", "status": 400}}}
        series = [] if self.server.fault == "series" else query(self.server.things[_SOURCE]["url"], expression)
        columns = [[[each["value"][0] * 1000], [float(each["value"][1])]] for each in series] or [[]]
        return 200, {"results": {"A": {"status": 200, "frames": [{"data": {"values": each}} for each in columns]}}}

    def do_GET(self):
        status, data = self.answer()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(data).encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


class _Server(HTTPServer):
    def __init__(self, port, prefix, credentials):
        super().__init__(("127.0.0.1", port), _Handler)
        self.prefix, self.credentials, self.fault = prefix, credentials, None
        self.requests, self.annotations, self.things = [], [], {}
        self.url = f"http://127.0.0.1:{self.server_port}{prefix}"


@contextmanager
def grafana():
    with _Server(0, "/grafana", "Bearer right-secret") as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def install(prefix, python):
    programs = {
        "sbin/grafana": 'echo "open /etc/grafana/grafana.ini: permission denied"; exit 1',
        "share/grafana/bin/grafana": f'exec "{python}" -P "{__file__}" "$@"',
        "share/grafana/conf/defaults.ini": "",
    }
    for name, line in programs.items():
        (prefix / name).parent.mkdir(parents=True)
        (prefix / name).write_text(f"#!/bin/sh\n{line}\n")
        (prefix / name).chmod(0o755)


def _main():
    parser, config = argparse.ArgumentParser(), configparser.ConfigParser()
    for argument in ("command", "--homepath", "--config"):
        parser.add_argument(argument)
    config.read(parser.parse_args().config)
    print(
        json.dumps({key: value for key, value in os.environ.items() if key.startswith(("GF_", "GRAFANA"))}), flush=True
    )
    folder = Path(config["paths"]["provisioning"])
    server = _Server(config.getint("server", "http_port"), "", None)
    (server.things[_SOURCE],) = json.loads((folder / "datasources/stepwire.yaml").read_text())["datasources"]
    (provider,) = json.loads((folder / "dashboards/stepwire.yaml").read_text())["providers"]
    for file in Path(provider["options"]["path"]).iterdir():
        board = json.loads(file.read_text())
        server.things[f"/dashboards/uid/{board['uid']}"] = {"dashboard": board}
    server.serve_forever()


if __name__ == "__main__":
    _main()
