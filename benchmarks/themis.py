"""Themis beside its paper, predicted and emulated."""

import tempfile
from json import dumps
from pathlib import Path
from statistics import fmean

import stepwire
from benchmarks.table import Table
from tests.support.fabrics import THEMIS_SCHEDULES, THEMIS_TOPOLOGIES, UNIT_S, WORKED_EXAMPLE, all_reduce, dims
from tests.support.harness import ms, run, seconds_for

ONCE = {"iterations": 1, "warmup": 0}


def paper():
    columns = "schedule", "paper", "predicted", "by topology", "slowest `predict`"
    table = Table("Mean utilisation on the paper's topologies, 100 MB to 1 GB (target: 4 points, 5 s)", *columns)
    for name, (how, published) in THEMIS_SCHEDULES.items():
        means = []
        walls_s = []
        for rows in THEMIS_TOPOLOGIES:
            scenarios = [all_reduce(dims(*rows), f"{mb} MB", **how) for mb in range(100, 1001, 100)]
            models = (stepwire.predict(scenario).summary["predicted"] for scenario in scenarios)
            means.append(fmean(each["alpha_beta"]["utilisation"]["mean"] for each in models))
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "case.yaml")
                path.write_text(dumps(scenarios[0]))
                walls_s.append(seconds_for("predict", str(path)))
        table.row(
            *(name, f"{published:.1%}", f"{fmean(means):.1%}", ", ".join(f"{100 * each:.0f}" for each in means)),
            f"{max(walls_s):.1f} s",
            met=abs(fmean(means) - published) < 0.04 and max(walls_s) < 5,
        )
    table = Table("The paper's control: 16 × 64 at 1,200 and 100 Gb/s, 1 GB", "paper's baseline", "baseline", "Themis")
    control = dims((16, "switch", 1200, 700), (64, "switch", 100, 1700))
    predicted = (stepwire.predict(all_reduce(control, "1 GB", algorithm=each)) for each in ("hierarchical", "themis"))
    base, ours = (each.summary["predicted"]["alpha_beta"]["utilisation"]["mean"] for each in predicted)
    table.row("97.7%", f"{base:.1%}", f"{ours:.1%}", met=abs(base - 0.977) < 0.04 and ours / base < 1.03)


def themis():
    table = Table("The worked example on 16 ranks, virtual (target: within 3%)", "algorithm", "paper", "measured")
    for name, units in (("hierarchical", 8), ("themis", 7)):
        outcome = run(all_reduce(dims(*WORKED_EXAMPLE), "256 MB", algorithm=name, chunks=4) | ONCE, "virtual")
        met = outcome.valid and abs(outcome.time_s / UNIT_S / units - 1) < 0.03
        table.row(name, f"{units} units", f"{outcome.time_s / UNIT_S:.3f}", met=met)
    columns = "fabric", "baseline", "Themis", "utilisation", "speed-up: predicted", "measured"
    table = Table("1 GB all-reduce, virtual (target: the speed-up within 5% of the predicted one)", *columns)
    for name, chunks, rows in (
        (
            "4 × 4 × 2 switches at 800 Gb/s, 8 chunks",
            8,
            [(4, "switch", 800, 700), (4, "switch", 800, 700), (2, "switch", 800, 1700)],
        ),
        (
            "the control, 4 × 4 at 1,200 and 100 Gb/s, 16 chunks",
            16,
            [(4, "switch", 1200, 700), (4, "switch", 100, 1700)],
        ),
    ):
        base, ours = (
            run(all_reduce(dims(*rows), "1 GB", algorithm=algorithm, chunks=chunks) | ONCE, "virtual")
            for algorithm in ("hierarchical", "themis")
        )
        predicted = base.flow_s / ours.flow_s
        measured = base.time_s / ours.time_s
        shares = ", ".join(f"{each.summary['utilisation']['mean']:.1%}" for each in (base, ours))
        table.row(
            *(name, ms(base.time_s), ms(ours.time_s), shares, f"{predicted:.3f}", f"{measured:.3f}"),
            met=base.valid and ours.valid and abs(measured / predicted - 1) < 0.05,
        )
