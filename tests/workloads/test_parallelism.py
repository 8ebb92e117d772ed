"""Each kind of parallelism's bytes and times, against formulas worked out here."""

from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwire
from benchmarks.training import LLAMA_3D
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.workloads.actions.expansion import sent_messages
from tests.support.closed_forms import on_circuits
from tests.support.fabrics import rail, sites

LAYERS, WIDTH, INNER, VOCABULARY, TOKENS = 8, 64, 128, 16, 32
DENSE = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "vocab_size": VOCABULARY,
}
SPARSE = DENSE | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
ATTENTION, FEED_FORWARD = 4 * WIDTH**2 + 2 * WIDTH, 3 * WIDTH * INNER
ENDS = 2 * VOCABULARY * WIDTH + WIDTH
PARAMETERS = LAYERS * (ATTENTION + FEED_FORWARD) + ENDS
ACTIVATION = TOKENS * WIDTH * 2
INSTANT = {"rate": "1000 Pb/s", "delay": "0 s"}
TIMED = {"layer_times": {"forward_ms": 1, "backward_ms": 2}}


def llm(parallel, fabric=None, model=DENSE, **more):
    ranks = 1
    for kind in ("dp", "tp", "pp", "ep"):
        ranks *= parallel.get(kind, 1)
    workload = {"kind": "llm", "model": model, "parallel": parallel, "sequence": TOKENS, "merge": False, **more}
    return {"fabric": fabric or rail(ranks), "workload": workload}


def sent(scenario, rank=0):
    plan, sizes = stepwire.load(scenario).plan, Counter()
    for task, src, message in sent_messages(plan):
        sizes[plan.tasks[task].parallelism] += message.size_bytes * (src == rank)
    return +sizes


def flow(scenario):
    return stepwire.predict(scenario).summary["predicted"]["flow"]


@pytest.mark.parametrize("merge", [False, True])
@pytest.mark.parametrize("overlap", [False, True])
def test_tensor_parallelism_all_reduces_four_activations_a_layer(merge, overlap):
    scenario = llm({"tp": 4}, micro_batches=3, merge=merge, overlap=overlap)
    assert sent(scenario) == {"tp": 3 * LAYERS * 4 * 2 * 3 / 4 * ACTIVATION}


def test_a_pipeline_sends_one_activation_each_way_for_each_micro_batch():
    scenario = llm({"pp": 4}, micro_batches=5, micro_batch=2, dtype="fp32")
    assert [sent(scenario, rank)["pp"] for rank in range(4)] == [n * 5 * 4 * ACTIVATION for n in (1, 2, 2, 1)]


@pytest.mark.parametrize(
    ("sharded", "more", "passes"),
    [
        (False, {"micro_batches": 3}, 2),
        (True, {}, 3),
        (True, {"micro_batches": 3}, 9),
        (True, {"micro_batches": 3, "reshard": False, "buckets": 3}, 2),
        (True, {"gradient_dtype": "fp32", "dtype": "fp8"}, 2 * 0.5 + 2),
    ],
)
def test_data_parallelism_moves_the_parameters_so_many_times(sharded, more, passes):
    assert sent(llm({"dp": 4, "sharded": sharded}, **more)) == {"dp": passes * 3 / 4 * 2 * PARAMETERS}


def test_expert_parallelism_sends_tokens_there_and_back_and_reduces_experts_among_their_copies():
    dense, experts = LAYERS * (ATTENTION + 4 * WIDTH) + ENDS, LAYERS * 4 * FEED_FORWARD
    assert sent(llm({"ep": 4, "dp": 2}, model=SPARSE)) == pytest.approx(
        {"ep": LAYERS * 4 * 3 / 4 * 2 * ACTIVATION, "dp": 2 * 7 / 8 * 2 * dense + 2 * 1 / 2 * 2 * experts / 4}, rel=1e-3
    )


