"""Unequal GPUs and changes of layout."""

from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepwire
from stepwire.workloads.kinds.llm.resharding import in_rounds
from stepwire.workloads.kinds.llm.sharing import soonest_first
from tests.support.design_cases import CHANGING, dynatrain, four_layers, h100s, servers

LLAMA = {"kind": "llm", "model": "llama-3.1-8b", "global_batch": 32, "zero": 1}


def summary(fabric, workload):
    return stepwire.predict({"fabric": fabric, "workload": workload}, model="flow").summary


@pytest.mark.parametrize("name", CHANGING)
def test_the_cases_that_were_worked_out_by_hand(name):
    scenario, right_s = CHANGING[name]
    assert stepwire.predict(stepwire.load(stepwire.load(scenario))).summary["best"][
        "iteration_time_s"
    ] == pytest.approx(right_s, rel=1e-3)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 9)), min_size=2, max_size=3), st.integers(3, 9))
def test_no_other_share_ends_sooner(workers, jobs):
    def end_s(counts):
        return max(start_s + count * each_s for (start_s, each_s), count in zip(workers, counts, strict=True))

    found = soonest_first(jobs, *zip(*workers, strict=True), [1] * len(workers))
    every = (counts for counts in product(range(1, jobs), repeat=len(workers)) if sum(counts) == jobs)
    assert sum(found) == jobs and end_s(found) == min(map(end_s, every))


@pytest.mark.parametrize(
    ("placement", "even"),
    [(["tp", "dp", "pp"], {"layers": [16, 16]}), (["tp", "pp", "dp"], {"global_batch": None, "micro_batches": 16})],
)
def test_sharing_out_beats_an_even_split_and_lies_between_the_two_kinds_of_cluster(placement, even):
    workload = LLAMA | {"parallel": {"tp": 8, "pp": 2, "dp": 2}, "placement": placement}
    changes = ({"gpu": "h100"}, {"gpu": ["h100", "a100"]}, {"gpu": ["h100", "a100"]} | even, {"gpu": "a100"} | even)
    found = [summary(h100s(32), workload | each) for each in changes]
    fast_s, shared_s, even_s, slow_s = (each["best"]["iteration_time_s"] for each in found)
    assert fast_s < shared_s < even_s <= 1.001 * slow_s
    assert "their GPUs" in found[1]["notes"][0]
    assert {
        round(each["predicted"]["flow"]["training"]["tokens_per_s"] * each["best"]["iteration_time_s"])
        for each in found
    } == {32 * 4096}


@pytest.mark.parametrize("more", [{}, {"zero": 3}, {"virtual_stages": 2, "overlap": False}])
def test_replicas_whose_gpus_differ_only_in_name_take_the_time_of_equal_ones(more):
    workload = four_layers(parallel={"tp": 2, "pp": 2, "dp": 4}, placement=["tp", "pp", "dp"], micro_batches=2, **more)
    gpus = [{"peak_tflops": 500, "memory": size} for size in ("80 GB", "90 GB")]
    mixed, alike = (summary(servers("rail", 4), workload | {"gpu": gpu}) for gpu in (gpus, gpus[0]))
    assert mixed["bound"]["bytes"] == alike["bound"]["bytes"]
    assert mixed["best"]["iteration_time_s"] == pytest.approx(alike["best"]["iteration_time_s"], rel=1e-6)


def test_the_smaller_gpus_memory_is_the_one_that_counts():
    workload = LLAMA | {"parallel": {"tp": 2, "dp": 8}, "zero": 0, "gpu": ["h100", "a100-40gb"]}
    assert "which has 40" in summary(h100s(16), workload)["notes"][0]


def received(before, after, zero=0, model="llama-3.1-8b"):
    """By each rank, as a share of the model's 12 bytes a parameter."""
    workload = {"kind": "llm", "model": model, "parallel": before, "switch_to": after, "zero": zero, "global_batch": 8}
    plan, sizes = stepwire.load({"fabric": servers("rail", 2, 2), "workload": workload}).plan, Counter()
    for task in plan.collectives:
        sizes[task.groups.members[0]] += task.size_bytes / (12 * plan.parameters)
    return dict(sizes)


def test_a_rank_fetches_only_what_it_lacks_from_the_nearest_holder():
    halves = {(0, 1): 0.5, (1, 0): 0.5, (2, 3): 0.5, (3, 2): 0.5}
    assert received({"tp": 2, "dp": 2}, {"dp": 4}) == pytest.approx(halves)
    # A quarter is one shard of one tensor half. Each new shard takes half of itself from each tensor half.
    assert received({"tp": 2, "dp": 2}, {"dp": 4}, zero=1) == pytest.approx(dict.fromkeys(halves, 1 / 8))
    experts = 8 * 3 * 4096 * 14336 * 32 / 46_702_792_704
    moved = received({"ep": 4}, {"dp": 4}, model="mixtral-8x7b")
    assert list(moved.values()) == pytest.approx([experts / 4] * 12)


@given(st.dictionaries(st.tuples(st.integers(0, 5), st.integers(0, 5)), st.integers(1, 9)))
def test_in_a_round_no_rank_sends_or_receives_twice(sizes):
    rounds = in_rounds(sizes)
    assert sorted(pair for pairs in rounds for pair in pairs) == sorted(sizes)
    assert all(len({src for src, _ in pairs}) == len({dst for _, dst in pairs}) == len(pairs) for pairs in rounds)


def test_the_iterations_that_repay_a_switch_come_from_the_two_layouts():
    scenario = dynatrain()
    plain = {key: value for key, value in scenario["workload"].items() if key != "switch_to"}
    before_s, after_s = (
        summary(scenario["fabric"], plain | {"parallel": each})["best"]["iteration_time_s"]
        for each in ({"pp": 2}, {"tp": 2})
    )
    count = stepwire.predict(scenario).summary["switch"]["iterations_to_repay"]
    assert (count - 1) * (before_s - after_s) < 0.06 <= count * (before_s - after_s)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"gpu": ["h100"] * 3}, "workload.gpu: it lists 3, for 2 servers"),
        ({"gpu": ["h100", "h10"]}, r'workload.gpu\[1\]: "h10" is not a GPU preset'),
        ({"layers": [30]}, "workload.layers: .* add up to 32"),
        ({"global_batch": None, "micro_batches": [3, 1], "zero": 3}, "workload.micro_batches: from ZeRO 2 on"),
        ({"switch_to": {"tp": 3}}, "workload.switch_to.parallel.tp: 3 does not divide"),
        ({"switch_to": {"dp": 16}}, "workload.switch_to: every GPU already has the state"),
    ],
)
def test_bad_settings_are_refused_with_their_place(more, message):
    with pytest.raises(stepwire.InputError, match=message):
        summary(h100s(16), LLAMA | more)
