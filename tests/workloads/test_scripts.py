"""Real programs rehearsed on loopback, and the plans that come of them."""

import os
import subprocess
from collections import Counter

import pytest

import stepwire
from stepwire.workloads.plan.tasks import Compute
from stepwire.workloads.trace.trace_file import trace_json
from tests.support.closed_forms import on_circuits, star
from tests.support.command import ROOT, stepwire_cli
from tests.support.harness import STEPWIRE, saved
from tests.support.processes import descendants, processes, wait_until

pytestmark = pytest.mark.slow
EVERY_CALL = str(ROOT / "tests/workloads/scripts/every_call.py")
START = "import torch, torch.distributed as dist, stepwire\ndist.init_process_group('gloo')\nrank = dist.get_rank()\n"
OVERLAPPED = """
x, a = torch.ones(1_000_000), torch.ones(100, 100)
for step in range(1000):
    work = dist.all_reduce(x, async_op=True)
    a @ a
    x.view(-1, 2)
    work.get_future().wait()
    x += 1
    a @ a, a @ a
    stepwire.step()
"""


def scenario_of(folder, source, **more):
    (folder / "mine.py").write_text(START + source)
    return saved(folder, star(2, {"kind": "script", "command": "python mine.py"} | more.pop("workload", {}), **more))


@pytest.fixture(scope="module")
def every_call():
    return stepwire.load(star(4, {"kind": "script", "command": [EVERY_CALL]}))


def test_each_call_is_recorded_with_its_group_and_its_bytes(every_call):
    calls = Counter((task.op, task.groups.members[0], task.size_bytes) for task in every_call.plan.collectives)
    everyone = (0, 1, 2, 3)
    assert calls == Counter(
        [
            *((op, everyone, 80_000) for op in ("all_gather", "reduce_scatter", "all_to_all")),
            *((op, (3, 0, 1, 2), 80_000) for op in ("gather", "scatter")),
            *(("send", (rank, (rank + 1) % 4), 20_000) for rank in everyone),
            *(("all_reduce", group, 20_000) for group in (everyone, (0, 2))),
            ("broadcast", (1, 2, 3, 0), 20_000),
            ("reduce", (2, 3, 0, 1), 20_000),
            ("barrier", everyone, 1),
        ]
    )
    assert every_call.iterations == range(-2, 1)
    assert every_call.plan.compute_time_s() > 0.02


def test_a_trace_replays_on_another_fabric_with_other_algorithms(every_call, tmp_path):
    (tmp_path / "trace.json").write_bytes(trace_json(every_call.recording.commonest))
    replay = {"kind": "replay", "trace": str(tmp_path)}
    same = stepwire.predict(star(4, replay)).summary["predicted"]["flow"]["iteration_time_s"]
    assert same == stepwire.predict(every_call).summary["predicted"]["flow"]["iteration_time_s"]
    plan = stepwire.load(on_circuits(4, replay | {"algorithm": "ring"}, "on-demand", ports=3)).plan
    assert {task.op for task in plan.collectives if task.algorithm == "gloo"} == {
        "reduce",
        "gather",
        "scatter",
        "barrier",
    }
    with pytest.raises(stepwire.InputError, match="recorded on 4 ranks, and here there are 2"):
        stepwire.load(star(2, replay))
    (tmp_path / "trace.json").write_text('{"format_version": 1, "ranks": [[')
    with pytest.raises(stepwire.InputError, match="is not a trace"):
        stepwire.load(star(4, replay))


