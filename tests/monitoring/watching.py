"""A monitor in the background, and a browser."""

import html
import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import pytest

from stepwire.monitoring.live.prometheus import query
from tests.support.harness import STEPWIRE, free_ports
from tests.support.processes import wait_until

ODD = '<img src=x onerror=console.log(1)> "{a}\\'


def program(name):
    if not (path := shutil.which(name)):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed; run scripts/setup --dev --optional")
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


@contextmanager
def taken(port):
    """A port of our own on which nothing ever answers."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", port))
        yield


_NARROW = """<iframe width="420" height="800" style="border: 0" srcdoc="{page}"></iframe><pre></pre><script>
onload = () => {{
  const page = document.querySelector("iframe").contentDocument, root = page.documentElement;
  const boxes = selector => [...page.querySelectorAll(selector)].map(each => each.getBoundingClientRect());
  document.querySelector("pre").textContent = JSON.stringify({{
    sideways: root.scrollWidth - root.clientWidth,
    smallest_text: Math.min(...boxes("svg text").filter(box => box.width > box.height).map(box => box.height)),
    squeezed_cells: boxes("td:first-child").filter(box => box.height > 2 * box.width).length,
  }});
}};
</script>"""


def check_narrow_window(page, folder):
    """At 420 px the page does not scroll sideways, its plots' text can be read and no cell is a column of letters."""
    (folder / "narrow.html").write_text("<meta charset=utf-8>" + _NARROW.format(page=html.escape(page)))
    sizes = json.loads(
        browse((folder / "narrow.html").as_uri(), folder).partition("</iframe><pre>")[2].partition("<")[0]
    )
    assert (sizes["sideways"], sizes["smallest_text"] >= 8, sizes["squeezed_cells"]) == (0, True, 0), sizes
