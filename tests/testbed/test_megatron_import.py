"""`import megatron`, on scripts and logs that are written here in Megatron's terms."""

import pytest
import yaml
from hypothesis import given, settings

import stepwire
from tests.support.real_gpus import best_s, job, servers
from tests.testbed.simulators.exchange import SAVED, command, damaged

SCRIPT = r"""#!/bin/bash
#SBATCH --nodes=32
export NCCL_BUFFSIZE=$((8 * 1024 * 1024)) NCCL_IB_QPS_PER_CONNECTION=4 NCCL_DEBUG=INFO
touch "$(dirname "$0")/ran"
TP=${TP:-2}
SIZE=${1:-large}
case $SIZE in
  small) LAYERS=48 ;;
  large | huge) LAYERS=94 ;;
esac
MODEL=(
  --num-layers $LAYERS --hidden-size 4096 --ffn-hidden-size 12288  # --hidden-size 1
  --num-attention-heads 64 --group-query-attention --num-query-groups 4 --kv-channels 128
  --swiglu --qk-layernorm --untie-embeddings-and-output-weights --disable-bias-linear --vocab-size 151936
  "--num-experts 128" --moe-router-topk=8 --moe-ffn-hidden-size 1536
)
RUN="--seq-length 4096 --micro-batch-size 1 --global-batch-size `expr 8 \* 2` \
  --bf16 --lr 3e-4 --use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather --mtp-num-layers 1"
if [ "$TP" -gt 1 ] && [[ $SIZE != s* ]]; then
  RUN="$RUN --sequence-parallel"
else
  RUN="$RUN --tp-comm-overlap"
fi
MODEL+=(--moe-token-dispatcher-type flex --moe-enable-deepep)
echo "--num-layers 1"
torchrun --nnodes 32 --nproc_per_node 8 pretrain_gpt.py "${MODEL[@]}" $RUN \
  --tensor-model-parallel-size $TP --pipeline-model-parallel-size 8 --expert-model-parallel-size 32 \
  --expert-tensor-parallel-size 1 --num-layers-per-virtual-pipeline-stage 3 \
  --account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split 2>&1 | tee log
"""
DENSE = "python pretrain_gpt.py --num-layers 12 --hidden-size 768 --num-attention-heads 12 --seq-length 1024"
DENSE += " --max-position-embeddings 1024 --micro-batch-size 1 --vocab-size 50257 --make-vocab-size-divisible-by 1"
ARGUMENTS = {
    "accumulate_allreduce_grads_in_fp32": False,
    "attention_backend": "AttnBackend.auto",
    "bf16": True,
    "cpu_offloading": False,
    "ffn_hidden_size": 3072,
    "fp16": False,
    "fp8": None,
    "global_batch_size": 8,
    "hidden_size": 768,
    "lr": 0.001,
    "masked_softmax_fusion": False,
    "max_position_embeddings": 1024,
    "micro_batch_size": 1,
    "num_attention_heads": 12,
    "num_experts": None,
    "num_layers": 12,
    "padded_vocab_size": 50257,
    "recompute_granularity": "full",
    "seq_length": 4096,
    "tensor_model_parallel_size": 1,
    "transformer_impl": "transformer_engine",
    "use_distributed_optimizer": True,
    "world_size": 2,
}
LOG = "".join(f"  {name} {'.' * (48 - len(name))} {value}\n" for name, value in ARGUMENTS.items())
LOG += "-------------------- end of arguments ---------------------\n"
AS_LOGGED = {"recompute": "full", "zero": 1, "overlap": [], "gradient_dtype": "bf16", "global_batch": 8}


