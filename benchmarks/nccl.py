"""NCCL's windows over distance, and TCP's under gloo."""

import stepwire
from benchmarks.table import Table
from tests.support import nccl_cases
from tests.support.harness import ms, run
from tests.support.published import predicted_s

_ONCE = {"iterations": 1, "warmup": 0}
_TRANSPORTS = {"TCP": {}, "RoCE": {"transport": "roce"}}


def _row(table, names, scenario, right_s):
    outcomes = [run(scenario | _ONCE | transport, "virtual") for transport in _TRANSPORTS.values()]
    errors = [time_s / right_s - 1 for time_s in (predicted_s(scenario), *(each.time_s for each in outcomes))]
    met = all(abs(error) <= 0.05 for error in errors) and all(each.valid for each in outcomes)
    table.row(*names, ms(right_s), *(f"{error:+.1%}" for error in errors), met=met)


def windows():
    columns = "job", "distance", "formula", "predicted", *_TRANSPORTS
    jobs = {"all-reduce": nccl_cases.all_reduce, "pipeline": nccl_cases.pipeline}
    cases = [((name, f"{km:,} km"), job(km)) for name, job in jobs.items() for km in (1, 10, 40, 100, 400, 1000, 2000)]
    table = Table("Default NCCL against min(link rate, window ÷ round trip), in virtual time (target: 5%)", *columns)
    for names, case in cases:
        _row(table, names, case.scenario, case.law_s)
    table = Table("With the advised variables, against the link's rate and two delays (target: 5%)", *columns)
    for names, case in cases:
        if advice := stepwire.predict(case.scenario).summary.get("nccl_tuning"):
            _row(table, names, nccl_cases.with_variables(case.scenario, advice["variables"]), case.at_full_rate_s)


def sockets():
    title = "64 MiB by gloo with `interconnect: sockets`, in virtual time (target: within 20% of the real machines)"
    table = Table(title, "delay", "rate", "real", "predicted", "emulated", "verdict")
    for delay_ms, gbps, real_ms in nccl_cases.GLOO_UNDER_NETEM:
        outcome = run(nccl_cases.gloo_message(delay_ms, gbps) | {"iterations": 1}, "virtual")
        predicted, emulated = (1e3 * time_s / real_ms - 1 for time_s in (outcome.flow_s, outcome.time_s))
        shown = (
            f"{delay_ms} ms",
            f"{gbps} Gb/s",
            f"{real_ms} ms",
            f"{predicted:+.1%}",
            f"{emulated:+.1%}",
            outcome.verdict,
        )
        table.row(*shown, met=abs(emulated) <= 0.2 and outcome.valid)
