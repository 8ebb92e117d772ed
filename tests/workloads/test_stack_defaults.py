"""What a job does where its scenario is silent is what its software does."""

from collections import deque

import pytest

import stepwire
from tests.support.closed_forms import star
from tests.support.real_gpus import best_s, job, servers

LLAMA_PARAMETERS, ACTIVATION_BYTES = 8_030_261_248, 4096 * 4096 * 2


def sizes(scenario, op):
    return [task.size_bytes for task in stepwire.load(scenario).plan.collectives if task.op == op]


@pytest.mark.parametrize(
    ("keys", "each_bytes"),
    [
        ({}, 4),
        ({"dtype": "fp8"}, 4),
        ({"dtype": "fp16"}, 2),
        ({"gradient_dtype": "bf16"}, 2),
        ({"stack": "megatron-2021", "dtype": "fp16"}, 2),
        ({"stack": "pytorch"}, 4),
        ({"stack": "pytorch-compile", "dtype": "fp16"}, 4),
    ],
)
def test_gradients_are_reduced_in_the_stacks_own_type(keys, each_bytes):
    assert sum(sizes(job(servers(2, 1), **keys), "all_reduce")) == each_bytes * LLAMA_PARAMETERS


def test_fp32_gradients_make_eighteen_bytes_a_parameter():
    needed = stepwire.load(job(servers(1, 1), sequence=1)).plan.memory_bytes
    assert needed == pytest.approx(18 * LLAMA_PARAMETERS, rel=1e-3)


@pytest.mark.parametrize(
    ("stack", "sequence_parallel", "share"),
    [("megatron", True, 0.5), ("megatron", False, 1), ("megatron-2022", False, 0.5), ("pytorch", False, 1)],
)
def test_only_sequence_parallelism_and_older_megatrons_slice_a_pipelines_messages(stack, sequence_parallel, share):
    scenario = job(servers(2, 2), parallel={"tp": 2, "pp": 2}, stack=stack, sequence_parallel=sequence_parallel)
    assert set(sizes(scenario, "send")) == {share * ACTIVATION_BYTES}


def megatrons_1f1b_s(stages, micro_batches, forward_s, backward_s, transfer_s):
    """Each stage's calls as Megatron's schedule makes them. A transfer starts once both of its ends have posted it."""

    def calls(stage):
        ahead = min(stages - stage - 1, micro_batches)
        before, after = stage - 1, stage
        for batch in range(ahead):
            yield from ([("f", before, batch)], forward_s, [("f", after, batch)])
        if ahead < micro_batches:
            yield [("f", before, ahead)]
        for batch in range(micro_batches - ahead):
            yield from (forward_s, [("f", after, ahead + batch), ("b", after, batch)], backward_s)
            following = [("f", before, ahead + batch + 1)] if ahead + batch + 1 < micro_batches else []
            yield [("b", before, batch), *following]
        for batch in range(micro_batches - ahead, micro_batches):
            yield from ([("b", after, batch)], backward_s, [("b", before, batch)])

    left, clocks_s, posted_s = [deque(calls(stage)) for stage in range(stages)], [0.0] * stages, {}
    while any(left):
        for stage in (stage for stage in range(stages) if left[stage]):
            if isinstance(left[stage][0], float):
                clocks_s[stage] += left[stage].popleft()
                continue
            real = [each for each in left[stage][0] if 0 <= each[1] < stages - 1]
            for each in real:
                posted_s.setdefault(each, {})[stage] = clocks_s[stage]
            if all(len(posted_s[each]) == 2 for each in real):
                clocks_s[stage] = max([clocks_s[stage], *(max(posted_s[each].values()) + transfer_s for each in real)])
                left[stage].popleft()
    return max(clocks_s)


