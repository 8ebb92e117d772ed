"""Captures of real runs, beside the ranks' own timing. All of these runs share one boot."""

import subprocess
from collections import Counter

import pytest

from tests.support.browser import program
from tests.support.closed_forms import MIB, collective, star
from tests.support.command import table
from tests.support.fabrics import rail, sending
from tests.virtual.shared_boot import run_all

pytestmark = pytest.mark.virtual

LOSS = {"kind": "loss", "link": ["gpu0", "rail0"], "loss": "5%"}
SCENARIOS = {
    "ring": collective("all_reduce", 4, 256 * MIB).scenario,
    "incast": sending(rail(3), (0, 1, "1 GB"), (2, 1, "500 MB"), (2, 1, "1 kB")),
    "gloo": star(
        4, {"kind": "collective", "op": "all_gather", "size": "800 kB", "algorithm": "gloo"}, scale={"bytes": 1}
    ),
    "lossy": sending(
        rail(2), *[(0, 1, "100 MB")] * 5, events=[LOSS], scale={"bytes": 1000, "time": 59}, transport="reno"
    ),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_all(SCENARIOS, tmp_path_factory.mktemp("captures"), {"iterations": 2}, capture=["gpu1"])


@pytest.mark.parametrize("name", ["ring", "incast"])
def test_the_capture_and_the_ranks_agree_on_every_fct(runs, name):
    rows = {(row["flow_id"], row["iteration"]): row for row in table(runs[name].folder / "captured.csv")}
    received = [flow for flow in table(runs[name].folder / "flows.csv") if flow["dst"] == "1"]
    assert len(received) == {"ring": 12, "incast": 6}[name]
    for flow in received:
        assert float(rows[flow["flow_id"], flow["iteration"]]["fct_s"]) == pytest.approx(float(flow["fct_s"]), rel=0.02)
    assert runs[name].summary["captures"][0]["missed_frames"] == 0


def test_gloos_own_collectives_get_flows(runs):
    seen = Counter((row["src"], row["dst"], row["bytes"]) for row in table(runs["gloo"].folder / "captured.csv"))
    assert seen == {("0", "1", "100000"): 12, ("1", "2", "100000"): 12}  # three pieces in halves, twice


def test_retransmissions_are_seen(runs):
    (capture,), resent = runs["lossy"].summary["captures"], runs["lossy"].summary["retransmits"]
    assert capture["flows"] == 10
    assert 0.7 * resent <= capture["retransmissions"] <= resent  # some copies are lost too


def test_tcpdump_reads_the_file(runs):
    with (runs["ring"].folder / "captures/gpu1-rail0.pcap").open("rb") as file:
        done = subprocess.run([program("tcpdump"), "-n", "-r", "-"], stdin=file, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "IP 10.0.0.1." in done.stdout
