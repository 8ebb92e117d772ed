"""Notices on how a scenario relates to a real cluster. Doubts concern only how a model relates to a run."""

from collections.abc import Iterator

from stepwire.notices import Notice, note
from stepwire.testbed.predict.findings import Situation
from stepwire.testbed.scenario.scenario import Scenario


def _algorithms(scenario: Scenario) -> set[str]:
    return {task.algorithm for task, _ in scenario.plan.distinct_collectives}


def unused_nccl_keys(situation: Situation) -> Iterator[Notice]:
    if situation.scenario.settings.nccl and "nccl" not in _algorithms(situation.scenario):
        text = "Nothing here uses `algorithm: nccl`, so the `nccl` keys change nothing."
        yield note("unused-nccl-keys", text, "nccl")


def textbook_cluster(situation: Situation) -> Iterator[Notice]:
    fabric = situation.scenario.fabric
    if not (fabric.gpu or fabric.interconnect) and _algorithms(situation.scenario) - {"nccl"}:
        text = "This is a textbook cluster, with ideal links and no NCCL. For a real one, set `fabric.gpu`."
        yield note("textbook-cluster", text, "fabric.gpu")


def no_software_latency(situation: Situation) -> Iterator[Notice]:
    scenario = situation.scenario
    without_wait = {task.algorithm for task, _ in scenario.plan.distinct_collectives if not task.wait_s}
    others = sorted(without_wait - {"nccl"})
    if scenario.fabric.gpu and others:
        text = f"Only `algorithm: nccl` and `auto` have software latency. It is left out of: {', '.join(others)}."
        yield note("no-software-latency", text, "workload.algorithm")


def profile_of_another_network(situation: Situation) -> Iterator[Notice]:
    fabric = situation.scenario.fabric
    fitted_on = fabric.gpu.interconnect if fabric.gpu else None
    if fitted_on and fabric.interconnect and fitted_on != fabric.interconnect.name:
        text = f"The profile's network constants are those of {fitted_on}, so this fabric does not use them."
        yield note("profile-of-another-network", text, "fabric.interconnect")


def tuned_nccl(situation: Situation) -> Iterator[Notice]:
    scenario = situation.scenario
    is_far = scenario.fabric.gpu and scenario.fabric.has_long_haul
    if is_far and scenario.settings.nccl_variables.tuned and "nccl" in _algorithms(scenario):
        text = "With `nccl: tuned`, no buffer of NCCL's limits the long haul. Leave it out to see what to set for that."
        yield note("tuned-nccl", text, "nccl")
