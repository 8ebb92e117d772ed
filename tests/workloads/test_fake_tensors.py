"""Scripts on fake tensors: against real tensors, against `llm`, and against sums that are worked out here."""

from collections import Counter
from pathlib import Path

import pytest

import stepwire
from tests.support.real_gpus import best_s, call, job, servers
from tests.testbed.simulators.exchange import command

pytestmark = pytest.mark.slow
CASES = str(Path(__file__).with_name("scripts") / "fake_cases.py")
SIZES = {"layers": 4, "width": 64, "ffn": 128, "heads": 4, "kv-heads": 2, "vocabulary": 96, "sequence": 32}
MODEL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 96,
}
ENDS = 2 * 96 * 64 + 64  # the parameters of the embedding, the head and its norm
MATRIX_BYTES = 16384**2 * 2


def script(fabric, *words, **more):
    return {"fabric": fabric, "workload": {"kind": "script", "command": list(words), "tensors": "fake"} | more}


def llama(ranks, *options, **more):
    sizes = (word for name, size in SIZES.items() for word in (f"--{name}", str(size)))
    return script(servers(max(ranks // 8, 1), min(ranks, 8)), "llama.py", *sizes, *options, **more)


def calls_of(scenario, rank=0):
    tasks = (task for task in stepwire.load(scenario).plan.collectives if rank in task.groups.place)
    return Counter((task.op, task.size_bytes, task.groups.place[rank][0]) for task in tasks)


def bytes_by_kind(scenario):
    sizes = Counter()
    for task in stepwire.load(scenario).plan.collectives:
        sizes[task.parallelism, task.op] += task.size_bytes * (0 in task.groups.place)
    return +sizes


def as_llm(ranks, **keys):
    return job(servers(1, ranks), MODEL, stack="pytorch", sequence=32, sequence_parallel=False, merge=False, **keys)


def test_fake_and_real_tensors_record_the_same_calls_and_bytes():
    fake = llama(4, "--tp", "2")
    real = llama(4, "--tp", "2", tensors="real", gpu="h100")
    assert all(calls_of(fake, rank) == calls_of(real, rank) for rank in range(4))
    assert {task.algorithm for task in stepwire.load(real).plan.collectives} == {"nccl"}


def test_fsdp_and_tensor_parallelism_differ_from_llm_only_as_the_script_does():
    recorded = bytes_by_kind(llama(4, "--tp", "2"))
    modelled = bytes_by_kind(as_llm(4, parallel={"tp": 2}, zero=3))
    # The script splits neither its ends nor its norms between tensor ranks, and FSDP keeps its root gathered.
    unsplit = (ENDS + 4 * 2 * 64) / 2
    assert recorded["dp", "reduce_scatter"] == modelled["dp", "reduce_scatter"] + 4 * unsplit
    assert recorded["dp", "all_gather"] == modelled["dp", "all_gather"] + 2 * 2 * unsplit - 2 * ENDS
    # Each of its five projections by columns reduces its own gradient. `llm` has two, and one for each end.
    assert (recorded["tp", "all_reduce"], modelled["tp", "all_reduce"]) == (4 * 7 * 4096, (4 * 4 + 2) * 4096)


def test_ddp_sends_what_llm_does_on_any_number_of_ranks(tmp_path):
    scenario = llama(512, "--ddp")
    assert bytes_by_kind(scenario) == bytes_by_kind(as_llm(8, gradient_dtype="bf16"))
    (tmp_path / "lab.yaml").write_text(stepwire.load(scenario).to_yaml())
    command("export", "trace", tmp_path / "lab.yaml", "-o", tmp_path / "trace.json")
    replayed = {"fabric": scenario["fabric"], "workload": {"kind": "replay", "trace": str(tmp_path)}}
    assert best_s(replayed) == best_s(scenario)
    assert {group for *_, group in calls_of(replayed | {"fabric": servers(3)})} == {tuple(range(24))}


def test_a_pipeline_has_a_process_for_each_stage_and_sends_what_llm_does():
    scenario = llama(64, "--pp", "2", "--micro-batches", "3")
    modelled = bytes_by_kind(as_llm(2, parallel={"pp": 2}, micro_batches=3))
    assert bytes_by_kind(scenario)["pp", "send"] == modelled["pp", "send"] == 2 * 3 * 4096
    assert {group for op, _, group in calls_of(scenario, 37) if op == "send"} == {(5, 37), (37, 5)}
    assert any("by 2 processes for 64 ranks" in note for note in stepwire.predict(scenario).summary["notes"])


def test_kernels_are_timed_and_a_side_streams_call_runs_beside_them():
    summary = stepwire.predict(script(servers(2, 1), CASES, "overlap")).summary
    matmul_s = 2 * 16384**3 / (989e12 * 0.73) + 3 * MATRIX_BYTES / 2.9e12 + 5e-6
    assert summary["compute_time_s"] == pytest.approx(2 * matmul_s, rel=1e-3)
    assert summary["best"]["iteration_time_s"] == pytest.approx(best_s(call(servers(2, 1))) + matmul_s, rel=1e-3)
    assert summary["gpu_memory_bytes"] == 5 * MATRIX_BYTES


def test_compiled_elementwise_operators_are_one_kernel():
    plan = stepwire.load(script(servers(2, 1), CASES, "fused")).plan
    assert plan.compute_time_s() == pytest.approx(2 * 2 * MATRIX_BYTES / 2.9e12 + 5e-6)


def test_values_get_stand_ins_which_the_output_names():
    scenario = script(servers(1, 4), CASES, "values")
    calls = calls_of(scenario)
    assert calls["all_to_all", 2 * 4096 * 1000 * 4, (0, 1, 2, 3)] == calls["all_gather", 4 * 4 * 4, (0, 1, 2, 3)] == 1
    notes = " ".join(stepwire.predict(scenario).summary["notes"])
    assert "even loads" in notes and "such as its loss, is 1" in notes and "no second step" in notes


def test_a_failure_shows_the_scripts_line_and_what_to_change():
    with pytest.raises(stepwire.RunError, match=r"(?s)fake_cases.py\", line \d+, in fails.*Compute it from shapes"):
        stepwire.load(script(servers(1, 2), CASES, "fails"))


def test_a_script_that_is_too_large_for_real_tensors_is_offered_fake_ones():
    with pytest.raises(stepwire.InputError, match="at most 256 GPUs; add `tensors: fake`"):
        stepwire.load(llama(512, tensors="real"))
