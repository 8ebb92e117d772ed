"""The live engine on a kernel that has netem, such as the lab VM's. The cases are small, for slow machines."""

import os
import re
import subprocess
import sys

from benchmarks.table import Table
from tests.emulator.link_contract.suite import overtaken
from tests.support.closed_forms import ALPHA_S, BETA_S, GIB, NIC, collective, on_circuits
from tests.support.command import table as read_table
from tests.support.fabrics import DSP_S, KM_S, all_reduce, dims, rail, sending, sites
from tests.support.harness import STEPWIRE, Outcome, ms, run, scratch
from tests.virtual.shared_boot import run_all

RING = collective("all_reduce", 4, GIB, iterations=2)
_FRAMES = 100_000
_CYCLE = [{"a": f"g{n}", "b": f"g{(n + 1) % 4}", **NIC} for n in range(4)]
FABRICS = {
    "rail": rail(2, 2),
    "leaf-spine": {"kind": "leaf-spine", "leaves": 2, "gpus_per_leaf": 2, "spines": 2, "nic": NIC},
    "dims": dims((2, "switch", 400, 2000), (2, "switch", 400, 2000)),
    "graph": {"kind": "graph", "gpus": [f"g{n}" for n in range(4)], "links": _CYCLE},
    "ocs": on_circuits(4, None, "on-demand", 0.005)["fabric"],
    "sites": sites(100, rate="400 Gb/s"),
}
# 250 MB leave in the first 5 ms. A quarter of the rate for 40 ms carries 500 MB, and the last 250 MB take 5 ms.
_DEGRADE = {"kind": "degrade", "link": ["gpu0", "rail0"], "at": "5 ms", "rate": "100 Gb/s", "duration": "40 ms"}
EVENT = sending(rail(4), (0, 2, "1 GB"), events=[_DEGRADE], iterations=1)
EVENT_S = 0.050
# Two flows share the long haul, whose buffer would hold neither.
_MARKING = sites(100, rate="400 Gb/s", buffer="200 MB", ecn="8 MB")
DCTCP = sending(_MARKING, (0, 2, "400 MB"), (1, 3, "400 MB"), transport="dctcp", scale={"bytes": 100}, iterations=1)
DCTCP_LEAST_S = ALPHA_S + 100 * KM_S + DSP_S + 800e6 * BETA_S


def _on_netem(outcome):
    backend = outcome.summary["link_backend"]
    if backend != "netem":
        sys.exit(f"this run's links were the {backend}; run these where the kernel has netem, as in the lab VM")
    return outcome


def _all_on_netem(scenarios, capture=()):
    """Under software emulation, importing PyTorch takes longer than a run. So these runs share one import."""
    with scratch() as folder:
        results = run_all(scenarios, folder, {"iterations": 1}, capture=capture, engine="live")
        links = {name: read_table(result.folder / "links.csv") for name, result in results.items()}
    return {name: _on_netem(Outcome(result.summary, links[name], [], 0, 0)) for name, result in results.items()}


def _cost(outcome):
    return f"{outcome.summary['scale']['time']:g}", outcome.verdict


def order():
    title = f"{_FRAMES:,} frames through netem, sent from {min(len(os.sched_getaffinity(0)), 4)} processors"
    table = Table(f"{title} (target: none overtaken on stepwire's)", "veth pair", "overtaken")
    for name, kind in (("as Linux makes it", "plain"), ("as stepwire makes it", "ordered")):
        with scratch() as folder:
            count = overtaken("netem", kind, _FRAMES, folder)
        table.row(name, f"{count:,}", met=kind == "plain" or not count)


