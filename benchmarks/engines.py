"""The engines against the textbook, against each other and against themselves."""

import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.table import Table
from tests.emulator.link_contract.suite import measure
from tests.support.closed_forms import GIB, MIB, alternating, collective, counter_error, incast
from tests.support.harness import hogs, run, scratch, seconds_for, stepwire

ONCE = ("--set", "iterations=1")


def accuracy(engine, tolerance):
    sizes = ((4, 16 * MIB), (4, 4 * GIB), (8, 256 * MIB), (16, 16 * MIB), (16, 4 * GIB))
    cases = [collective(op, *each) for op in ("all_reduce", "all_gather", "reduce_scatter") for each in sizes]
    cases += [collective("all_to_all", ranks, 256 * MIB, how) for ranks in (8, 16) for how in ("direct", "ring")]
    cases += [incast(7, 64 * MIB)]
    columns = "case", "textbook", "measured", "difference", "link counters", "verdict", "wall time"
    table = Table(f"Against the textbook, {engine} (target: within {tolerance:.0%})", *columns)
    for case in cases:
        outcome = run(case.scenario, engine)
        error = outcome.time_s / case.textbook_s - 1
        counted = counter_error(case, outcome.links, outcome.summary["iterations"])
        table.row(
            *(case.name, f"{case.textbook_s * 1e3:.4g} ms", f"{outcome.time_s * 1e3:.4g} ms", f"{error:+.2%}"),
            *(f"{counted:+.2%}", outcome.verdict, f"{outcome.wall_s:.0f} s"),
            met=abs(error) < tolerance and abs(counted) < 0.01 and outcome.summary["verdict"] == "valid",
        )


def speed():
    table = Table("Speed", "command", "target", "wall time")
    for arguments in (["--help"], ["check", "llama-dp"], ["predict", "llama-dp"]):
        wall_s = seconds_for(*arguments)
        table.row(f"`{' '.join(arguments)}`", "1 s", f"{wall_s:.2f} s", met=wall_s < 1)
    with scratch() as folder:
        start_s = time.monotonic()
        print(stepwire("demo", "--out", folder).stdout, file=sys.stderr)
        wall_s = time.monotonic() - start_s
        table.row("`demo`", "90 s", f"{wall_s:.0f} s", met=wall_s < 90)
    for name, engine, target_s in (
        ("llama-dp", "live", 60),
        ("ring-all-reduce", "live", 25),
        ("ring-all-reduce", "virtual", 30),
    ):
        outcome = run(name, engine)
        met = outcome.wall_s < target_s and outcome.summary["verdict"] == "valid"
        table.row(f"`run {name} --engine {engine}`", f"{target_s} s", f"{outcome.wall_s:.1f} s", met=met)


def overload():
    table = Table(
        "A time factor of 1 (target: inconclusive, or within 2%)", "case", "engine", "scale", "difference", "verdict"
    )
    for size, scale in ((16 * MIB, {"time": 1}), (GIB, {"time": 1}), (16 * MIB, {"bytes": 1, "time": 1})):
        case = collective("all_reduce", 8, size, scale=scale)
        for engine in ("live", "virtual"):
            outcome = run(case.scenario, engine)
            chosen = f"bytes {outcome.summary['scale']['bytes']}" + ("" if "bytes" in scale else " (automatic)")
            error = outcome.time_s / case.textbook_s - 1
            met = outcome.verdict == "inconclusive" or abs(error) < 0.02
            table.row(case.name, engine, chosen, f"{error:+.1%}", outcome.verdict, met=met)


