"""The largest emulations."""

from math import log2

from benchmarks.table import Table
from tests.support.closed_forms import ALPHA_S, BETA_S, GIB, collective
from tests.support.fabrics import THEMIS_SCHEDULES, THEMIS_TOPOLOGIES, all_reduce, dims, rail
from tests.support.harness import ms, run

_COLUMNS = "from the closed form", "verdict", "wall time", "memory"


def _cells(outcome, closed_form_s):
    error = outcome.time_s / closed_form_s - 1
    return f"{error:+.2%}", outcome.verdict, f"{outcome.wall_s:,.0f} s", f"{outcome.peak_bytes / 1e9:.1f} GB"


def two_levels(servers, size):
    """One chunk, halved and doubled inside servers of eight and then along the rails. Returns it and its time."""
    inside_s = 3 * 1e-6 + size * 7 / 8 * 8 / 3600e9
    between_s = log2(servers) * ALPHA_S + size / 8 * (servers - 1) / servers * BETA_S
    scenario = all_reduce(rail(servers, 8), f"{size} B", algorithm="hierarchical", chunks=1)
    return scenario | {"iterations": 1}, 2 * (inside_s + between_s)


def ranks_1024():
    table = Table("1,024 ranks in virtual time (target: within 2%, in 20 GB and an hour)", "case", *_COLUMNS)
    scenario, closed_form_s = two_levels(128, GIB)
    outcome = run(scenario, "virtual")
    met = outcome.valid and abs(outcome.time_s / closed_form_s - 1) < 0.02
    title = "a 1 GiB hierarchical all-reduce on 128 servers of 8"
    table.row(title, *_cells(outcome, closed_form_s), met=met and outcome.peak_bytes < 20e9 and outcome.wall_s < 3600)


def themis_1024():
    """The paper's 64 chunks would be 1.3 million messages. On this topology the models give 8 the same utilisation."""
    columns = "time", "utilisation", "predicted", "the paper's mean", "from the flow model", *_COLUMNS[1:]
    table = Table("Themis on the paper's 16 × 64 switches: 1 GB in 8 chunks (target: 4 points)", *columns)
    how, published = THEMIS_SCHEDULES["Themis, smallest first"]
    scenario = all_reduce(dims(*THEMIS_TOPOLOGIES[0]), "1 GB", chunks=8, **how)
    outcome = run(scenario | {"iterations": 1, "scale": {"bytes": 1280, "split": 5}}, "virtual")
    measured, predicted = (
        each["utilisation"]["mean"] for each in (outcome.summary, outcome.summary["predicted"]["flow"])
    )
    shares = (f"{each:.1%}" for each in (measured, predicted, published))
    met = outcome.valid and abs(measured - published) < 0.04
    table.row(ms(outcome.time_s), *shares, *_cells(outcome, outcome.flow_s), met=met)


def rings():
    table = Table("A 1 GiB ring all-reduce (target: valid)", "engine", "ranks", *_COLUMNS)
    for engine, ranks, iterations in (("live", 32, 3), ("virtual", 64, 1), ("virtual", 256, 1)):
        case = collective("all_reduce", ranks, GIB, iterations=iterations)
        outcome = run(case.scenario, engine)
        table.row(engine, str(ranks), *_cells(outcome, case.textbook_s), met=outcome.valid)