def ring():
    """At the automatic time factor, and then at ever smaller ones."""
    columns = "measured", "from the closed form", "the verdict's estimate", "time x", "verdict"
    table = Table(f"A {RING.name} (target: valid within 5% at first, and never valid beyond it)", "scale", *columns)
    automatic = _on_netem(run(RING.scenario, "live"))
    for divisor in (1, 2, 4, 8, 16, 64):
        factor = f"scale.time={max(round(automatic.summary['scale']['time'] / divisor), 1)}"
        outcome = automatic if divisor == 1 else _on_netem(run(RING.scenario, "live", "--set", factor))
        worst_s = outcome.summary["iteration_time_s"]["max"]
        error = worst_s / RING.textbook_s - 1
        estimate = outcome.summary["evidence"]["iteration_error"]
        shown = "automatic" if divisor == 1 else f"÷ {divisor}", ms(worst_s), f"{error:+.2%}", f"{estimate:.2%}"
        table.row(*shown, *_cost(outcome), met=abs(error) < 0.05 if outcome.valid else divisor > 1)


def fabrics():
    columns = "fabric", "flow model", "measured", "difference", "lost", "time x", "verdict"
    table = Table("A ring all-reduce of 1 GiB on each kind of fabric (target: valid within 5%)", *columns)
    brief = {"scale": {"time": 500}}  # a third of the automatic factor under software emulation
    scenarios = {name: all_reduce(fabric, "1 GiB") | brief for name, fabric in FABRICS.items()}
    for name, outcome in _all_on_netem(scenarios).items():
        lost = str(outcome.summary["drops"] + outcome.summary["retransmits"])
        shown = ms(outcome.flow_s), ms(outcome.time_s), f"{outcome.error:+.2%}", lost
        table.row(name, *shown, *_cost(outcome), met=outcome.valid and abs(outcome.error) < 0.05)


def shell_round_trip_s():
    """Through one switch, on links of 10 us that are stretched 1,000 times: 40 ms."""
    argv = [STEPWIRE, "shell", "incast", "--set", "fabric.nic.delay=10us", "--set", "scale.time=1000"]
    typed = "gpu1 tc qdisc show dev eth0\ngpu1 ping -c 5 -i 0.2 gpu2\n"
    printed = subprocess.run(argv, input=typed, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT).stdout
    assert "qdisc netem" in printed, printed
    return min(map(float, re.findall(r"time=([\d.]+) ms", printed))) / 1e3


def features():
    table = Table("Events, DCTCP, captures and the shell", "case", "right", "measured", "time x", "verdict")
    scenarios = {"event": EVENT | {"warmup": 0}, "dctcp": DCTCP, "ring": RING.scenario | {"warmup": 0}}
    outcomes = _all_on_netem(scenarios, capture=["gpu2"])
    outcome = outcomes["event"]
    met = outcome.valid and abs(outcome.time_s / EVENT_S - 1) < 0.05
    table.row("1 GB through a degraded link", f"{ms(EVENT_S)}, within 5%", ms(outcome.time_s), *_cost(outcome), met=met)

    outcome = outcomes["dctcp"]
    queue_bytes = max(int(row["peak_queue_bytes"]) for row in outcome.links if row["tier"] == "long-haul")
    drops = outcome.summary["drops"]
    right = f"at least {ms(DCTCP_LEAST_S)}, a queue of 8 to 100 MB, no drops"
    found = f"{ms(outcome.time_s)}, {queue_bytes / 1e6:.0f} MB, {drops} drops"
    met = outcome.valid and outcome.time_s > DCTCP_LEAST_S and 8e6 < queue_bytes < 100e6 and not drops
    table.row("DCTCP, two flows into one link", right, found, *_cost(outcome), met=met)

    outcome = outcomes["ring"]
    (capture,) = outcome.summary["captures"]
    found = f"{capture['compared']} flows, {capture['largest_difference']:+.2%} at most"
    met = outcome.valid and capture["compared"] == 6 and abs(capture["largest_difference"]) < 0.02
    table.row("a capture's FCTs beside the ranks' own", "6 flows, within 2%", found, *_cost(outcome), met=met)

    trip_s = shell_round_trip_s()
    table.row("ping in `stepwire shell`", "40 ms, within 5%", ms(trip_s), "1000", "", met=0.040 <= trip_s < 0.042)


BENCHMARKS = order, ring, fabrics, features
