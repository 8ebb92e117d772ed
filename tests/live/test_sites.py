"""Sites, faults and studies on this machine's kernel: behaviour and physical bounds, never agreement."""

import json

import pytest

import stepwire
from stepwire.emulator.engines.live import Live
from tests.support.command import stepwire_cli, summary_of, table
from tests.support.fabrics import KM_S, sending, sites
from tests.support.harness import saved

pytestmark = pytest.mark.live

LINK = sites(100, transceiver="400ZR+")
QUICK = {"iterations": 2, "warmup": 0, "scale": {"time": 10}}


def test_a_protected_cut_delays_the_job_which_then_completes(tmp_path):
    events = [{"kind": "cut", "at": "5 ms", "detour": "400 km"}]
    background = [{"src": 1, "dst": 3, "rate": "10 Gb/s", "iteration": 1}]
    result = stepwire.run(sending(LINK, (0, 2, "1 GB"), events=events, background=background, **QUICK), out=tmp_path)
    hit, after = (float(row["fct_s"]) for row in table(tmp_path / "flows.csv"))
    assert hit > 0.055
    assert after > 0.02 + 400 * KM_S
    assert min(result.summary["drops"], result.summary["retransmits"]) > 0
    assert 0 < result.summary["background"][0]["delivered_bytes"] <= 10e9 / 8 * after * 1.1


def test_a_cut_with_no_other_path_fails_the_run_and_names_the_link(tmp_path):
    scenario = sending(LINK, (0, 2, "1 GB"), events=[{"kind": "cut", "at": "5 ms"}], timeout="200 ms", **QUICK)
    done = stepwire_cli("run", saved(tmp_path, scenario), "--out", tmp_path / "run")
    assert done.returncode == 1
    assert "(200 ms of the scenario's): the link site0 -> site1 is cut" in done.stderr
    assert summary_of(tmp_path / "run")["events"][0]["end_s"] is None


def test_a_congestion_control_that_the_kernel_lacks_is_a_missing_prerequisite(tmp_path):
    if Live().has_congestion_control("dctcp"):
        pytest.skip("this kernel has dctcp")
    done = stepwire_cli("run", saved(tmp_path, sending(sites(1, ecn="8 MB"), (0, 2, "1 GB"))), cwd=tmp_path)
    assert (done.returncode, "modprobe tcp_dctcp" in done.stderr) == (3, True)
    assert not (tmp_path / "runs").exists()


def test_a_study_shows_that_capacity_cures_a_shallow_buffer_and_is_not_run_twice(tmp_path):
    fabric = sites(100, transceiver="400ZR", buffer="15 MB")
    # Slow start always overshoots. After a warm-up, whether the buffer overflows depends on the window that it left.
    flows = (0, 2, "200 MB"), (1, 3, "200 MB")
    saved(tmp_path, sending(fabric, *flows, transport="reno", iterations=1, warmup=0))
    (tmp_path / "mine.yaml").write_text(
        "scenario: lab.yaml\nset: {scale.time: 40}\nvary: {fabric.long_haul.wavelengths: [1, 3]}\nscales: [200]"
    )
    first, again = (stepwire_cli("study", "mine.yaml", "--json", cwd=tmp_path) for _ in range(2))
    assert first.returncode in (0, 4), first.stderr
    narrow, wide = json.loads(first.stdout)["points"]
    assert narrow["drops"] > 0 == wide["drops"]
    assert narrow["iteration_time_s"] > 0.008
    assert again.stdout == first.stdout
    assert len(table(tmp_path / "runs/mine/study.csv")) == len(list((tmp_path / "runs/mine/points").iterdir())) == 2
