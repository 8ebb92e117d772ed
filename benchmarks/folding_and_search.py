"""Folding, the flow model at full size, search, and unequal or changing clusters."""

from benchmarks.table import Table
from tests.support.design_cases import CHANGING, FOLDED, LLAMA_70B, h100s, llama_405b, two_sites
from tests.support.harness import ms, run, study, timed


def folding():
    columns = "case", "ranks", "kept", "whole", "folded", "of it a computed wait", "wall times"
    table = Table("Folded against whole, both emulated in virtual time (target: 2%)", *columns)
    for name, case in FOLDED.items():
        whole, folded = (run(case | {"iterations": 1}, "virtual", *flags) for flags in ((), ("--fold",)))
        error = folded.time_s / whole.time_s - 1
        wait_s = folded.summary["computed_wait_s"]
        ranks = str(whole.summary["ranks"]), str((folded.summary["folded"] or {"ranks": "all"})["ranks"])
        times = ms(whole.time_s), f"{error:+.2%}", "" if wait_s is None else f"{wait_s / folded.time_s:.0%}"
        walls = f"{whole.wall_s:.0f} s, {folded.wall_s:.0f} s"
        table.row(name, *ranks, *times, walls, met=whole.valid and folded.valid and abs(error) <= 0.02)


def folded_405b():
    columns = "kept", "iteration", "computed wait", "flow model", "verdict", "wall time", "memory"
    table = Table("Llama-3.1-405B on 16,384 H100s at two sites, folded (target: 10 minutes and 8 GB)", *columns)
    outcome = run(llama_405b(two_sites(h100s(8192)), 16_384, virtual_stages=8), "virtual", "--fold")
    times = ms(outcome.time_s), ms(outcome.summary["computed_wait_s"]), ms(outcome.flow_s)
    costs = f"{outcome.wall_s:.0f} s", f"{outcome.peak_bytes / 1e9:.1f} GB"
    met = outcome.valid and outcome.wall_s <= 600 and outcome.peak_bytes <= 8e9
    table.row(str(outcome.summary["folded"]["ranks"]), *times, outcome.verdict, *costs, met=met)


def layout_search():
    table = Table(
        "`search --layouts`: Llama-3.1-70B on two sites of 256 GPUs", "predicted", "ruled out", "first", "time"
    )
    summary, wall_s, _ = timed("search", LLAMA_70B, "--layouts")
    first = summary["candidates"][0]
    dropped = summary["dropped"]
    counts = (
        str(len(summary["candidates"])),
        f"{dropped['memory']} by memory, {dropped['too_slow']} by their least times",
    )
    best = f"{list(first['settings'].values())}: {ms(first['iteration_time_s'])}"
    table.row(*counts, best, f"{wall_s:.1f} s", met=wall_s <= 60)


def changing():
    table = Table("Changing and unequal clusters, in virtual time (target: 2%)", "case", "by hand", "measured")
    for name, (scenario, right_s) in CHANGING.items():
        outcome = run(scenario, "virtual")
        error = outcome.time_s / right_s - 1
        table.row(name, ms(right_s), f"{error:+.2%}", met=outcome.valid and abs(error) <= 0.02)


def fabric_study():
    table = Table("The study fabrics", "fabric", "folded to", "step", "flow model", "cost", "power", "doubts")
    for point in study("fabrics", "virtual")["points"]:
        times = str(point["folded_ranks"]), ms(point["iteration_time_s"]), ms(point["predicted_s"])
        prices = f"${point['cost_usd'] / 1e6:.2f}M", f"{point['power_w'] / 1e3:.1f} kW"
        table.row(point["fabric"], *times, *prices, str(len(point["best"]["doubts"])), met=point["verdict"] == "valid")
