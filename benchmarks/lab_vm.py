"""The lab VM, with the project's own Vagrantfile. It is left running, as `vagrant up` leaves it."""

import json
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from benchmarks.netem import RING
from benchmarks.table import Table
from tests.support.harness import ms

_PAGE = "http://127.0.0.1:9464"
_PROMETHEUS = "http://127.0.0.1:9465"


def _vagrant(*arguments):
    """Its last line of output, whether it succeeded, and how long it took."""
    start_s = time.monotonic()
    done = subprocess.run(["vagrant", *arguments], cwd=Path(__file__).parents[1], text=True, stdout=subprocess.PIPE)
    if done.returncode:
        print(done.stdout[-3000:], file=sys.stderr)
    return done.stdout.strip().rpartition("\n")[2], not done.returncode, f"{time.monotonic() - start_s:.0f} s"


def _inside(command):
    return _vagrant("ssh", "--no-tty", "--command", command)


def _answer(url, word):
    """The page, once it has that word in it. Empty if five minutes pass first."""
    deadline_s = time.monotonic() + 300
    while time.monotonic() < deadline_s:
        with suppress(OSError), urllib.request.urlopen(url, timeout=30) as response:
            text = response.read().decode()
            if word in text:
                return text
        time.sleep(2)
    return ""


def lab_vm():
    table = Table("The lab VM", "step", "found")
    name = f"ring-{time.time():.0f}"
    _, booted, took = _vagrant("up", "--provider", "libvirt", "--provision")
    table.row("`vagrant up`", took, met=booted)
    if not booted:
        return
    first_boot, *_ = _inside("cat /proc/sys/kernel/random/boot_id")
    _vagrant("reload", "--no-provision")
    second_boot, *_ = _inside("cat /proc/sys/kernel/random/boot_id")
    state, active, _ = _inside("systemctl is-active stepwire-monitor")
    table.row("the monitor's service after a reboot", state, met=active and first_boot != second_boot)
    for title, url, word in (("the live page", _PAGE, "stepwire"), ("Prometheus", f"{_PROMETHEUS}/-/ready", "Ready")):
        answered = bool(_answer(url, word))
        table.row(f"{title}, through its forwarded port", "answers" if answered else "silent", met=answered)

    _, ran, _ = _inside(f"echo '{json.dumps(RING.scenario)}' > ring.yaml && stepwire run ring.yaml --out runs/{name}")
    summary = json.loads(_inside(f"tr -d '\\n' < runs/{name}/summary.json")[0])
    time_s = summary["iteration_time_s"]["median"]
    error = time_s / RING.textbook_s - 1
    judged = (summary["verdict"], summary["link_backend"])
    found = f"{ms(time_s)}, {error:+.2%} from the closed form; {' on '.join(judged)}"
    table.row(f"a {RING.name}, without root", found, met=ran and judged == ("valid", "netem") and abs(error) < 0.05)

    series = f'stepwire_measured_time_seconds{{run="{name}",quantity="iteration"}}'
    query = f'{series} and on(run) stepwire_run_state{{state="{summary["verdict"]}"}} == 1'
    answer = _answer(f"{_PROMETHEUS}/api/v1/query?query={quote(query)}", name)
    scraped_s = float(json.loads(answer)["data"]["result"][0]["value"][1]) if answer else 0.0
    table.row("that run in Prometheus", ms(scraped_s), met=abs(scraped_s / time_s - 1) < 1e-6)
