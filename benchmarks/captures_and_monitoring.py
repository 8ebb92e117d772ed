"""What captures and monitoring show, and what they cost."""

from statistics import median

from benchmarks.table import Table
from tests.support.closed_forms import MIB, collective
from tests.support.harness import free_ports, run


def captures():
    table = Table(
        "FCT from a capture ÷ the ranks' own (target: within 2%)", "scenario", "engine", "flows", "median", "largest"
    )
    for name, node in (("ring-all-reduce", "gpu2"), ("incast", "gpu0"), ("two-sites", "gpu2")):
        for engine in ("virtual", "live"):
            outcome = run(name, engine, "--capture", node)
            seen = [each for each in outcome.summary["captures"] if each["compared"]]
            usual, worst = (
                max((each[key] for each in seen), key=abs) for key in ("median_difference", "largest_difference")
            )
            flows = str(sum(each["compared"] for each in seen))
            table.row(name, engine, flows, f"{usual:+.2%}", f"{worst:+.2%}", met=abs(worst) < 0.02 and outcome.valid)


def monitoring():
    scenario = collective("all_reduce", 4, 256 * MIB).scenario
    times_s = {False: [], True: []}
    valid = 0
    for pair in range(10):
        for watched in (pair % 2 == 0, pair % 2 == 1):
            outcome = run(scenario, "live", *["--monitor", "--port", str(free_ports(3))] * watched)
            times_s[watched].append(outcome.time_s)
            valid += outcome.valid
    columns = "without", "with `--monitor`", "the median moves", "pair by pair", "valid"
    table = Table("Ten interleaved pairs of live runs (target: under 2%)", *columns)
    moved = median(times_s[True]) / median(times_s[False]) - 1
    each = [b / a - 1 for a, b in zip(*times_s.values(), strict=True)]
    shown = (
        f"{1e3 * median(some):.3f} ms ({1e3 * min(some):.3f} to {1e3 * max(some):.3f})" for some in times_s.values()
    )
    table.row(*shown, f"{moved:+.2%}", f"{min(each):+.2%} to {max(each):+.2%}", f"{valid} of 20", met=abs(moved) < 0.02)