def test_flops_are_charged_and_a_wait_in_c_is_found_where_its_result_is_first_used(tmp_path):
    gpu = {"peak_tflops": 0.002, "utilisation": 1}  # a millisecond for each product
    scenario = stepwire.load(scenario_of(tmp_path, OVERLAPPED, workload={"gpu": gpu}, iterations=2))
    assert scenario.iterations == range(-2, 2)
    own = [task for task in scenario.plan.tasks if isinstance(task, Compute) and 0 in task.groups.place]
    assert [task.duration_s for task in own] == pytest.approx([0.001, 0.002])
    assert [scenario.plan.tasks.index(scenario.plan.collectives[0]) in task.after for task in own] == [False, True]


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        (
            "def f():\n    assert rank == 0, 'too big'\nf()\ndist.barrier()",
            1,
            ["rank 1 failed", 'mine.py", line 5, in f', "too big"],
        ),
        ("import os\nif rank: os._exit(3)\nimport time; time.sleep(600)", 1, ["rank 1 quit with status 3"]),
        ("dist.barrier()\nfor _ in range(1 + rank): stepwire.step()", 2, ["rank 0 made 1 steps and rank 1 made 2"]),
    ],
)
def test_a_scripts_trouble_is_shown_with_its_rank(tmp_path, source, code, words):
    done = stepwire_cli("run", scenario_of(tmp_path, source), cwd=tmp_path)
    assert (done.returncode, [word for word in words if word not in done.stderr]) == (code, [])
    assert "runpy" not in done.stderr


def test_a_rehearsal_dies_with_its_caller(tmp_path):
    path = scenario_of(tmp_path, f"open(f'{tmp_path}/{{rank}}.up', 'w').close()\nimport time; time.sleep(600)")
    with subprocess.Popen([STEPWIRE, "predict", path], env=os.environ | {"TMPDIR": str(tmp_path)}) as caller:
        wait_until(lambda: len(list(tmp_path.glob("*.up"))) == 2, "both ranks are up")
        family = descendants(caller.pid)
        caller.kill()
    assert sum(name.startswith("python") for name in family.values()) == 3
    wait_until(lambda: not family.keys() & processes().keys(), "they are gone", timeout_s=10)


@pytest.mark.parametrize(
    ("workload", "more", "message"),
    [
        ({"kind": "script", "command": ["nothing.py"]}, {}, "there is no file"),
        ({"kind": "script", "command": "torchrun train.py"}, {}, "give only the script"),
        ({"kind": "script", "command": [EVERY_CALL]}, {"scale": {"bytes": 8}}, "never shrunk"),
        ({"kind": "train", "compute": "measured", "gpu": "h100"}, {}, "charged to no GPU"),
        ({"kind": "train", "sync_every": 4}, {}, "ddp does not use it"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(workload, more, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load(star(2, workload, **more))


def test_the_marker_does_nothing_outside_stepwire():
    assert stepwire.step(1.0) is None


def test_a_script_for_gpus_runs_on_gloo_and_says_so():
    scenario = stepwire.load(
        star(2, {"kind": "script", "command": [str(ROOT / "tests/workloads/scripts/for_gpus.py")]})
    )
    assert sorted(task.size_bytes for task in scenario.plan.collectives) == [4, 100 * 100 * 4]
    assert any("written for GPUs" in note for note in stepwire.predict(scenario).summary["notes"])


def test_a_script_that_asks_whether_there_is_a_gpu_is_left_alone(tmp_path):
    source = "assert not torch.cuda.is_available()\nassert not torch._C._len_torch_function_stack(), 'nccl'\n"
    scenario = stepwire.load(scenario_of(tmp_path, f"{source}dist.all_reduce(torch.ones(4))"))
    assert not scenario.recording.rehearsal.for_gpus


def test_a_futures_callback_is_not_recorded_whether_or_not_the_call_has_ended(tmp_path):
    source = """
x, a = torch.ones(1000), torch.ones(100, 100)
for step in range(1000):
    future = dist.all_reduce(x, async_op=True).get_future()
    if step % 2:
        import time; time.sleep(0.05)
    future.then(lambda ended: a @ a).wait()
    a @ a
    stepwire.step()
"""
    scenario = stepwire.load(scenario_of(tmp_path, source, iterations=4, workload={"compute": "flops"}))
    steps = scenario.recording.rehearsal.ranks[0]
    assert [sum(event.work.flops for event in step) for step in steps[2:6]] == [2 * 100**3] * 4
