"""Real programs on this machine's kernel: behaviour and physical bounds."""

import pytest

import stepwire
from tests.support.closed_forms import star
from tests.support.command import stepwire_cli, table
from tests.workloads.test_scripts import EVERY_CALL, scenario_of

pytestmark = pytest.mark.live


def test_a_scripts_run_replays_with_every_call_and_right_values(tmp_path):
    quick = {"scale": {"time": 20}}
    first = stepwire.run(star(4, {"kind": "script", "command": [EVERY_CALL]}, **quick), out=tmp_path / "a")
    again = stepwire.run(
        star(4, {"kind": "replay", "trace": str(first.folder)}, iterations=1, **quick), out=tmp_path / "b"
    )
    for result in (first, again):
        assert result.verdict != "failed", result.summary["reasons"]
        assert result.summary["iteration_time_s"]["min"] > 0.02
        assert len(table(result.folder / "collectives.csv")) == 14
    assert all(int(row["bytes"]) >= int(row["planned_bytes"]) > 0 for row in table(first.folder / "links.csv"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("raise KeyError('late')", ["rank 1 failed", 'mine.py", line 8', "KeyError: 'late'"]),
        ("dist.barrier()", ["rank 1 failed", "this barrier is not the all_reduce that was rehearsed"]),
    ],
)
def test_trouble_on_the_fabric_fails_the_run_with_its_rank_and_traceback(tmp_path, line, words):
    source = f"""import os
for step in range(4):
    if step == 3 and rank == 1:
        if os.environ["STEPWIRE_REHEARSAL"] == "0":
            {line}
    dist.all_reduce(torch.ones(9))
    stepwire.step()
"""
    done = stepwire_cli("run", scenario_of(tmp_path, source, scale={"time": 100}), "--out", tmp_path / "run")
    assert (done.returncode, [word for word in words if word not in done.stderr]) == (1, [])
    assert len(table(tmp_path / "run/iterations.csv")) == 1


def test_real_work_that_outlasts_its_charge_is_inconclusive(tmp_path):
    source = "import time\nfor step in range(2):\n    dist.all_reduce(torch.ones(9))\n    time.sleep(0.5)\n"
    path = scenario_of(tmp_path, source, workload={"gpu": "h200"}, scale={"time": 10_000})
    result = stepwire.run(path, out=tmp_path / "run")
    assert any("compute missed its deadlines" in reason for reason in result.summary["reasons"])