def test_skew_loads_one_rank_more_in_each_layer_and_slows_the_iteration():
    even, skewed = (llm({"ep": 4}, model=SPARSE, skew=skew) for skew in (1, 2.5))
    messages = sent_messages(plan := stepwire.load(skewed).plan)
    for name, ends in (
        ("forward: dispatch layer 3", lambda src, m: m.peer),
        ("forward: combine layer 3", lambda src, m: src),
    ):
        loads = Counter()
        for _, src, message in (each for each in messages if plan.tasks[each[0]].name == name):
            loads[ends(src, message)] += message.size_bytes
        assert sorted(loads.values()) == [3 * 2 * ACTIVATION / 4 * share for share in (0.5, 0.5, 0.5, 2.5)]
    assert flow(skewed)["iteration_time_s"] > flow(even)["iteration_time_s"]
    assert flow(skewed | {"seed": 1})["breakdown_s"] != flow(skewed)["breakdown_s"]


def test_three_kinds_together():
    first = VOCABULARY * WIDTH + LAYERS / 2 * (ATTENTION + FEED_FORWARD)
    assert sent(llm({"tp": 2, "pp": 2, "dp": 2, "sharded": True}, micro_batches=4)) == {
        "tp": 4 * LAYERS / 2 * 4 * ACTIVATION,
        "pp": 4 * ACTIVATION,
        "dp": 2 * 1 / 2 * 2 * first / 2,
    }


@pytest.mark.parametrize(
    ("placement", "far"), [(["tp", "dp", "pp"], "pp"), (["tp", "pp", "dp"], "dp"), (["pp", "dp"], "tp")]
)
def test_placement_says_what_crosses_sites(placement, far):
    plan = stepwire.load(llm({"tp": 2, "pp": 2, "dp": 2}, sites(10, rail(2, 2)), placement=placement)).plan
    assert {plan.tasks[t].parallelism for t, src, message in sent_messages(plan) if src // 4 != message.peer // 4} == {
        far
    }


@pytest.mark.parametrize("schedule", ["1f1b", "gpipe"])
@pytest.mark.parametrize(("p", "m"), [(2, 1), (4, 2), (4, 8), (8, 11)])
def test_the_bubble_is_p_minus_1_over_m_plus_p_minus_1(schedule, p, m):
    even = DENSE | {"vocab_size": 1, "intermediate_size": 100_000}  # so that the head weighs nothing
    scenario = llm({"pp": p}, rail(p) | {"nic": INSTANT}, even, micro_batches=m, schedule=schedule, **TIMED)
    for model in stepwire.predict(scenario).summary["predicted"].values():
        assert model["iteration_time_s"] == pytest.approx((m + p - 1) * 0.003 * LAYERS / p, rel=1e-4)
    assert model["breakdown_s"]["bubble"] / model["iteration_time_s"] == pytest.approx((p - 1) / (m + p - 1), rel=1e-4)


def test_the_computed_wait_has_the_bubble_and_nothing_of_the_network():
    even, slow = DENSE | {"vocab_size": 1, "intermediate_size": 100_000}, {"rate": "1 Mb/s", "delay": "1 s"}
    scenario = stepwire.load(llm({"pp": 2}, rail(2) | {"nic": slow}, even, micro_batches=4, **TIMED))
    wait_s = solvers_for(scenario).alpha_beta.compute_chain_s(scenario.plan)
    assert wait_s == pytest.approx((4 + 2 - 1) * 0.003 * LAYERS / 2, rel=1e-4)


def test_overlap_hides_the_backward_all_reduces_behind_the_weights_gradients():
    fabric = rail(2) | {"nic": {"rate": f"{8 * ACTIVATION * 10} kb/s", "delay": "0 s"}}  # 0.1 ms for each
    exposed = [flow(llm({"tp": 2}, fabric, overlap=each, **TIMED))["breakdown_s"]["tp"] for each in (False, True)]
    assert exposed == pytest.approx([4 * LAYERS * 1e-4, 2 * LAYERS * 1e-4])


@pytest.mark.parametrize("sharded", [False, True])
def test_sites_that_sync_every_h_steps_pay_for_it_once_in_h(sharded):
    fabric = sites(0, rail(2) | {"nic": INSTANT}, rate=f"{16 * PARAMETERS * 10} b/s", dsp_delay="0 s")  # 0.1 s
    scenario = llm({"dp": 4, "sharded": sharded}, fabric, sync_every=50, train_tokens="1B", **TIMED)
    summary = stepwire.predict(scenario).summary
    step_s = summary["compute_time_s"] + 0.1 / 50
    for model in summary["predicted"].values():
        assert model["training"]["syncing_step_s"] - model["training"]["local_step_s"] == pytest.approx(0.1)
        assert model["training"]["tokens_per_s"] == pytest.approx(4 * TOKENS / step_s)
        assert model["training"]["time_to_train_s"] == pytest.approx(1e9 / (4 * TOKENS) * step_s)


