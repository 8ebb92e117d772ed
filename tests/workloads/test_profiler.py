"""`replay` of torch.profiler's files."""

import gzip
import json

import pytest
from hypothesis import given, settings

import stepwire
from stepwire.workloads.profiler import files
from tests.support.harness import SAMPLES
from tests.support.profiles import CLOSED_FORMS, MB, NCCL, Profile, closed_form, overlapped, replay, serial
from tests.support.real_gpus import best_s, call, servers
from tests.testbed.simulators.exchange import command, damaged


def written(folder, *profiles):
    for profile in profiles:
        profile.write(folder)
    return folder


def notes(scenario):
    return " ".join(stepwire.predict(scenario).summary["notes"])


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_a_closed_form(tmp_path, name):
    scenario, step_s = closed_form(name, tmp_path)
    assert best_s(scenario) == pytest.approx(step_s, rel=0.001)


@pytest.mark.parametrize("name", ["serial", "overlap", "a straggler", "a slow CPU"])
def test_recorded_times_give_the_recorded_step_on_any_fabric(tmp_path, name):
    scenario, step_s = closed_form(name, tmp_path, collectives="recorded")
    assert best_s(scenario, {"fabric.nic": {"rate": "1 Gb/s", "delay": "1 s"}}) == pytest.approx(step_s, rel=0.001)


def test_each_call_stands_beside_its_modelled_time(tmp_path):
    scenario, _ = closed_form("a straggler, faster", tmp_path)
    recorded = stepwire.predict(scenario).summary["recorded"]
    (row,) = recorded["collectives"]
    assert recorded["iteration_time_s"] == pytest.approx(0.019)
    assert (row["bytes"], row["recorded_s"], row["modelled_s"]) == pytest.approx((100 * MB, 0.003, 0.0015))
    (tmp_path / "lab.yaml").write_text(json.dumps(scenario))
    assert "all_reduce of 100 MB on 4" in command("predict", tmp_path / "lab.yaml")[1]


@pytest.mark.parametrize(("ranks", "ring_ms"), [(1, 0), (2, 2), (4, 3), (16, 3.75)])
def test_one_packed_file_stands_for_any_number_of_replicas(tmp_path, ranks, ring_ms):
    path = serial(3).write(tmp_path, packed=True)
    assert best_s(replay(path, ranks)) == pytest.approx(0.012 + ring_ms / 1e3, rel=0.001)


def test_ranks_that_began_apart_are_aligned_by_their_calls_ends(tmp_path):
    late = serial(1, 2, compute=6000, last_compute=6000, clock=7e9)
    scenario = replay(written(tmp_path, serial(0, 2, compute=2000), late), 2, collectives="recorded")
    assert best_s(scenario) == pytest.approx(0.015, rel=0.001)
    assert "up to 4 ms apart" in notes(scenario)


def with_a_wait_that_never_bit(asks):
    """A call ends at 4 ms, and the third kernel needs it at 6 ms."""
    profile = Profile(0, 4)
    profile.kernel(0, 0, 1000)
    profile.call(1, 1000, 3000)
    record = profile.runtime("cudaEventRecord", 2)
    profile.kernel(3, 1000, 5000)
    if asks:
        wait = profile.runtime("cudaStreamWaitEvent", 4)
    if asks == "and says what for":
        ends = {"stream": 7, "wait_on_stream": 20, "wait_on_cuda_event_record_corr_id": record}
        profile.event("cuda_sync", "Stream Wait Event", 4, 0, correlation=wait, **ends)
    profile.kernel(5, 6000, 4000)
    profile.kernel(6, 10_000, 1000)
    return profile.step(0, 11_000)


@pytest.mark.parametrize(("asks", "step_ms"), [("", 1 + 12 + 1), ("only", 1 + 12 + 5), ("and says what for", 18)])
def test_a_wait_that_never_bit_bites_on_a_slower_fabric(tmp_path, asks, step_ms):
    path = with_a_wait_that_never_bit(asks).write(tmp_path)
    assert best_s(replay(path, gbps=100)) == pytest.approx(step_ms / 1e3, rel=0.001)


