"""Rejects scenarios that export formats cannot represent."""

from stepwire.testbed.scenario.parsing.document import Key
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import is_native


def work_key(scenario: Scenario) -> Key:
    return ("jobs",) if scenario.settings.jobs else ("workload",)


def check_exportable(scenario: Scenario, what: str, workload: bool = True, queues: bool = False) -> None:
    settings = scenario.settings
    all_properties = {link.properties for link in scenario.fabric.links}
    found: list[tuple[object, Key, str]] = [
        (scenario.circuit_plan, ("fabric",), "circuit switches"),
        (
            not queues and any(w.buffer_bytes or w.ecn_bytes or w.jitter_s for w in all_properties),
            ("fabric",),
            "buffer, ecn or jitter",
        ),
        (workload and settings.events, ("events",), "events"),
        (workload and settings.background, ("background",), "background flows"),
        (workload and any(map(is_native, scenario.plan.tasks)), work_key(scenario), "gloo's own collectives"),
        (workload and scenario.plan.reducers, work_key(scenario), "switches that reduce"),
        (workload and len(scenario.plans) > 1, ("workload",), "iterations that differ"),
    ]
    for present, key, thing in found:
        if present:
            raise scenario.error(key, f"{what} cannot hold {thing}; export a scenario without")
