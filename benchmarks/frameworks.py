"""Real training frameworks on fake tensors. They are not stepwire's dependencies, so install them first:

.venv/bin/python -m pip install torchtitan==0.3.0 triton transformers==5.27.1 accelerate
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import stepwire
from benchmarks.table import Table
from tests.support import published
from tests.support.fabrics import sites
from tests.support.harness import ms, run, timed
from tests.support.real_gpus import servers

_ROWS = ("8b-8-eager", "8b-8-compile", "8b-128-eager", "8b-128-compile", "8b-tp8", "70b-tp8")


def _assets(folder):
    """A tokenizer of bytes and documents of a million, since the real ones need a download. Only shapes matter."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    letters = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    for name in ("tokenizer", "data"):
        (folder / name).mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"))
    (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    document = json.dumps({"text": "lorem ipsum " * 2_500})
    (folder / "data/train.json").write_text("\n".join([document] * 4096))


def titan_job(folder, row):
    """torchtitan's own configuration, with the published run's layout and batch."""
    _assets(folder)
    command = [
        *("-m", "torchtitan.train", "--module", "llama3", "--config", f"llama3_{row['job'].split('-')[2]}"),
        *("--hf_assets_path", "tokenizer", "--dataloader.dataset", "c4_test", "--dataloader.dataset_path", "data"),
        *("--parallelism.spmd_backend", "partial_dtensor"),  # its default needs a later PyTorch
        *("--training.local_batch_size", str(row["micro_batch"])),
        *("--parallelism.tensor_parallel_degree", str(row["tp"])),
        *(["--compile.enable"] if row["stack"] == "pytorch-compile" else []),
    ]
    return {"kind": "script", "command": command, "folder": str(folder), "tensors": "fake"}


def _published(name):
    return next(case for case in published.steps() if case.name == f"titan-h100-{name}")


def torchtitan():
    columns = "job", "published", "predicted", "error", "GPU memory", "recorded and predicted in", "memory here"
    table = Table("torchtitan, unchanged (targets: 15%, 3 minutes and 4 GB)", *columns)
    for case in map(_published, _ROWS):
        with TemporaryDirectory() as folder:
            summary, wall_s, peak_bytes = timed(
                "predict", case.scenario | {"workload": titan_job(Path(folder), case.row)}
            )
        time_s = summary["best"]["iteration_time_s"]
        error = time_s / case.time_s - 1
        times = f"{case.time_s:.2f} s", f"{time_s:.2f} s", f"{error:+.1%}"
        costs = f"{summary['gpu_memory_bytes'] / 2**30:.0f} GiB", f"{wall_s:.0f} s", f"{peak_bytes / 1e9:.1f} GB"
        table.row(case.name, *times, *costs, met=abs(error) <= 0.15 and wall_s <= 180 and peak_bytes <= 4e9)


def torchtitan_at_two_sites():
    columns = "kept", "measured", "predicted", "error", "verdict", "wall time"
    table = Table("Its 70B job on 2,048 H100s at two sites 100 km apart, emulated folded (target: 3%)", *columns)
    fabric = sites(100, servers(128, gpu="h100-500w", spines=8), rate="12.8 Tb/s")
    with TemporaryDirectory() as folder:
        scenario = {"fabric": fabric, "workload": titan_job(Path(folder), _published("70b-tp8").row), "iterations": 1}
        outcome = run(scenario | {"nccl": "tuned"}, "virtual", "--fold")
    error = outcome.flow_s / outcome.time_s - 1
    times = ms(outcome.time_s), ms(outcome.flow_s), f"{error:+.1%}"
    cells = str(outcome.summary["folded"]["ranks"]), *times, outcome.verdict, f"{outcome.wall_s:.0f} s"
    table.row(*cells, met=outcome.valid and abs(error) <= 0.03)


_TRAINER = """
import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

model = LlamaForCausalLM(LlamaConfig(hidden_size=2048, intermediate_size=8192, num_hidden_layers=16, vocab_size=32000))
tokens = torch.randint(32000, (2048,))
arguments = TrainingArguments("out", per_device_train_batch_size=2, bf16=True, logging_steps=1, report_to=[])
Trainer(model=model, args=arguments, train_dataset=[{"input_ids": tokens, "labels": tokens}] * 4096).train()
"""


def trainer():
    table = Table(
        "transformers' Trainer with DDP, on 64 H100s", "step", "gradients", "4 bytes a parameter", "recorded in"
    )
    with TemporaryDirectory() as folder:
        (Path(folder) / "train.py").write_text(_TRAINER)
        workload = {"kind": "script", "command": [f"{folder}/train.py"], "folder": folder, "tensors": "fake"}
        start_s = monotonic()
        scenario = stepwire.load({"fabric": servers(8), "workload": workload})
        step_s = stepwire.predict(scenario).summary["best"]["iteration_time_s"]
    sent_bytes = sum(task.size_bytes for task in scenario.plan.collectives if task.size_bytes > 2**20)
    right_bytes = 4 * (16 * (4 * 2048**2 + 3 * 2048 * 8192 + 2 * 2048) + 2 * 32000 * 2048 + 2048)
    cells = ms(step_s), f"{sent_bytes:,} B", f"{right_bytes:,} B", f"{monotonic() - start_s:.0f} s"
    table.row(*cells, met=sent_bytes == right_bytes)