def stage(rank, batched):
    """Stage 0 computes for 4 ms and sends 50 MB to stage 1, two ranks on, which computes for 5 ms."""
    profile = Profile(rank, 4)
    name, peer = ("recv", {"Src Rank": rank - 2}) if rank > 1 else ("send", {"Dst Rank": rank + 2})
    if name == "send":
        profile.kernel(0, 0, 4000)
    profile.call(1, 4000 if name == "send" else 1, 1000 if name == "send" else 4999, 50 * MB, name, **peer)
    if batched:
        described = profile.events[-1]["args"]
        profile.events[-1]["args"] = {key: described.pop(key) for key in ("stream", "correlation")}
        profile.event("cpu_op", "record_param_comms", 0.5, 0.1, **described)
    if name == "recv":
        profile.kernel(2, 5000, 5000)
    return profile.step(0, 10_000)


@pytest.mark.parametrize("batched", [False, True])
def test_a_pipeline_needs_one_file_for_each_stage(tmp_path, batched):
    with pytest.raises(stepwire.InputError, match="exchanges data with rank 2, whose file is absent"):
        stepwire.load(replay(written(tmp_path, stage(0, batched))))
    scenario = stepwire.load(replay(written(tmp_path, stage(2, batched)), gbps=100))
    assert [task.groups.members for task in scenario.plan.collectives] == [((0, 2), (1, 3))]
    assert best_s(scenario) == pytest.approx(0.004 + 0.004 + 0.005, rel=0.001)


def test_more_replicas_keep_their_tensor_groups_and_join_the_data_groups(tmp_path):
    profile = Profile(0, 4)
    profile.call(0, 0, 1000, members=[0, 1], stream=20, **{"Process Group Description": "mesh_tp"})
    profile.call(1, 1000, 1000, members=[0, 2], stream=21, **{"Process Group Description": "mesh_dp"})
    path = profile.step(0, 2000).write(tmp_path)
    groups = {task.parallelism: task.groups.members for task in stepwire.load(replay(path, 6)).plan.collectives}
    assert (sorted(groups["tp"]), groups["dp"]) == ([(0, 1), (2, 3), (4, 5)], ((0, 2, 4), (1, 3, 5)))
    with pytest.raises(stepwire.InputError, match="each of its data-parallel replicas has 2; use a multiple"):
        stepwire.load(replay(path, 5))


def test_a_shortened_list_of_ranks_is_completed_with_a_note(tmp_path):
    profile = Profile(1, 128)
    profile.call(0, 0, 1000, members=list(range(1, 128, 2)), **{"Process Group Ranks": "[1, 3, 5, ..., 127]"})
    scenario = stepwire.load(replay(profile.step(0, 1000).write(tmp_path), 128))
    assert scenario.plan.collectives[0].groups.members == (tuple(range(0, 128, 2)), tuple(range(1, 128, 2)))
    assert "list only some of their ranks" in notes(scenario)


def older(shapes):
    profile = Profile(0, 4)
    profile.event("user_annotation", "nccl:_all_gather_base", 0, 2, **shapes)
    profile.kernel(1, 1, 1000, 20, NCCL)
    profile.kernel(3, 1001, 700, name="void deep_ep::internode::dispatch<8>(int4*)")
    return profile.step(0, 1701)


def test_an_older_file_has_sizes_only_with_shapes(tmp_path):
    scenario = replay(older({"Input Dims": [[1000, 250]], "Input type": ["c10::BFloat16"]}).write(tmp_path))
    assert stepwire.load(scenario).plan.collectives[0].size_bytes == 4 * 500_000
    assert "every fabric: deep_ep::internode::dispatch (700 us)" in notes(scenario)
    with pytest.raises(stepwire.InputError, match=r"(?s)sizes or peers .* are not in it.*record_shapes=True"):
        stepwire.load(replay(older({}).write(tmp_path / "bare")))