def engines():
    live, virtual = (run("llama-dp", engine).summary for engine in ("live", "virtual"))
    titles = (f"{summary['engine']} ({summary['link_backend']})" for summary in (live, virtual))
    table = Table("The demo on both engines (target: within 5%)", "", *titles, "difference")
    for title, group, key in (
        ("iteration time", "iteration_time_s", "median"),
        ("FCT p50", "fct_s", "p50"),
        ("FCT p99", "fct_s", "p99"),
    ):
        a = live[group][key]
        b = virtual[group][key]
        table.row(title, f"{a * 1e3:.4g} ms", f"{b * 1e3:.4g} ms", f"{a / b - 1:+.2%}", met=abs(a / b - 1) < 0.05)


def repeatability():
    table = Table(
        "Virtual runs repeated (target: within 0.5%)", "scenario", "first", "second", "beside CPU hogs", "spread"
    )
    for name in ("ring-all-reduce", "oversubscribed-all-to-all"):
        times_s = [run(name, "virtual", *ONCE).time_s for _ in range(2)]
        with hogs(os.cpu_count()):
            times_s.append(run(name, "virtual", *ONCE).time_s)
        spread = max(times_s) / min(times_s) - 1
        table.row(name, *(f"{time_s * 1e3:.6g} ms" for time_s in times_s), f"{spread:.4%}", met=spread < 0.005)


def circuits():
    columns = (
        "policy",
        "switch time",
        "idle windows",
        "engine",
        "right",
        "measured",
        "difference",
        "stall: right, measured",
    )
    table = Table(
        "Two pairings in turn on circuits (target: 2% virtual, 5% live)", *columns, "switchings", "lost", "verdict"
    )
    same = {"second": ((0, 1), (2, 3))}
    for policy, switch_s, windows_s, more in (
        ("on-demand", 0.025, (0.010, 0.015), {}),
        ("on-demand", 0.100, (0.010, 0.015), {}),
        ("provisioned", 0.025, (0.010, 0.015), {}),
        ("provisioned", 0.040, (0.050, 0.005), {}),
        ("on-demand", 0.025, (0.010, 0.015), same),
    ):
        scenario, right_s, stall_s = alternating(policy, switch_s, windows_s, iterations=2, **more)
        for engine, tolerance in (("virtual", 0.02), ("live", 0.05)):
            outcome = run(scenario, engine)
            summary = outcome.summary
            error = outcome.time_s / right_s - 1
            switchings = summary["reconfigurations_per_iteration"]
            lost = summary["drops"] + summary["retransmits"]
            table.row(
                *(policy + ", one pairing" * bool(more), f"{switch_s * 1e3:g} ms"),
                *(" and ".join(f"{each * 1e3:g}" for each in windows_s) + " ms", engine),
                *(f"{right_s * 1e3:.4g} ms", f"{outcome.time_s * 1e3:.4g} ms", f"{error:+.2%}"),
                *(f"{stall_s * 1e3:.4g}, {summary['switching_stall_s'] * 1e3:.4g} ms", f"{switchings:g}", str(lost)),
                outcome.verdict,
                met=abs(error) < tolerance
                and not lost
                and switchings == 2 * (not more)
                and summary["verdict"] == "valid",
            )


def links():
    with tempfile.TemporaryDirectory() as folder:
        found = measure("live", "delay-line", Path(folder))
    table = Table("The delay line in real time (target: within 3%)", "case", "right", "measured")
    for title, right, measured, unit in (
        ("round trip, 20 ms one way", 40, 1e3 * found["round_trip"], "ms"),
        ("round trip through a switch, 10 ms a link", 40, 1e3 * found["through_a_switch"]["first"], "ms"),
        ("one warm flow, 100 Mb/s, 400 ms round trip", 100, found["long_fat_pipe"] / 1e6, "Mb/s"),
        ("saturated round trip, 10 Mb/s, 125 kB buffer", 120, 1e3 * found["finite_buffer"]["round_trip"], "ms"),
        ("100 kB on an idle 100 Mb/s link", 8, 1e3 * found["no_burst"], "ms"),
    ):
        table.row(title, f"{right} {unit}", f"{measured:.4g} {unit}", met=abs(measured / right - 1) < 0.03)
