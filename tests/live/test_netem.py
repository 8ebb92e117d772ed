"""The live engine on netem, in a guest whose clock is real. Small cases of benchmarks/netem.py."""

import shlex
import sys
import time

import pytest

from benchmarks.netem import DCTCP, DCTCP_LEAST_S, EVENT, EVENT_S, RING
from stepwire.emulator.engines import kernel
from stepwire.emulator.engines.engine import Launch
from stepwire.emulator.engines.virtual import boot
from tests.support.command import ROOT, summary_of, table
from tests.support.harness import STEPWIRE, saved

pytestmark = [pytest.mark.live, pytest.mark.virtual]

RUNS = {
    "ring": (RING.scenario, "--capture", "gpu2", "--set", "scale.time=40"),
    "too fast": (RING.scenario, "--set", "scale.time=1"),
    "event": (EVENT, "--set", "scale.time=40"),
    "dctcp": (DCTCP, "--set", "scale.time=200", "--set", "warmup=0"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("netem"), []
    for name, (scenario, *arguments) in RUNS.items():
        (folder / name).mkdir()
        argv = [STEPWIRE, "run", saved(folder / name, scenario), "--out", folder / name / "run", *arguments]
        lines.append(shlex.join(map(str, argv)))
    ping = "from benchmarks.netem import shell_round_trip_s; print(shell_round_trip_s())"
    lines.append(shlex.join(["env", f"PYTHONPATH={ROOT}", sys.executable, "-c", ping]) + " > ping")
    launch = Launch(["sh", "-c", "\n".join(lines)], folder, folder / "log", 2 * 2**30, wall_time_s=600)
    with boot(kernel.cached(), launch, real_time=True) as guest:
        while not guest.finished():
            time.sleep(0.1)
    return folder


def finished(folder, name):
    summary = summary_of(folder / name / "run")
    assert (summary["engine"], summary["link_backend"]) == ("live", "netem")
    assert summary["verdict"] != "failed", summary["reasons"]
    return summary


def test_a_ring_loses_nothing_and_is_no_faster_than_its_links(folder):
    summary = finished(folder, "ring")
    assert summary["iteration_time_s"]["min"] > RING.textbook_s
    assert (summary["drops"], summary["retransmits"]) == (0, 0)


def test_a_capture_holds_each_message_that_its_gpu_received(folder):
    assert [capture["compared"] for capture in finished(folder, "ring")["captures"]] == [2 * 6]


def test_a_machine_that_is_too_slow_says_so(folder):
    summary = finished(folder, "too fast")
    assert summary["verdict"] == "inconclusive"
    assert "could not keep up at a time factor of 1" in summary["reasons"][0]


def test_an_event_slows_its_link(folder):
    assert finished(folder, "event")["iteration_time_s"]["min"] > 0.8 * EVENT_S  # without it, 20 ms


def test_dctcp_heeds_marks_before_the_buffer_fills(folder):
    summary, links = finished(folder, "dctcp"), table(folder / "dctcp/run/links.csv")
    assert summary["iteration_time_s"]["min"] > DCTCP_LEAST_S
    assert summary["drops"] == 0
    assert 8e6 < max(int(row["peak_queue_bytes"]) for row in links if row["tier"] == "long-haul") < 200e6


def test_a_ping_in_the_shell_takes_its_links_time(folder):
    assert float((folder / "ping").read_text()) >= 0.040
