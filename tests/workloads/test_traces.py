"""The stored form of a trace, and `replay`."""

import json

import pytest

import stepwire
from tests.support.closed_forms import star
from tests.support.command import ROOT

SEND = {"name": "hand over", "op": "send", "groups": 1, "size_bytes": 1000, "algorithm": "direct", "after": [0]}
TRACE = {
    "format_version": 2,
    "ranks": 2,
    "groups": [[[0]], [[0, 1]]],
    "tasks": [{"name": "forward", "op": "compute", "groups": 0, "duration_s": 0.25, "flops": 10**12}, SEND],
}


def replayed(folder, trace, **settings):
    (folder / "trace.json").write_text(json.dumps(trace))
    return stepwire.load(star(trace["ranks"], {"kind": "replay", "trace": str(folder)} | settings))


def test_counted_flops_can_be_charged_to_another_gpu(tmp_path):
    assert replayed(tmp_path, TRACE).plan.compute_time_s() == 0.25
    gpu = {"peak_tflops": 4, "utilisation": 0.5}
    assert replayed(tmp_path, TRACE, gpu=gpu).plan.compute_time_s() == pytest.approx(0.5)
    uncounted = TRACE | {"tasks": [TRACE["tasks"][0] | {"flops": None}, SEND]}
    with pytest.raises(stepwire.InputError, match=r"workload.gpu: this trace has times, and no FLOPs"):
        replayed(tmp_path, uncounted, gpu=gpu)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "newer than this stepwire"),
        ({"tasks": []}, "no tasks"),
        ({"groups": [[[0]], [[0, 2]]]}, "groups 1 must name some of its 2 ranks"),
        ({"groups": [[[0]], [[1, 1]]]}, "groups 1 must name"),
        ({"groups": [[[0]]]}, "task 1 names groups 1"),
        ({"tasks": [SEND]}, "task 0 waits for one that does not come before it"),
        ({"tasks": [SEND | {"after": [], "groups": 0}]}, "not between two ranks"),
        ({"tasks": [SEND | {"after": [], "algorithm": "mine.py:run"}]}, "unknown algorithm"),
        ({"tasks": [SEND | {"size_bytes": -1}]}, "greater than or equal to 0"),
    ],
)
def test_a_trace_that_does_not_hold_together_is_refused(tmp_path, change, message):
    with pytest.raises(stepwire.InputError, match=message):
        replayed(tmp_path, TRACE | change)


def test_a_trace_of_the_first_format_replays_every_call_of_its_last_iteration():
    folder = ROOT / "tests/fixtures/runs/format-1-train"
    stored = json.loads((folder / "trace.json").read_text())
    last = stored["ranks"][0][-2 if stored["tail"] else -1]
    calls = [(event["issued"]["op"], event["issued"]["size_bytes"]) for event in last if event["issued"]]
    plan = stepwire.load(star(len(stored["ranks"]), {"kind": "replay", "trace": str(folder)})).plan
    assert calls
    assert [(task.op, task.size_bytes) for task in plan.collectives] == calls
    assert plan.compute_time_s() == pytest.approx(sum(event["work"]["flops"] for event in last) * stored["flop_s"])