def imported(folder, text, *options, gpus=256):
    (folder / "in.sh").write_bytes(text if isinstance(text, bytes) else text.encode())
    (folder / "fabric.yaml").write_text(yaml.safe_dump({"fabric": servers(max(gpus // 8, 1), min(gpus, 8))}))
    paths = folder / "in.sh", "--fabric", folder / "fabric.yaml", "-o", folder / "out.yaml"
    _, printed = command("import", "megatron", *paths, "--force", *options)
    return yaml.safe_load((folder / "out.yaml").read_text()), printed


def test_a_launch_script_is_read_and_not_run(tmp_path):
    scenario, printed = imported(tmp_path, SCRIPT)
    workload = scenario["workload"]
    assert workload["parallel"] == {"tp": 2, "pp": 8, "ep": 32, "etp": 1}
    assert (workload["layers"], workload["virtual_stages"]) == ([11, *[12] * 6, 11], 4)
    assert (workload["global_batch"], workload["zero"], workload["overlap"]) == (16, 1, ["dp"])
    assert (workload["dispatch"], workload["dispatch_dtype"], workload["gradient_dtype"]) == ("deepep", "bf16", "fp32")
    assert workload["sequence_parallel"] and scenario["nccl"] == {"buffsize": "8388608 B"}
    assert scenario["fabric"]["gpu"] == "h100"
    assert stepwire.load(tmp_path / "out.yaml").plan.parameters == pytest.approx(235.1e9, rel=1e-3)
    assert "could change the time: --mtp-num-layers 1, NCCL_IB_QPS_PER_CONNECTION." in printed
    assert not (tmp_path / "ran").exists()


def test_variables_can_be_given(tmp_path):
    scenario, _ = imported(tmp_path, SCRIPT.replace("8 \\* 2", "32 \\* 1"), "--var", "TP=1")
    assert "tp" not in scenario["workload"]["parallel"] and scenario["workload"]["overlap"] == ["dp", "tp"]


@pytest.mark.parametrize("way", ["crlf", "byte-order mark", "utf-16", "no last newline"])
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, way):
    script = DENSE.replace(" --", " \\\n --") + " \\\n --fp16\n"
    assert imported(tmp_path, SAVED[way](script), gpus=2)[0] == imported(tmp_path, script, gpus=2)[0]


def test_flags_come_from_sourced_files_and_functions(tmp_path):
    (tmp_path / "common.sh").write_text(f'launch() {{\n  srun bash -c "{DENSE} $1"\n}}\n')
    scenario, _ = imported(tmp_path, 'source "$(dirname "$0")/common.sh"\nlaunch --bf16\n', gpus=2)
    assert scenario["workload"]["dtype"] == "bf16"
    assert stepwire.load(tmp_path / "out.yaml").plan.parameters == 124_439_808  # GPT-2's


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ("--pipeline-model-parallel-layout 'Et*2|(tttt|)*2ttmL'", {"layers": [6, 6], "virtual_stages": 2}),
        ("--decoder-last-pipeline-num-layers 5", {"layers": [7, 5], "virtual_stages": 1}),
        ("--bf16 --grad-reduce-in-bf16 --fp8-format hybrid", {"dtype": "fp8", "gradient_dtype": "bf16"}),
        ("--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads", {"zero": 2}),
        ("--recompute-activations --attention-backend unfused", {"recompute": "selective", "flash_attention": False}),
        ("--bf16 --ddp-bucket-size 1000000", {"bucket_size": "4000000 B"}),
    ],
)
def test_flags_become_keys(tmp_path, flags, keys):
    scenario, _ = imported(tmp_path, f"{DENSE} --pipeline-model-parallel-size 2 {flags}", gpus=2)
    assert {key: scenario["workload"][key] for key in keys} == keys


@pytest.mark.parametrize(
    ("pattern", "dense"), [("[0]*2+[1]*10", [0, 1]), ("'([1,1,0]*4)'", [2, 5, 8, 11]), ("6", None)]
)
def test_the_pattern_of_sparse_layers_is_followed(tmp_path, pattern, dense):
    scenario, _ = imported(tmp_path, f"{DENSE} --swiglu --num-experts 4 --moe-layer-freq {pattern}", gpus=2)
    assert scenario["workload"]["model"]["mlp_only_layers"] == (dense or [1, 2, 3, 4, 5, 7, 8, 9, 10, 11])


@pytest.mark.parametrize("way", ["crlf", "log prefixes", "title"])
def test_a_log_gives_the_job_that_it_ran(tmp_path, way):
    _, printed = imported(tmp_path, SAVED[way](LOG), gpus=2)
    assert best_s(tmp_path / "out.yaml") == pytest.approx(best_s(job(servers(1, 2), "gpt2", **AS_LOGGED)))
    assert "could change the time: masked_softmax_fusion False." in printed


def test_calibrate_takes_a_logs_own_settings(tmp_path):
    step_ms = 1e3 * best_s(job(servers(1, 2), "gpt2", **AS_LOGGED))
    (tmp_path / "log").write_text(LOG + f"elapsed time per iteration (ms): {step_ms} | global batch size: 8 |\n" * 3)
    found = stepwire.calibrate(job(servers(1, 2), "gpt2", global_batch=8), tmp_path / "log")
    assert found.profile["compute_slowdown"] == pytest.approx(1, abs=0.005)
    assert any("own settings are used: recompute: full" in note for note in found.summary["notes"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"\n{DENSE} --tensor-model-parallel-size $TP", r"in.sh:2: .* depends on \$TP.*--var TP=VALUE"),
        (f"{DENSE} --global-batch-size $(nproc)", r"depends on \$\(nproc\)"),
        (f"{DENSE}\n{DENSE} --bf16", "in.sh:2: this starts a second job"),
        (DENSE.replace("--vocab-size 50257", "--ffn-hidden-size 8"), "give the import --vocab-size"),
        (f"{DENSE} --pipeline-model-parallel-size 5", "cannot be shared evenly by 5"),
        (f"{DENSE} --hybrid-override-pattern M-M-", "another model than a transformer's decoder"),
        (f'if true; then\n{DENSE} "', "cannot be read as a shell script"),
        ("echo hello", "no --num-layers or --hidden-size"),
        ("A=aaaaaaaaaaaaaaaa\n" + "A=$A$A\n" * 40, "too long"),
        ("f() { f; f; }\nf", "too deeply nested"),
        (LOG + LOG.replace(" 768", " 1024"), "hidden_size is 1024 here, and 768 on line 9"),
    ],
)
def test_what_cannot_be_known_is_refused_with_the_fix(tmp_path, text, problem):
    with pytest.raises(stepwire.InputError, match=problem):
        imported(tmp_path, text, gpus=2)


@settings(max_examples=40)
@given(damaged(f"N=2\n[ $N = 2 ] && X=(--bf16)\n{DENSE} ${{X[@]}} --global-batch-size $((N * 4))\n".encode()))
def test_a_damaged_script_imports_or_is_refused(tmp_path_factory, text):
    try:
        scenario, _ = imported(tmp_path_factory.mktemp("damaged"), text, gpus=2)
    except stepwire.InputError as error:
        assert "in.sh" in str(error) or "workload." in str(error)
    else:
        assert scenario["workload"]["kind"] == "llm"
