"""Invariants on generated scenarios. `python -m benchmarks generated` checks thousands more."""

from collections import Counter
from random import Random

import pytest
from hypothesis import HealthCheck, Phase, assume, given, reject, settings
from hypothesis import strategies as st

import stepwire
from stepwire.testbed.predict.solvers import bound
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.workloads.algorithms.catalogue import ALGORITHMS
from tests.support.invariants import changes_that_matter, checked, impossibilities
from tests.support.scenario_generator import ordinary_scenario

pytestmark = pytest.mark.slow
SCENARIOS = st.randoms(use_true_random=False).map(ordinary_scenario)


def examples(count):
    """Shrinking a failure would take many minutes."""
    return settings(max_examples=count, phases=[Phase.generate], suppress_health_check=list(HealthCheck))


@examples(60)
@given(SCENARIOS)
def test_what_check_accepts_can_be_predicted_and_prepared_and_is_possible(source):
    assume(accepted := checked(source))
    assert impossibilities(*accepted) == []


@examples(25)
@given(SCENARIOS)
def test_doubling_sizes_and_rates_renaming_and_reordering_keys_change_nothing(source):
    assume(checked(source))
    assert changes_that_matter(source) == []


@examples(40)
@given(SCENARIOS)
def test_the_bound_is_the_same_from_rounds_as_from_single_messages(source):
    try:
        scenario = stepwire.load(source)
    except stepwire.InputError:
        reject()
    plan = scenario.plan
    paths = solvers_for(scenario).paths
    from_messages = bound.link_bound(plan, paths)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bound, "_LISTED_MESSAGES", 0)
        assert bound.link_bound(plan, paths).time_s == pytest.approx(from_messages.time_s, rel=1e-4)


def test_the_generator_covers_every_fabric_workload_algorithm_and_event():
    def words(value):
        if isinstance(value, dict):
            yield from (each for key, each in value.items() if key in ("kind", "algorithm", "policy"))
            yield from (key for key in value if key in ("jobs", "background", "buffer", "fold", "switch_to"))
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            yield from words(each)

    seen = Counter(word for seed in range(1000) for word in words(ordinary_scenario(Random(seed))))
    fabrics, workloads = (
        {"rail", "leaf-spine", "dims", "graph", "ocs", "sites", "clos", "railx"},
        {"collective", "steps", "flows", "llm", "traffic"},
    )
    events = {"degrade", "jitter", "loss", "down", "cut", "lost-wavelength", "slow-rank"}
    others = {
        "static",
        "on-demand",
        "provisioned",
        "rotor",
        "jobs",
        "background",
        "buffer",
        "auto",
        "roce",
        "best-effort",
        "uec",
    }
    others |= {"bma", "r-bma", "stable", "fold", "switch_to"}
    assert seen.keys() == fabrics | workloads | events | others | {
        name for name, each in ALGORITHMS.items() if each.is_offered
    }
