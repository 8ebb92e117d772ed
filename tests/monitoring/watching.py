"""A monitor in the background."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

from stepwire.monitoring.live.prometheus import query
from tests.support.harness import STEPWIRE, free_ports
from tests.support.processes import wait_until

ODD = '<img src=x onerror=console.log(1)> "{a}\\'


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


@contextmanager
def taken(port):
    """A port of our own on which nothing ever answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", port))
        yield
