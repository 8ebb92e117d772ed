"""What `calibrate` makes of logs that describe their own job."""

import pytest

import stepwire
from tests.support.real_gpus import best_s, call, job, servers

JOB = job(servers(1, 2), "gpt2", global_batch=8)


def step_ms(batch):
    return 1e3 * best_s(JOB, {"workload.global_batch": batch})


def line(time, batch, unit="ms"):
    return (
        f" iteration 1/ 9 | elapsed time per iteration ({unit}): {time} | global batch size: {batch:5} | lm loss: 9.1 |"
    )


def calibrated(folder, *lines, scenario=JOB):
    (folder / "in.txt").write_text("\n".join(lines))
    return stepwire.calibrate(scenario, folder / "in.txt")


LOGS = {
    "another batch": lambda: [line(step_ms(16), 16)] * 3,
    "a ramp through the scenario's": lambda: [line(step_ms(n), n) for n in (4, 4, 8, 8, 16, 16, 16, 32, 32)],
    "a ramp beyond it": lambda: [line(step_ms(n), n) for n in (16, 16, 16, 16, 32)],
    "a warm-up and one step": lambda: [line(8 * step_ms(8), 8), line(step_ms(8), 8)],
    "seconds": lambda: [line(step_ms(8) / 1e3, 8, "s")] * 3,
    "a mean after each step": lambda: [line(f"{step_ms(8)}/{3 * step_ms(8)}", 8)] * 3,
    "non-breaking spaces": lambda: [line(step_ms(16), 16).replace(" ", "\u00a0")] * 3,
    "a table with Megatron's name for the batch": lambda: [
        "global_batch_size,step_ms",
        *(f"{n},{step_ms(n)}" for n in (8, 16, 32)),
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_steps_that_take_the_presets_own_time_leave_it_alone(tmp_path, name):
    assert calibrated(tmp_path, *LOGS[name]()).profile["compute_slowdown"] == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        (
            ["using world size: 8, data-parallel size: 8", line(50, 8)],
            "in.txt:1: the GPU count is 8 in this log, and 2",
        ),
        (["using world size: 2, tensor-model-parallel size: 2", line(50, 8)], "parallel.tp is 2 in this log, and 1"),
        (["", "  seq_length ............ 1024", line(50, 8)], "in.txt:2: sequence is 1024 in this log, and 4096"),
        (["per_device_batch,step_ms", "1,50", "2,90"], "in.txt:3: .* per_device_batch, which names no setting"),
    ],
)
def test_a_log_of_another_job_is_refused(tmp_path, lines, problem):
    with pytest.raises(stepwire.InputError, match=problem):
        calibrated(tmp_path, *lines)


def test_a_fit_that_beats_the_gpus_peak_is_refused(tmp_path):
    with pytest.raises(stepwire.InputError, match=r"matmuls would run at 1\d\d% of its peak"):
        calibrated(tmp_path, *[line(step_ms(8) * 0.6, 8)] * 2)


@pytest.mark.parametrize(
    "others", [("float prod -1", "float min -1"), ("int32 sum -1", "uint32 sum -1")], ids=["operators", "types"]
)
def test_rows_of_other_operators_or_types_are_no_repeats(tmp_path, others):
    rows = [(others[0], 7000), ("float sum -1", 5400), (others[1], 7200)]
    lines = ["# Rank 0 Group 0 Pid 1 on a device 0", "# Rank 1 Group 0 Pid 2 on b device 0"]
    lines.append("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong")
    lines += [
        f"67108864 16777216 {what}" + f" {us} {67108.864 / us:.2f} {67108.864 / us:.2f} 0" * 2 for what, us in rows
    ]
    found = calibrated(tmp_path, *lines, scenario=call(servers(2, 1))).summary
    assert [point["measured_s"] for point in found["points"]] == [pytest.approx(5.4e-3)]
