"""`compare` on stored runs. tests/virtual/test_validating.py takes whole cases from import to verdict."""

import json
import os
import re
import shutil
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stepwire
from stepwire.testbed.tools.simulators.compare.findings import Comparison
from tests.support.command import STORED_RUNS, stepwire_cli, summary_of, table, visible_text
from tests.testbed.simulators.exchange import SAVED, command, damaged

# Runs of exchange.py's three flows over 100 Gb/s links; and of a ring all-gather on 16 ranks at 400 Gb/s, at two sizes.
FLOWS, SIZES = STORED_RUNS / "format-1-flows", STORED_RUNS.with_name("sizes") / "format-1"
FCT = (
    "0b000301 0b000101 10000 100 2000000 2000000000 339360 171840\n"
    "0b000201 0b000101 10000 100 2000000 2000000000 339360 171840\n"
    "0b000201 0b000301 10000 100 1000000 2001000000 87840 88000\n"
)
ASTRA = "".join(
    f"sys[{rank}] finished, {1_085_000 - rank} cycles, exposed communication {1_085_000 - rank} cycles.\n"
    for rank in range(3)
)
CSV = "flow_id,fct_s\nt0_1_0_0,0.000337\nt1_2_0_0,0.000337\nt3_1_2_0,0.000086\n"
NCCL = """\
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)            (us)  (GB/s)  (GB/s)
        1024            16     float    none      -1    31.00    0.03    0.03      0    31.00    0.03    0.03      0
     1048576         16384     float    none      -1    50.00   20.97   19.66      0    50.00   20.97   19.66      0
     2097152         32768     float    none      -1    70.00   29.96   28.09      0    70.00   29.96   28.09      0
"""
SIMAI = """File name, Expose DP comm, total comp, total exposed comm, Total time
test1, 0 (0.00%), 0 (0.00%), 1085 (100.00%), 1085
layer_name,test1,fwd compute,fwd exposed comm,fwd total comm,wg total comm,ig total comm,workload finished at
layer,test1,0.000000,1085.250000,1085.250000,0.000000,nan,1085.250000
SUM,test1,0.000000,1085.250000,1085.250000,0.000000,NONE
total exposed comm,1085.250000,total comp,0.000000,total time,1085.250000
"""
OUTPUTS = {"ns3-fct": FCT, "astra-sim": ASTRA, "csv": CSV, "nccl-tests": NCCL, "simai": SIMAI}


def found(folder, text, run=None, on=None):
    (folder / "theirs").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Comparison(run or FLOWS, folder / "theirs").findings(on, 0.05)


def run_for(kind):
    return SIZES if kind == "nccl-tests" else FLOWS


def measured_s(flow_id):
    return float(next(row["fct_s"] for row in table(FLOWS / "flows.csv") if row["flow_id"] == flow_id))


def test_the_returning_ack_is_taken_off_and_line_rates_are_checked(tmp_path):
    findings = found(tmp_path, FCT)
    short = next(each for each in findings["fct"]["worst"] if each["name"] == "t3_1_2_0")
    assert short["predicted_s"] == pytest.approx(85_840e-9)
    assert short["error"] == pytest.approx(85_840e-9 / measured_s("t3_1_2_0") - 1)
    assert (findings["on"], findings["verdict"]) == ("p99", "within")
    assert "returning ACK" in findings["notes"][0] and "same payload rate" in findings["notes"][1]
    assert "0.954 times the run's payload rate" in found(tmp_path, FCT.replace("171840", "179700"))["notes"][1]


def test_exported_flows_compare_with_no_error(tmp_path):
    command("export", "fct", FLOWS, "-o", tmp_path / "fct.txt")
    assert (tmp_path / "fct.txt").read_text().splitlines()[-1].startswith("0b000201 0b000301 10000 100 1000000 ")
    findings = Comparison(FLOWS, tmp_path / "fct.txt").findings("max", 1e-5)
    assert findings["verdict"] == "within" and findings["fct"]["wasserstein_s"] < 1e-9


def test_unmatched_flows_are_listed_on_both_sides(tmp_path):
    findings = found(tmp_path, CSV.replace("t3_1_2_0", "t9_1_2_0"))
    assert (findings["only_predicted"]["first"], findings["only_measured"]["first"]) == (
        ["line 4: t9_1_2_0"],
        ["t3_1_2_0"],
    )
    assert found(tmp_path, FCT + FCT[:61].replace("2000000 ", "77 "))["only_predicted"]["first"] == [
        "line 4: node 3 to 1, 77 B"
    ]