def slow_pipeline(stages, micro_batches, **more):
    """A stage takes 30 ms forward and 60 ms back, and its 125 MB of activations take 10 ms at 100 Gb/s."""
    model = {"model_type": "llama", "hidden_size": 62500, "intermediate_size": 2, "num_attention_heads": 1}
    workload = {
        "kind": "llm",
        "model": model | {"num_hidden_layers": stages, "vocab_size": 1},
        "layer_times": {"forward_ms": 30, "backward_ms": 60},
        "sequence": 1000,
        "parallel": {"pp": stages},
        "micro_batches": micro_batches,
    }
    scenario = star(stages, workload | more)
    scenario["fabric"]["nic"] = {"rate": "100 Gb/s", "delay": "1 us"}
    return scenario


@pytest.mark.parametrize(("stages", "micro_batches"), [(2, 1), (2, 4), (4, 2), (4, 8), (6, 12)])
def test_without_interleaving_a_stacks_sends_block_as_megatrons_do(stages, micro_batches):
    right_s = megatrons_1f1b_s(stages, micro_batches, 0.03, 0.06, 0.01)
    assert best_s(slow_pipeline(stages, micro_batches, stack="megatron")) == pytest.approx(right_s, rel=1e-3)


def test_sends_that_do_not_block_are_faster_and_are_the_textbooks():
    eager_s = best_s(slow_pipeline(4, 8, stack="megatron", blocking_sends=False))
    assert best_s(slow_pipeline(4, 8)) == eager_s < 0.99 * megatrons_1f1b_s(4, 8, 0.03, 0.06, 0.01)


def test_a_blocking_sends_signals_are_no_flows():
    assert {flow.bytes for flow in stepwire.predict(slow_pipeline(3, 2, stack="megatron")).flows} == {125_000_000}


def test_the_two_copies_of_a_tied_embedding_add_up_their_gradients():
    plan = stepwire.load(job(servers(3, 1), "gpt2", parallel={"pp": 3})).plan
    (task,) = [task for task in plan.collectives if task.op == "all_reduce"]
    assert (task.groups.members, task.size_bytes) == (((0, 2),), 50257 * 768 * 4)


def test_layers_are_balanced_around_the_head_so_that_a_slower_gpu_is_never_faster():
    pipeline = job(servers(4, 1), parallel={"pp": 4}, global_batch=32)
    usual_s = best_s(pipeline)
    assert (
        usual_s
        <= best_s(pipeline, {"workload.layers": [9, 9, 8, 6]})
        < 0.9 * best_s(pipeline, {"workload.layers": [8] * 4})
    )
    assert best_s(pipeline, {"workload.gpu": ["h100-500w", "h100", "h100", "h100"]}) > 1.03 * usual_s
    assert best_s(pipeline, {"workload.gpu": ["h100", "h100", "h100", "a100"]}) > 1.1 * usual_s


def test_a_switch_to_a_layout_that_does_not_fit_is_never_repaid():
    summary = stepwire.predict(job(servers(4, 1), parallel={"tp": 4}, micro_batches=4, switch_to={"dp": 4})).summary
    assert (summary["switch"]["fits"], summary["switch"]["iterations_to_repay"]) == (False, None)
    assert any("layout of `switch_to`" in note and "which has 80" in note for note in summary["notes"])


def test_a_batch_that_counts_tokens_is_refused_at_once():
    with pytest.raises(stepwire.InputError, match=r"global_batch: .* it counts sequences"):
        stepwire.load(job(servers(4, 1), global_batch=10**9))


def test_a_b200_has_the_memory_that_the_card_reports():
    assert stepwire.load(job(servers(1, 1, "b200"))).fabric.gpu.memory == pytest.approx(183_359 * 2**20, rel=1e-3)


def test_measured_layers_on_a_real_gpu_still_have_the_optimizers_step():
    """Megatron moves 36 bytes for each of 8.03 billion parameters, at an H100's 2.9 TB/s."""
    workload = {"kind": "llm", "model": "llama-3.1-8b", "layer_times": {"forward_ms": 3, "backward_ms": 6}}
    real, textbook = ({"fabric": fabric, "workload": workload} for fabric in (servers(2, 1), star(2, {})["fabric"]))
    real_s, textbook_s = (stepwire.predict(each).summary["compute_time_s"] for each in (real, textbook))
    assert real_s - textbook_s == pytest.approx(36 * 8.03e9 / 2.9e12, rel=1e-3)