def test_the_step_of_median_length_is_replayed_unless_another_is_named(tmp_path):
    profile = Profile(0, 1)
    for number, duration in ((3, 9000), (4, 1000), (5, 2000)):
        profile.kernel(number * 10_000, number * 10_000, duration)
        profile.step(number * 10_000, duration, number)
    path = profile.write(tmp_path)
    assert [best_s(replay(path, 1, step=step)) for step in (None, 3)] == pytest.approx([0.002, 0.009])
    with pytest.raises(stepwire.InputError, match="lacks step 6, and has only 3, 4, 5"):
        stepwire.load(replay(path, 1, step=6))


def test_files_that_do_not_belong_together_are_refused_by_name(tmp_path):
    other = serial(1, 2)
    other.events[3]["args"]["In msg nelems"] *= 2
    for folder, profiles, problem in (
        ("size", (serial(0, 2), other), "rank0.* has all_reduce of 100,000,000 bytes, rank1.* of 200,000,000"),
        ("count", (overlapped(0), *map(serial, (1, 2, 3))), "rank0.* has one more all_reduce with rank 1 than rank1"),
        ("job", (serial(0, 2), serial(1, 4)), "is from rank 1 of 4; give the files of one job"),
    ):
        with pytest.raises(stepwire.InputError, match=problem):
            stepwire.load(replay(written(tmp_path / folder, *profiles), profiles[0].info["world_size"]))


@pytest.mark.parametrize("packed", [False, True])
def test_a_file_that_is_cut_short_or_too_large_is_refused(tmp_path, monkeypatch, packed):
    path = overlapped(0).write(tmp_path, packed)
    whole = path.read_bytes()
    for cut in (len(whole) // 2, len(whole) - 1 - 8 * packed):
        path.write_bytes(whole[:cut])
        with pytest.raises(stepwire.InputError, match="is cut short"):
            stepwire.load(replay(path))
    path.write_bytes(whole)
    monkeypatch.setattr(files, "MAX_BYTES", 1000)
    with pytest.raises(stepwire.InputError, match="record fewer steps"):
        stepwire.load(replay(path))


def test_a_file_reads_the_same_with_a_byte_order_mark_and_windows_line_ends(tmp_path):
    text = json.dumps(json.loads(serial(0).text()), indent=1).replace("\n", "\r\n")
    (tmp_path / "saved.json.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    (tmp_path / "._saved.json.gz").write_bytes(b"\0\5\26\7")  # which macOS puts in archives
    assert best_s(replay(tmp_path)) == pytest.approx(0.015, rel=0.001)


@settings(max_examples=150)
@given(damaged(serial(0).text().encode()))
def test_a_damaged_file_loads_or_is_refused(tmp_path_factory, data):
    path = tmp_path_factory.mktemp("damaged") / "rank0.json"
    path.write_bytes(data)
    try:
        assert stepwire.load(replay(path)).plan.tasks
    except stepwire.InputError as error:
        assert "workload.trace" in str(error)


def test_calibrate_recovers_a_slower_network_from_a_profile(tmp_path):
    fabric = servers(4, 1)
    truth = fabric | {"interconnect": {"preset": "infiniband", "nic_efficiency": 0.6}}
    profile = Profile(0, 4)
    for number, size_bytes in enumerate((2**26, 2**27, 2**28, 2**29, 2**30)):
        time_us = 1e6 * best_s(call(truth, size=f"{size_bytes} B"))
        for repeat, waited_us in enumerate((0, 5000)):
            start = 1e5 * (2 * number + repeat)
            profile.call(start, start, time_us + waited_us, size_bytes)
    found = stepwire.calibrate(call(fabric), profile.step(0, 1e6).write(tmp_path))
    assert found.summary["error_before"]["median"] > 0.2 and found.summary["left_out_error"]["worst"] < 0.02


@pytest.mark.skipif(not (SAMPLES / "profiler").is_dir(), reason="the sample profiles are absent")
@pytest.mark.parametrize(("name", "ranks", "step_s"), [("nccl_data", 2, 0.2224), ("rank0", 16, 0.2161)])
def test_a_real_profile_gives_its_recorded_step(name, ranks, step_s):
    scenario = replay(SAMPLES / f"profiler/{name}.json.gz", ranks, collectives="recorded")
    assert best_s(scenario) == pytest.approx(step_s, rel=0.03)