@pytest.mark.slow
def test_a_name_that_the_terminal_cannot_show_is_escaped(tmp_path):
    (tmp_path / "fct.csv").write_text(CSV.replace("t3_1_2_0", "zoë"), encoding="utf-8")
    arguments = FLOWS, "--against", tmp_path / "fct.csv", "-o", tmp_path / "page.html"
    done = stepwire_cli("compare", *arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, "zo\\xeb" in done.stdout) == (0, True)


def test_a_shifted_distribution_is_that_far_away(tmp_path):
    rows = {row["flow_id"]: float(row["fct_s"]) + 1e-3 for row in table(FLOWS / "flows.csv")}
    fct = found(tmp_path, json.dumps({"flows": rows}))["fct"]
    assert (fct["wasserstein_s"], fct["kolmogorov_smirnov"]) == pytest.approx((1e-3, 1))


def test_a_prediction_that_beats_a_link_names_it(tmp_path):
    (violation,) = found(tmp_path, '{"iteration_time_us": 111.8}')["impossible"]
    assert violation["bound_s"] == pytest.approx(4e6 * 8 * 1.048 / 100e9, rel=1e-3)
    assert "3 times too fast" in violation["text"] and "the port node0 -> node1" in violation["text"]
    (violation,) = found(tmp_path, CSV.replace("0.000086", "0.000042"))["impossible"]
    assert "flow t3_1_2_0 is 2 times too fast" in violation["text"] and violation["link"] == [
        "node2",
        "node0",
    ]
    assert found(tmp_path, '{"iteration_time_us": 400}')["impossible"] == []


def test_the_exit_code_follows_the_tolerance_and_the_page_has_plots(tmp_path):
    time_s = summary_of(FLOWS)["iteration_time_s"]["median"]
    flows = [{"flow_id": "t0_1_0_0", "fct_s": 2 * measured_s("t0_1_0_0")}, {"flow_id": "<b>", "fct_s": 1}]
    (tmp_path / "mine.json").write_text(json.dumps({"iteration_time_s": 1.04 * time_s, "flows": flows}))
    arguments = "compare", FLOWS, "--against", tmp_path / "mine.json", "-o", tmp_path / "page.html"
    code, printed = command(*arguments, "--json")
    assert (code, json.loads(printed)["error"]) == (0, pytest.approx(0.04))
    assert [command(*arguments, *more)[0] for more in (("--tolerance", "3%"), ("--on", "p50"))] == [5, 5]
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 3 and "&lt;b&gt;" in page
    assert {row["kind"] for row in table(tmp_path / "page.csv")} >= {
        "whole",
        "flows",
        "only_predicted",
        "only_measured",
    }


@pytest.mark.slow
def test_an_inconclusive_run_passes_nothing(tmp_path):
    run = shutil.copytree(FLOWS, tmp_path / "run")
    records = (run / "records.jsonl").read_text()
    (run / "records.jsonl").write_text(records.replace('"valid", "reasons": []', '"inconclusive", "reasons": ["late"]'))
    assert [
        stepwire_cli("compare", a, "--against", b, "-o", tmp_path / "p.html").returncode
        for a, b in ((run, FLOWS), (FLOWS, run))
    ] == [4, 4]


@pytest.mark.parametrize("run", sorted(STORED_RUNS.iterdir()), ids=lambda run: run.name)
def test_every_stored_run_compares_with_itself(run):
    findings = Comparison(run, run).findings(None, 0)
    assert (findings["error"], findings["only_predicted"]["count"]) == (0, 0)


def test_nccl_tests_are_matched_by_size(tmp_path):
    findings = found(tmp_path, NCCL, SIZES)
    assert [(each["name"], each["predicted_s"]) for each in findings["collectives"]] == [
        ("all_gather 1 KiB", 31e-6),
        ("all_gather 1 MiB", 50e-6),
    ]
    assert findings["only_predicted"]["first"] == ["line 5: 2 MiB"]


