"""The presets against published measurements of real clusters: predicted, calibrated, and emulated."""

import re
import time
from itertools import groupby
from pathlib import Path

import stepwire
from benchmarks.table import Table
from stepwire.monitoring.analysis.sizes import bus_factor
from stepwire.testbed.tools.simulators.formats.nccl_tests import read_log
from stepwire.testbed.tools.simulators.formats.text import TextFile
from tests.support import published
from tests.support.harness import SAMPLES, ms, run, scratch
from tests.support.published import LARGE_BYTES, median_size

_PLOT = Path(__file__).parents[1] / "docs/real-clusters.png"
_WHOLE_LOGS = {
    "aws_allreduce_8gpu_mpirun_prefix.txt": "dgxc-h100-1x8-ar",
    "gcp_a3mega_allgather_16gpu.txt": "gcp-h100-2x8-ag-tcpxo",
}
_EMULATED_STEPS = ("seqsel-22b-selective", "dgxc-nemotron15b-16", "mpt-a100-7b-s2048-8")


def _draw(steps, collectives):
    from matplotlib.figure import Figure

    def source_of(point):
        return point[0].source

    figure = Figure(figsize=(12, 4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    for axes, points, title in ((left, steps, "Training steps"), (right, collectives, "Collectives")):
        for source, own in groupby(sorted(points, key=source_of), source_of):
            cases, errors, *shares = zip(*own, strict=True)
            times_s = [case.time_s for case in cases]
            axes.loglog(times_s, [s * (1 + e) for s, e in zip(times_s, errors, strict=True)], ".", label=source)
            if shares:
                middle.plot([100 * share for share in shares[0]], [100 * error for error in errors], ".")
        axes.axline((1, 1), (10, 10), color="grey", linewidth=0.6)
        axes.set(title=title, xlabel="published (s)", ylabel="predicted (s)")
        axes.legend(fontsize="x-small", ncols=2)
    middle.axhline(0, color="grey", linewidth=0.6)
    middle.set(title="Each training step's error", xlabel="compute, as a share of the step (%)", ylabel="error (%)")
    figure.savefig(_PLOT, dpi=90)


def real():
    table = Table("Training steps (target: each in 10 s)", "row", "published", "error", "compute", "predict took")
    steps = []
    for case in published.steps():
        start_s = time.monotonic()
        summary = stepwire.predict(case.scenario).summary
        took_s = time.monotonic() - start_s
        best_s = summary["best"]["iteration_time_s"]
        error = best_s / case.time_s - 1
        share = summary["compute_time_s"] / best_s
        steps.append((case, error, share))
        table.row(case.name, ms(case.time_s), f"{error:+.1%}", f"{share:.0%}", f"{took_s:.1f} s", met=took_s <= 10)
    collectives = [(case, case.error()) for case in published.collectives()]
    table = Table("With every source in the fit", "rows", "count", "median", "target", "within 20%", "worst")
    for title, points, target, least_share in (
        ("training steps", steps, 0.07, 0.9),
        ("collectives from 16 MiB", [each for each in collectives if each[0].row["bytes"] >= LARGE_BYTES], 0.1, 0),
        ("smaller collectives", [each for each in collectives if each[0].row["bytes"] < LARGE_BYTES], 0.3, 0),
    ):
        errors = [each[1] for each in points]
        case, worst, *_ = max(points, key=lambda each: abs(each[1]))
        median = median_size(errors)
        near = sum(abs(error) <= 0.2 for error in errors) / len(errors)
        shown = str(len(errors)), f"{median:.1%}", f"{target:.0%}", f"{near:.0%}", f"{worst:+.0%}, {case.name}"
        table.row(title, *shown, met=median <= target and near >= least_share)
    _draw(steps, collectives)


def nccl_tests_output(op, ranks, times_s):
    """What nccl-tests prints, for a mapping from sizes to times."""
    pieces = 1 if op == "all_reduce" else ranks
    redop = "sum" if "reduce" in op else "none"
    lines = [f"# Collective test starting: {op.replace('_to_', 'to')}_perf"]
    lines += [f"#  Rank {rank} Group 0 Pid {100 + rank}" for rank in range(ranks)]
    lines.append("#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong")
    for size, time_s in times_s.items():
        half = f"{time_s * 1e6:.2f} {size / time_s / 1e9:.2f} {size / time_s / 1e9 * bus_factor(op, ranks):.2f} 0"
        lines.append(f"{size} {size // 4 // pieces} float {redop} -1 {half} {half}")
    return "\n".join(lines) + "\n"


def _whole_log(name, like):
    """A sample log with every power of two, as cases on the cluster of a published row."""
    case = next(case for case in published.collectives() if case.name == like)
    return [
        case._replace(
            scenario=case.scenario | {"workload": case.scenario["workload"] | {"size": f"{row.size_bytes} B"}},
            time_s=row.time_s,
            row=case.row | {"bytes": row.size_bytes},
        )
        for row in read_log(TextFile(SAMPLES / "nccl-tests" / name)).rows
    ]


def calibration():
    """A cluster's every other size is given to `calibrate`, and the rest are predicted with the profile."""
    title = "Calibrated on every other size (target: median 5% on the rest)"
    table = Table(title, "cluster", "given", "rest", "median before", "median after", "worst after")
    by_cluster = {name: [_whole_log(name, like)] for name, like in _WHOLE_LOGS.items()}
    for name, cases in groupby(published.collectives(), lambda case: case.name):
        by_cluster.setdefault(re.match(r".*\dx\d+", name)[0], []).append(list(cases))
    for cluster, tests in by_cluster.items():
        if max(map(len, tests)) < 2:
            continue
        with scratch() as folder:
            for number, cases in enumerate(tests):
                op = cases[0].scenario["workload"]["op"]
                row = cases[0].row
                given = {case.row["bytes"]: case.time_s for case in cases[::2]}
                (folder / f"{number}.txt").write_text(
                    nccl_tests_output(op, row["servers"] * row["gpus_per_server"], given)
                )
            profile = stepwire.calibrate(tests[0][0].scenario, sorted(folder.iterdir())).profile
        rest = [case for cases in tests for case in cases[1::2]]
        fitted = (case._replace(scenario=stepwire.load(case.scenario, {"fabric.gpu": profile})) for case in rest)
        before = [case.error() for case in rest]
        after = [case.error() for case in fitted]
        counts = str(sum(len(cases[::2]) for cases in tests)), str(len(rest))
        errors = f"{median_size(before):.1%}", f"{median_size(after):.1%}", f"{max(after, key=abs):+.1%}"
        table.row(cluster, *counts, *errors, met=median_size(after) <= 0.05)


def real_emulated():
    cases = [case for case in published.collectives() if case.row["bytes"] == 2**30]
    cases = [case for case in cases if case.name in ("dgxc-h100-1x8-ar", "aws-h100-2x8-ar")]
    cases += [case for case in published.steps() if case.name in _EMULATED_STEPS]
    title = "In virtual time (targets: within 3% of `best`; a step within 15% of the published time)"
    table = Table(title, "row", "measured", "verdict", "from best", "from published", "wall")
    for case in cases:
        outcome = run(case.scenario | {"iterations": 1, "warmup": 0}, "virtual")
        best, real = (outcome.time_s / each - 1 for each in (outcome.summary["best"]["iteration_time_s"], case.time_s))
        shown = ms(outcome.time_s), outcome.verdict, f"{best:+.2%}", f"{real:+.1%}", f"{outcome.wall_s:.0f} s"
        table.row(
            case.name, *shown, met=outcome.valid and abs(best) <= 0.03 and (abs(real) <= 0.15 or "bytes" in case.row)
        )
