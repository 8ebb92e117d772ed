"""Scripts as people write them for GPUs, and what their rehearsals leave behind."""

import pytest

import stepwire
from stepwire import pinned_torch
from tests.support.harness import saved
from tests.support.real_gpus import servers

pytestmark = pytest.mark.slow
IMPORTS = "import os, pathlib, sys, tempfile, torch, torch.distributed as dist, stepwire\n"
LIKE_THE_EXAMPLES = """
assert torch.accelerator.is_available() and torch.accelerator.device_count() == 1
torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
device = torch.accelerator.current_accelerator()
dist.init_process_group(dist.get_default_backend_for_device(device))
with torch.cuda.device(0):
    print(torch.cuda.get_device_name(0), torch.cuda.get_device_properties(0).total_memory)
layer = torch.nn.Linear(8, 1024).to(device)
for _ in range(3):
    for options in ({"dtype": torch.bfloat16}, {}, {"enabled": False}):
        with torch.autocast("cuda", **options):
            dist.all_reduce(layer(torch.ones(256, 8, device=device)).detach())
    stepwire.step()
"""
RESUMING = """
dist.init_process_group("nccl")
assert torch.load("weights.pt", map_location="cuda:0") == "theirs"
assert pathlib.Path("../above.txt").read_text() == "theirs"
assert not any(map(os.path.exists, ("progress.pt", os.path.join(tempfile.gettempdir(), "progress.pt"))))
assert pathlib.Path("logs/train.log").read_text() == "theirs"
for _ in range(3):
    dist.all_reduce(torch.ones(1000))
    stepwire.step()
if dist.get_rank() == 0:
    for name in ("weights.pt", "progress.pt", os.path.join(tempfile.gettempdir(), "progress.pt")):
        torch.save("ours", name)
    with open("logs/train.log", "a") as log:
        log.write("ours")
    pathlib.Path(__file__).resolve().with_name("beside.txt").write_text("ours")
"""


def loaded(folder, source, **more):
    (folder / "train.py").write_text(IMPORTS + source)
    workload = {"kind": "script", "command": ["train.py"], **more}
    return stepwire.load(saved(folder, {"fabric": servers(2, 1), "workload": workload}))


def test_the_accelerator_is_stood_in_for_and_autocast_halves_what_is_sent(tmp_path):
    plan = loaded(tmp_path, LIKE_THE_EXAMPLES, gpu="h100").plan
    assert [task.size_bytes for task in plan.collectives] == [256 * 1024 * each for each in (2, 2, 4)]


def test_a_rehearsal_reads_the_users_files_and_leaves_them_as_they_were(tmp_path):
    """With measured compute there are two rehearsals, so the second would find what the first had left."""
    import torch

    (folder := tmp_path / "job").joinpath("logs").mkdir(parents=True)
    torch.save("theirs", folder / "weights.pt")
    for name in ("above.txt", "job/logs/train.log"):
        (tmp_path / name).write_text("theirs")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert [task.size_bytes for task in loaded(folder, RESUMING).plan.collectives] == [4000]
    after = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert {path: data for path, data in after.items() if path.suffix not in (".py", ".yaml")} == before


def test_ranks_that_never_meet_are_refused_with_what_the_script_last_printed(tmp_path):
    source = (
        "print('world size 1')\nfor _ in range(3):\n    torch.ones(99, 99) @ torch.ones(99, 99)\n    stepwire.step()\n"
    )
    with pytest.raises(stepwire.InputError, match=r"(?s)2 ranks never communicate.*\| world size 1"):
        loaded(tmp_path, source, gpu="h100")


def test_another_release_of_pytorch_is_refused_before_the_rehearsal(tmp_path, monkeypatch):
    monkeypatch.setattr(pinned_torch, "version", lambda _: "2.99.0+cpu")
    with pytest.raises(
        stepwire.PrerequisiteError, match=r"PyTorch 2.99.0\+cpu is installed, .* pip install torch==2.13"
    ):
        loaded(tmp_path, "")