def test_every_sample_output_is_read_or_refused(samples, tmp_path):
    def findings(name, run=FLOWS):
        return Comparison(run, samples / name).findings(None, 0.05)

    for name, times_us in (
        ("gcp_allgather_16gpu.txt", [54.07, 79.74]),
        ("gcp_a3mega_allgather_16gpu.txt", [85.27, 133.87]),
    ):
        assert [
            each["predicted_s"] * 1e6 for each in findings(f"nccl-tests/{name}", SIZES)["collectives"]
        ] == pytest.approx(times_us)
    simai = findings("simai-endtoend/micro_8g_EndToEnd.csv")
    assert (simai["predicted_s"], simai["only_predicted"]["count"]) == (pytest.approx(1745.246e-6), 2)
    assert "Compute is an input to both, and it differs" in simai["notes"][0]
    for name, run, message in (
        ("nccl-tests/aws_allreduce_8gpu_mpirun_prefix.txt", SIZES, "txt:11: this is one on whole buffers"),
        ("astra1-workload/DLRM_EndToEnd.2020.csv", FLOWS, "csv:1: this is ASTRA-sim 1's layout"),
        ("ns3-flow-fct/astra_fct.txt", FLOWS, "txt:1: the run has no flow of 128 bytes from node 0 to 1"),
    ):
        with pytest.raises(stepwire.InputError, match=message):
            findings(name, run)


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("kind", OUTPUTS)
def test_outputs_as_people_save_them_compare_alike(tmp_path, kind, how):
    clean, saved = (found(tmp_path, save(OUTPUTS[kind]), run_for(kind)) for save in (str.encode, SAVED[how]))
    assert clean["format"] == kind
    keys = "format", "predicted_s", "whole", "collectives", "fct"
    clean_text, saved_text = (
        re.sub(r"line \d+", "", json.dumps([each[key] for key in keys])) for each in (clean, saved)
    )
    assert saved_text == clean_text  # a title moves the lines


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("ns3-fct", FCT[:-12], ":3: this is not src_ip"),
        ("ns3-fct", FCT[:61], ":1: the file ends after 1 of the run's 3 flows"),
        ("ns3-fct", FCT + ASTRA, ":4: this holds both ns-3's fct.txt and ASTRA-sim's"),
        ("astra-sim", ASTRA[:-14], ":3: this line is cut short"),
        ("astra-sim", ASTRA.partition("sys[2]")[0], ":2: only 2 of the run's 3 ranks"),
        ("astra-sim", ASTRA * 2, r":4: sys\[0\] finished on line 1 too"),
        ("csv", CSV.replace("fct_s", "fct"), ":2: one of fct_s, fct_ms"),
        ("csv", CSV + "t0_1_0_0,1\n", ':5: "t0_1_0_0" is on line 2 too'),
        ("csv", CSV.replace("0.000086", "nan"), ':4: fct_s is "nan"'),
        ("csv", "flow_id,bytes,fct_s\nt0_1_0_0,5,1\n", ":2: the run's t0_1_0_0 has 2,000,000 bytes"),
        ("csv", "", ":1: the file is empty"),
        ("csv", "hello\n", ":1: its format is not recognised"),
        ("nccl-tests", NCCL[:-30], ":5: this row is cut short"),
        ("nccl-tests", NCCL * 2, ":8: this size is on line 3 too"),
        ("nccl-tests", NCCL.replace("16384", "32768"), ":4: this is for 8 ranks"),
        ("nccl-tests", NCCL.replace("none", " sum"), ":3: this collective reduces"),
        ("simai", SIMAI.rpartition("total exposed")[0], ":5: the file ends before its total time"),
        ("simai", SIMAI[:-10], ":6: the total time is 10 here and 1085 above"),
    ],
)
def test_a_truncated_mismatched_or_ambiguous_output_is_refused_with_its_line(tmp_path, kind, text, message):
    with pytest.raises(stepwire.InputError, match=f"theirs{message}"):
        found(tmp_path, text, run_for(kind))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*OUTPUTS, "json"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_damaged_output_is_read_or_refused_and_never_crashes(tmp_path, kind, data):
    whole = OUTPUTS.get(kind, '{"iteration_time_s": [1, 2], "flows": [{"flow_id": "t0_1_0_0", "fct_s": 0.1}]}')
    with suppress(stepwire.InputError):
        assert json.dumps(found(tmp_path, data.draw(damaged(whole.encode())), run_for(kind)), allow_nan=False)


def test_a_prediction_that_matches_too_little_of_the_run_does_not_pass(tmp_path):
    (tmp_path / "one.csv").write_text(f"flow_id,fct_s\nt0_1_0_0,{measured_s('t0_1_0_0')}\n")
    code, printed = command("compare", FLOWS, "--against", tmp_path / "one.csv", "-o", tmp_path / "page.html")
    assert (code, "Only 1 of the run's 3 flows are matched" in printed) == (4, True)
    two = f"flow_id,fct_s\nt0_1_0_0,{measured_s('t0_1_0_0')}\nt1_2_0_0,{measured_s('t1_2_0_0')}\n"
    assert [found(tmp_path, two, on=on)["verdict"] for on in ("p99", "p10")] == ["within", "inconclusive"]


def test_impossible_flows_fail_a_prediction_whose_iteration_is_right(tmp_path):
    flows = {row["flow_id"]: float(row["fct_s"]) / 100 for row in table(FLOWS / "flows.csv")}
    given = {"iteration_time_s": summary_of(FLOWS)["iteration_time_s"]["median"], "flows": flows}
    (tmp_path / "mine.json").write_text(json.dumps(given))
    code, printed = command("compare", FLOWS, "--against", tmp_path / "mine.json", "-o", tmp_path / "page.html")
    assert (code, "it fails, because part of it is impossible" in printed) == (5, True)