@pytest.mark.slow
@settings(max_examples=60)
@given(*[st.integers(1, 2)] * 3, st.sampled_from([1, 2, 4]), st.integers(1, 4), st.data())
def test_every_combination_ends_on_packets_and_circuits_with_parts_that_add_up(dp, tp, ep, pp, m, data):
    more = {key: data.draw(st.booleans()) for key in ("overlap", "merge")} | {"skew": 1 + (ep > 1) / 2}
    more |= {
        "placement": data.draw(st.permutations(["tp", "ep", "dp", "pp"])),
        "schedule": data.draw(st.sampled_from(["1f1b", "gpipe"])),
    }
    parallel = {"dp": dp, "tp": tp, "ep": ep, "pp": pp, "sharded": data.draw(st.booleans())}
    policy = data.draw(st.sampled_from([None, "static", "on-demand", "provisioned"]))
    fabric = policy and on_circuits(dp * tp * ep * pp, None, policy, 0.001)["fabric"]
    summary = stepwire.predict(
        llm(parallel, fabric, SPARSE | {"num_hidden_layers": 4}, micro_batches=m, **more, **TIMED)
    ).summary
    model = summary["predicted"]["flow"]
    assert sum(model["breakdown_s"].values()) == pytest.approx(model["iteration_time_s"])
    assert (
        min(each["iteration_time_s"] for each in summary["predicted"].values()) >= summary["compute_time_s"] * 0.999999
    )
    assert summary["compute_time_s"] >= m * 4 / pp * 0.003 * 0.999999


def test_merging_keeps_the_time_even_where_each_call_meets_a_delay():
    far = {"fabric": rail(8) | {"nic": {"rate": "400 Gb/s", "delay": "20 us"}}}
    merged, unmerged = (
        stepwire.predict(far | {"workload": LLAMA_3D | {"parallel": {"tp": 8}, "merge": merge}}, model="alpha-beta")
        for merge in (None, False)
    )
    assert merged.summary["best"]["iteration_time_s"] == pytest.approx(
        unmerged.summary["best"]["iteration_time_s"], rel=0.01
    )


def test_a_model_too_big_for_its_gpu_is_a_warning():
    def notes(**parallel):
        workload = {"kind": "llm", "model": "llama-3.1-70b", "parallel": {"dp": 32, **parallel}}
        return stepwire.predict({"fabric": rail(32), "workload": workload}, model="alpha-beta").summary["notes"]

    # 16 bytes a parameter; 145,408 values for each token and layer, which is 89 GiB; and 2 GiB of logits.
    assert "needs about 1,142 GiB of memory on a GPU, which has 140" in notes()[0]
    assert not any("memory" in note for note in notes(sharded=True))


@pytest.mark.parametrize(
    ("parallel", "more", "message"),
    [
        ({"tp": 3}, {}, r"parallel.tp: 3 does not divide the model's 4 heads; use one of: 1, 2, 4$"),
        ({"pp": 12}, {}, "cannot fill 12 stages; use 10 or fewer$"),
        ({"ep": 2}, {}, "1 expert; use one of: 1$"),
        ({"dp": 1, "tp": 2, "pp": 2}, {}, "multiply to 4, but the fabric has 12 GPUs; set dp: 3"),
        ({"tp": 4, "pp": 2}, {}, "these would work: {dp: 3, tp: 4, pp: 1, ep: 1}"),
        ({"dp": 12}, {"skew": 2}, "keep it below parallel.ep"),
        ({"dp": 12}, {"sync_every": 8}, "each site needs the same number of whole copies"),
        ({"dp": 12}, {"reshard": True}, "are not sharded"),
    ],
)
def test_what_cannot_work_is_refused_with_what_would(parallel, more, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load(llm(parallel, rail(12), **more))
