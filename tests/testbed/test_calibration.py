"""`calibrate` recovers a cluster's constants, is honest about points that it left out, and reads users' files."""

import json
from pathlib import Path

import pytest
import yaml

import stepwire
from benchmarks.real_clusters import nccl_tests_output
from tests.support.command import stepwire_cli
from tests.support.real_gpus import best_s, call, job, servers

MIB = 2**20
PAIR = call(servers(2, 1, "a100"))
JOB = job(servers(1, 2), "gpt2")


def slow_pair_s(size_bytes):
    """Two GPUs whose NICs carry 30 GB/s, and whose calls take 100 us to start."""
    return 100e-6 + size_bytes / 30e9


def log_of(folder, sizes, name="all_reduce.txt", time_s=slow_pair_s):
    (folder / name).write_text(nccl_tests_output("all_reduce", 2, {size: time_s(size) for size in sizes}))
    return folder / name


def test_a_profile_fitted_to_some_sizes_predicts_the_others(tmp_path):
    log = log_of(tmp_path, [1024 * 4**power for power in range(12)])
    (tmp_path / "lab.yaml").write_text(json.dumps(PAIR))
    done = stepwire_cli("calibrate", "lab.yaml", "--against", log, "-o", "ours.yaml", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "left out" in done.stdout
    assert yaml.safe_load((tmp_path / "ours.yaml").read_text())["nic_efficiency"] == pytest.approx(0.6, rel=0.03)
    for size in (2048, 32 * MIB, 2048 * MIB):
        fitted_s = best_s(PAIR, {"fabric.gpu": str(tmp_path / "ours.yaml"), "workload.size": f"{size} B"})
        assert fitted_s == pytest.approx(slow_pair_s(size), rel=0.05)


def test_a_point_is_judged_by_a_fit_that_did_not_see_it(tmp_path):
    rates = {1024 * MIB: 20e9, 2048 * MIB: 40e9}
    summary = stepwire.calibrate(PAIR, log_of(tmp_path, rates, time_s=lambda size: size / rates[size])).summary
    assert [point["left_out_error"] for point in summary["points"]] == pytest.approx([-0.5, 1], abs=0.1)
    assert any("over 10%" in note for note in summary["notes"])


def test_step_times_from_a_spreadsheet_fit_the_compute(tmp_path):
    times_s = {batches: 1.3 * best_s(JOB, {"workload.micro_batches": batches}) for batches in (8, 16, 32)}
    rows = "".join(f"run {n};{n};{time_s * 1e3:.2f}\r\n".replace(".", ",") for n, time_s in times_s.items())
    (tmp_path / "steps.csv").write_text(f"Name;Micro batches;Step (ms)\r\n{rows}Total;56;999", encoding="utf-16")
    summary = stepwire.calibrate(JOB, [tmp_path / "steps.csv"]).summary
    assert len(summary["points"]) == 3
    assert list(summary["changed"]) == ["compute_slowdown"]
    assert summary["profile"]["compute_slowdown"] == pytest.approx(1.3, rel=0.01)
    assert summary["left_out_error"]["worst"] < 0.01
    assert any("were ignored: name" in note for note in summary["notes"])


def test_a_megatron_log_is_one_point_which_nothing_can_test(tmp_path):
    lines = (
        f" iteration {n}/9 | elapsed time per iteration (ms): {ms} | lm loss: 9.1" for n, ms in enumerate((900, 31, 30))
    )
    (tmp_path / "train.log").write_text("\n".join(lines))
    summary = stepwire.calibrate(JOB, tmp_path / "train.log").summary
    assert ([point["measured_s"] for point in summary["points"]], summary["left_out_error"]) == ([0.0305], None)
    assert any("nothing tests that fit" in note for note in summary["notes"])


def test_a_log_from_part_of_the_cluster_is_predicted_on_that_part(tmp_path):
    log = log_of(tmp_path, [1024 * MIB])
    hosts = log.read_text().replace("Pid 100", "Pid 100 on a device 0").replace("Pid 101", "Pid 101 on b device 0")
    apart, together = (tmp_path / "apart.txt", hosts), (tmp_path / "together.txt", hosts.replace("on b", "on a"))
    for (path, text), fabric in ((apart, servers(2, 1)), (together, servers(1, 2))):
        path.write_text(text)
        (point,) = stepwire.calibrate(call(servers(4)), path).summary["points"]
        assert (1 + point["error_before"]) * point["measured_s"] == pytest.approx(best_s(call(fabric)))


def test_an_unnamed_log_that_could_be_two_collectives_needs_a_name(tmp_path):
    unnamed = nccl_tests_output("all_gather", 2, {MIB: 1e-4}).partition("\n")[2]
    for name in ("out.txt", "AllGather-2.txt"):
        (tmp_path / name).write_text(unnamed)
    with pytest.raises(stepwire.InputError, match=r"out.txt:4: this could be all_gather or all_to_all"):
        stepwire.calibrate(PAIR, tmp_path / "out.txt")
    assert "all_gather" in stepwire.calibrate(PAIR, tmp_path / "AllGather-2.txt").summary["points"][0]["name"]


@pytest.mark.parametrize(
    ("scenario", "text", "message"),
    [
        ("ring-all-reduce", "step_s\n1", "name the nearest, like gpu: h100"),
        (PAIR, "step_s\n1", "give the scenario an llm workload"),
        (JOB, "step_s\nslow", 'in.txt:2: step_s is "slow"'),
        (JOB, "tp,step_s\n5,1", "in.txt:2: .*tp: 5 does not divide"),
        (JOB, "hello", "no measured time was found"),
        (PAIR, nccl_tests_output("all_reduce", 8, {MIB: 1e-4}), "this ran on 8 x 1 GPUs, and the fabric has 2 x 1"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_place(tmp_path, scenario, text, message):
    (tmp_path / "in.txt").write_text(text)
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.calibrate(scenario, tmp_path / "in.txt", tmp_path / "out.yaml")
    assert not (tmp_path / "out.yaml").exists()


def test_a_measurement_is_never_overwritten(tmp_path):
    log = log_of(tmp_path, [MIB])
    with pytest.raises(stepwire.InputError, match="would replace a measurement"):
        stepwire.calibrate(PAIR, log, log)


def log_on_hosts(folder, hosts, each, times_s):
    text = nccl_tests_output("all_reduce", hosts * each, times_s)
    for rank in range(hosts * each):
        text = text.replace(
            f"Pid {100 + rank}\n", f"Pid {100 + rank} on node{rank // each} device {rank % each} [0x1b] GPU\n"
        )
    (folder / "all_reduce.txt").write_text(text)
    return folder / "all_reduce.txt"


def test_a_log_across_servers_moves_only_its_own_interconnect(tmp_path):
    log = log_on_hosts(
        tmp_path, 2, 4, {size: 150e-6 + size / 60e9 for size in (2**power for power in range(12, 33, 4))}
    )
    summary = stepwire.calibrate(call(servers(2, 4, interconnect="efa")), log).summary
    assert summary["fitted_error"]["median"] < 0.1 < summary["error_before"]["median"]
    assert any("NVLink and NCCL's start-up keep" in note for note in summary["notes"])
    for untouched in (job(servers(1, 4), "gpt2", parallel={"tp": 4}), call(servers(2, 4))):
        assert best_s(untouched, {"fabric.gpu": summary["profile"]}) == best_s(untouched)


def test_sizes_that_say_nothing_of_a_constant_leave_it_alone(tmp_path):
    assert list(stepwire.calibrate(PAIR, log_of(tmp_path, [2048 * MIB, 8192 * MIB])).summary["changed"]) == [
        "nic_efficiency"
    ]
    assert "nic_efficiency" not in stepwire.calibrate(PAIR, log_of(tmp_path, [64, 256, 1024])).summary["changed"]


def test_a_log_that_beats_the_line_rate_is_refused(tmp_path):
    with pytest.raises(stepwire.InputError, match=r"all_reduce.txt:5: .*NICs would need at least 21.47 ms"):
        stepwire.calibrate(PAIR, log_of(tmp_path, [1024 * MIB], time_s=lambda size: size / 90e9))


def test_hosts_fill_one_nvlink_domain_before_the_next(tmp_path):
    log = log_on_hosts(tmp_path, 2, 4, {size: size / 300e9 for size in (1024 * MIB, 4096 * MIB)})
    summary = stepwire.calibrate(call(servers(1, 72, "gb200")), log).summary
    assert [point["name"] for point in summary["points"]] == [f"all_reduce of {n} GiB on 8 GPUs" for n in (1, 4)]
    assert summary["fitted_error"]["worst"] < 0.03
    assert "interconnect" not in summary["profile"]


def test_a_profile_in_its_first_form_keeps_every_value():
    path = Path(__file__).parents[1] / "fixtures/profiles/first-form.yaml"
    stored, fabric = yaml.safe_load(path.read_text()), stepwire.load(call(servers(2, 1, str(path)))).fabric
    assert fabric.gpu.model_dump(mode="json").items() >= stored.items()
    assert fabric.levels[-1].rate_bps == 400e9 * stored["nic_efficiency"]
