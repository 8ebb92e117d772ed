"""Real training frameworks on fake tensors. They are not stepwire's dependencies, so install them first:

    .venv/bin/python -m pip install torchtitan==0.3.0 triton transformers==5.27.1 accelerate
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.table import Table
from tests.support import published
from tests.support.command import ROOT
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
            summary, wall_s, peak_bytes = timed("predict", case.scenario | {"workload": titan_job(Path(folder), case.row)})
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