def test_a_runs_own_collectives_match_whatever_their_names(tmp_path):
    run = shutil.copytree(FLOWS, tmp_path / "run", ignore=shutil.ignore_patterns("summary.json"))
    manifest = json.loads((run / "run.json").read_text())
    for task, name in zip(manifest["tasks"], ("=1+1", 'two\n"lines"', "wait", "-x"), strict=True):
        task["name"] = name
    (run / "run.json").write_text(json.dumps(manifest))
    command("report", run)
    findings = Comparison(run, run / "collectives.csv").findings(None, 1e-9)
    assert (findings["verdict"], len(findings["collectives"]), findings["only_predicted"]["count"]) == ("within", 3, 0)


def test_each_predicted_iteration_is_set_beside_its_own_and_means_decide_where_there_are_events(tmp_path):
    run = STORED_RUNS / "format-1-sites"
    times_s = [float(row["iteration_time_s"]) for row in table(run / "iterations.csv")]
    model = {"iteration_time_s": 1e-9, "iteration_times_s": [2 * time_s for time_s in times_s]}
    findings = found(tmp_path, json.dumps({"predicted": {"flow": model}}), run)
    assert [row["error"] for row in findings["iterations"]] == pytest.approx([1] * len(times_s))
    assert (findings["name"], findings["measured_s"]) == ("mean iteration", pytest.approx(sum(times_s) / len(times_s)))


def test_another_run_is_not_called_a_prediction(tmp_path):
    _, printed = command("compare", FLOWS, "--against", FLOWS, "-o", tmp_path / "page.html")
    assert "the other run is +0.0% from this run" in printed
    assert "predict" not in printed + visible_text(tmp_path / "page.html")


SMALL, LARGE = NCCL.splitlines()[2:4]
LOGGED = "node1:11:11 [0] NCCL INFO AllGather: opCount 1 count 16384\n"
NCCL_JSON = {
    "args": ["./build/all_gather_perf", "-J", "out.json"],
    "config": {"devices": [{"rank": rank, "group": 0} for rank in range(16)]},
    "results": [
        {"size": size, "count": size // 64, "type": "float", "redop": "none", "in_place": None}
        | {"out_of_place": {"time": time_us, "alg_bw": 1, "bus_bw": 1}}
        for size, time_us in ((1024, 31), (2**20, 50))
    ],
}


@pytest.mark.parametrize(
    "text",
    [
        NCCL.replace(LARGE, LARGE[:54] + LOGGED * 2 + LARGE[54:86] + LOGGED + LARGE[86:]),
        NCCL.replace(LARGE, "\n".join(LARGE.replace("50.00", time, 1) for time in ("49.00", "90.00", "50.00"))),
        json.dumps(NCCL_JSON),
    ],
    ids=["NCCL_DEBUG inside a row", "repeated sizes", "json"],
)
def test_nccl_tests_other_outputs_read_like_the_plain_one(tmp_path, text):
    assert found(tmp_path, text, SIZES)["collectives"] == found(tmp_path, NCCL, SIZES)["collectives"]


def test_a_real_cluster_that_beats_one_ring_is_not_impossible(tmp_path):
    findings = found(tmp_path, NCCL.replace("50.00", " 5.00"), SIZES)
    assert (findings["verdict"], findings["impossible"]) == ("outside", [])
    assert "run with `algorithm: multi-ring`" in findings["notes"][0]


def like_the_stored_sizes(folder, op, size_bytes, groups):
    """A stored run, relabelled as another collective."""
    run = shutil.copytree(SIZES / "points/size-1048576", folder / "run")
    manifest = json.loads((run / "run.json").read_text())
    manifest["tasks"][0] |= {"op": op, "size_bytes": size_bytes, "groups": groups}
    (run / "run.json").write_text(json.dumps(manifest))
    return run


def test_nccl_tests_split_into_groups_are_for_a_groups_ranks(tmp_path):
    run = like_the_stored_sizes(tmp_path, "all_reduce", 2**20, [[rank, rank + 8] for rank in range(8)])
    ranks = "".join(f"#  Rank {rank} Group {rank % 8} Pid 1 on a device 0\n" for rank in range(16))
    row = "1048576 262144 float sum -1 50.00 20.97 20.97 0 50.00 20.97 20.97 0\n"
    assert found(tmp_path, ranks + row, run)["predicted_s"] == 50e-6


def test_nccl_tests_round_each_ranks_piece_down_to_16_bytes(tmp_path):
    run = like_the_stored_sizes(tmp_path, "all_gather", 2**20, [list(range(6))])
    row = "1048512 43688 float none -1 50.00 20.97 17.47 0 50.00 20.97 17.47 0\n"
    assert found(tmp_path, row, run)["predicted_s"] == 50e-6
