import json

import pytest

import stepwire
from benchmarks.training import fitted, layer_errors
from stepwire.workloads.plan.tasks import Compute
from tests.support.closed_forms import star
from tests.support.command import table
from tests.support.harness import saved

PARAMETERS = {
    "gpt2": 124_439_808,
    "llama-3.1-8b": 8_030_261_248,
    "llama-3.1-70b": 70_553_706_496,
    "qwen2.5-7b": 7_615_616_512,
    "mixtral-8x7b": 46_702_792_704,
}
TINY = {
    "model_type": "llama",
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 10,
    "rope_scaling": None,
}
TINY_PARAMETERS = 2 * 80 + 8 + 2 * (4 * 64 + 3 * 128 + 16)


def llm(model="llama-3.1-8b", **settings):
    return stepwire.load(star(8, {"kind": "llm", "model": model, **settings}))


@pytest.mark.parametrize(("model", "count"), PARAMETERS.items())
def test_presets_have_their_published_parameter_counts(model, count):
    assert llm(model).plan.parameters == count


@pytest.mark.parametrize("model", ["gpt2", "llama-3.1-8b", "qwen2.5-7b", "mixtral-8x7b"])
def test_real_configs_give_the_same_plan_as_their_presets(samples, model):
    plan = llm(str(samples / "hf-config" / f"{model}.config.json")).plan
    assert plan.parameters == PARAMETERS[model]
    assert plan.compute_time_s() == llm(model).plan.compute_time_s()


def test_a_config_with_a_published_shape_has_the_published_parameter_count(tmp_path):
    shape = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": False}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | shape | heads))
    assert llm(str(tmp_path)).plan.parameters == PARAMETERS["llama-3.1-8b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_found_beside_its_scenario_and_written_into_the_resolved_one(tmp_path, encoding):
    (tmp_path / "config.json").write_text(json.dumps(TINY), encoding=encoding)
    path = saved(tmp_path, star(2, {"kind": "llm", "model": "config.json"}))
    path.write_text(stepwire.load(path).to_yaml())
    (tmp_path / "config.json").unlink()
    assert stepwire.load(path).plan.parameters == TINY_PARAMETERS


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (json.dumps(TINY | {"model_type": "t5"}), 'model_type: "t5" is not a known architecture; stepwire has gpt2'),
        (json.dumps(TINY | {"vocab_size": None}), "vocab_size: Field required"),
        (json.dumps(TINY | {"num_attention_heads": 3}), "must divide hidden_size"),
        (json.dumps(TINY)[:-9], "config.json:1: not JSON"),
        ("[]", "the file"),
    ],
)
def test_a_bad_config_is_explained(tmp_path, text, complaint):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(stepwire.InputError, match=complaint):
        llm(str(tmp_path))


@pytest.mark.parametrize(
    ("settings", "buckets", "element_bytes"),
    [({}, 8, 2), ({"bucket_size": "25 MiB"}, 613, 2), ({"buckets": 3, "gradient_dtype": "fp32"}, 3, 4)],
)
def test_buckets_hold_every_gradient_once(settings, buckets, element_bytes):
    sizes = [task.size_bytes for task in llm(**settings).plan.collectives]
    assert (len(sizes), sum(sizes)) == (buckets, PARAMETERS["llama-3.1-8b"] * element_bytes)


def test_compute_time_is_flops_over_the_gpus_rate():
    weights = 32 * (2 * 4096 * (4096 + 1024) + 3 * 4096 * 14336) + 128256 * 4096
    forward_s = (2 * 4096 * weights + 32 * 2 * 4096**3) / 500e12
    gpu = {"peak_tflops": 1000, "utilisation": "50%", "backward_ratio": 2}
    assert llm(gpu=gpu).plan.compute_time_s() == pytest.approx(3 * forward_s)
    assert llm(gpu=gpu, micro_batch=2, micro_batches=3).plan.compute_time_s() == pytest.approx(18 * forward_s)


def test_layer_times_fitted_on_one_model_hold_for_the_other(samples):
    rows = table(samples / "h200-layer-times.csv")
    llama, qwen = ([row for row in rows if row["model"] == name] for name in ("llama-3.1-8b", "qwen2.5-7b"))
    errors = layer_errors(qwen, **fitted(llama)) + layer_errors(llama, **fitted(qwen)) + layer_errors(rows)
    assert errors == pytest.approx([0] * 48, abs=0.1)


def test_a_measured_table_sets_the_times(samples):
    plan = llm(layer_times=str(samples / "h200-layer-times.csv"), parallel={"tp": 2, "dp": 4}).plan
    head_layers = 128256 * 4096 / (218_103_808 + 4096**2)
    assert plan.compute_time_s() == pytest.approx((32 + head_layers) * (1.696 + 3.586) / 1e3)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("tp,forward_ms,backward_ms\n1,1.5,3\n2,9,9\n", "utf-8"),
        ("My timings\r\n\r\nTP;Forward (ms);Backward (ms);\r\n1;1,5;3;\r\n;;;\r\n", "utf-8-sig"),
        ('forward_ms\tbackward_ms\tnote\r"1.5"\t3\tcaf\xe9\r', "utf-16"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "times.csv").write_bytes(text.encode(encoding))
    right = llm(layer_times={"forward_ms": 1.5, "backward_ms": 3}).plan.compute_time_s()
    assert llm(layer_times=str(tmp_path / "times.csv")).plan.compute_time_s() == right


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("forward,backward\n1,2", "no line is a header"),
        ("forward_ms,backward_ms\n1,5,3,0", "times.csv:2: 4 values stand under 2 columns"),
        ("forward_ms,backward_ms\n1,2\n1,n/a", 'times.csv:3: backward_ms: "n/a" is not a positive number'),
        ("forward_ms,backward_ms\n1,2\n1,3", "2 rows fit"),
        ("sequence,forward_ms,backward_ms\n2048,1,2", "0 rows fit .*sequence 4096.*The nearest have: sequence 2048"),
    ],
)
def test_a_bad_table_is_explained(tmp_path, text, complaint):
    (tmp_path / "times.csv").write_text(text)
    with pytest.raises(stepwire.InputError, match=complaint):
        llm(layer_times=str(tmp_path / "times.csv"))


def test_a_bucket_leaves_when_the_layer_that_completes_it_is_done():
    # An eighth of Llama-3.1-8B is 1,004 million parameters: the head's 525 and 2.2 layers of 218. So it takes 3.
    plan = llm(gpu={"peak_tflops": 1000, "utilisation": 1, "backward_ratio": 2}).plan
    layer_flops = 2 * 4096 * (2 * 4096 * 5120 + 3 * 4096 * 14336) + 2 * 4096**3
    awaited = plan.tasks[plan.collectives[0].after[0]]
    assert awaited.duration_s == pytest.approx(2 * (2 * 4096 * 128256 * 4096 + 3 * layer_flops) / 1e15)


def test_without_overlap_all_communication_is_exposed():
    scenario = llm(overlap=False)
    compute_s = sum(task.duration_s for task in scenario.plan.tasks if isinstance(task, Compute))
    ring_s = 8 * 14 * 2e-6 + 2 * 7 / 8 * 2 * PARAMETERS["llama-3.1-8b"] / 50e9
    for model in stepwire.predict(scenario).summary["predicted"].values():
        assert model["iteration_time_s"] == pytest.approx(compute_s + ring_s)
    assert ring_s < stepwire.predict(llm()).summary["predicted"]["flow"]["iteration_time_s"] < ring_s + compute_s / 2
