"""Predicted critical paths against closed forms, and what `explain` says of them."""

import json

import pytest

import stepwire
from tests.support.command import STORED_RUNS, stepwire_cli, summary_of
from tests.support.path_cases import CASES, total_s, worst_error
from tests.support.real_gpus import job, servers


def path_of(scenario, overrides=None):
    return stepwire.predict(stepwire.load(scenario, overrides)).summary["critical_path"]


def saved_s(name):
    return {each["limit"]: each["saved_s"] for each in stepwire.explain(CASES[name][0])["lifted"]}


@pytest.mark.parametrize("name", CASES)
def test_each_part_has_its_closed_form(name):
    scenario, right_s = CASES[name]
    summary = stepwire.predict(scenario).summary
    assert worst_error(summary["critical_path"], right_s) < 0.001
    assert total_s(summary["critical_path"]) == pytest.approx(summary["best"]["iteration_time_s"], rel=1e-9)


def test_the_path_names_its_collectives_and_its_long_link():
    first_leg = {"name": "first leg", "time_s": pytest.approx(0.002, rel=0.01)}
    assert path_of(CASES["chain"][0])["collectives"][1] == first_leg
    assert path_of(CASES["long link"][0])["links"][0]["link"] == ["site0", "site1"]


def test_a_wait_for_nccls_window_belongs_to_the_long_link():
    path = path_of("llama-sites")
    assert sorted(path["links"][0]["link"]) == ["site0", "site1"] and path["queueing_s"] > 0.1


def test_a_bubble_is_traced_to_the_switching_that_made_it():
    """Under NCCL it is often the receiver's word of readiness that waits for the circuit, and not the message."""
    slow, instant = (path_of("llama-circuits", {"fabric.ocs.switch_time": time}) for time in ("25 ms", "0 s"))
    assert slow["switching_s"] >= 0.7 * (total_s(slow) - total_s(instant)) > 0.05
    assert slow["bubble"]["switching_s"] > 0
    assert slow["software_s"] == pytest.approx(instant["software_s"], abs=0.005)


def test_sends_that_cross_and_end_together_are_traced_to_the_long_link():
    path = path_of("pipeline-sites", {"workload.schedule": "zbv", "fabric.long_haul.distance": "10000 km"})
    assert path["delay_s"] > 0.4 * total_s(path) and path["software_s"] < 0.01 * total_s(path)


def test_what_a_fold_leaves_out_keeps_its_cause():
    scenario = job(servers(4), parallel={"tp": 8, "dp": 2, "pp": 2}, micro_batches=2, buckets=2)
    whole, folded = (path_of(scenario, {"fold": fold}) for fold in (False, True))
    network_s = [path["sending_s"] + path["queueing_s"] for path in (whole, folded)]
    assert network_s[1] == pytest.approx(network_s[0], abs=0.02 * total_s(whole))
    assert folded["software_s"] == pytest.approx(whole["software_s"], abs=0.02 * total_s(whole))


def test_each_lifted_limit_saves_what_it_cost():
    assert saved_s("chain")["the nic links' rate"] == pytest.approx(0.006, rel=0.002)
    assert saved_s("circuits")["the circuits' switch time"] == pytest.approx(0.020, rel=0.002)
    assert saved_s("circuits")["the circuit links' rate"] == pytest.approx(0.006, rel=0.002)
    assert saved_s("straggler")["the straggler, rank 2"] == pytest.approx(0.010, rel=0.002)
    far = saved_s("long link")
    assert far["the distance between sites"] == pytest.approx(0.0049, rel=0.002)
    assert far["the long-haul links' rate"] == pytest.approx(0, abs=1e-6)  # the NICs are as slow


def test_lifting_nccls_buffers_gives_the_time_of_tuned_nccl():
    lifted = {each["limit"]: each["iteration_time_s"] for each in stepwire.explain("nccl-at-distance")["lifted"]}
    tuned = stepwire.predict(stepwire.load("nccl-at-distance", {"nccl": "tuned"})).summary["best"]
    assert lifted["NCCL's buffers"] == pytest.approx(tuned["iteration_time_s"], rel=0.02)


def test_a_run_from_an_earlier_release_is_explained_from_its_records():
    folder = STORED_RUNS / "format-1-circuits"
    explanation = stepwire.explain(folder)
    summary = summary_of(folder)
    assert explanation["source"] == "measured"
    assert total_s(explanation["critical_path"]) == pytest.approx(summary["iteration_time_s"]["mean"])
    assert explanation["critical_path"]["switching_s"] == pytest.approx(summary["switching_stall_s"], rel=0.05)
    with pytest.raises(stepwire.InputError, match="a run's settings cannot change"):
        stepwire.explain(folder, {"seed": 1})


def test_the_command_says_why_one_is_slower(tmp_path):
    for name in ("chain", "circuits"):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(CASES[name][0]))
    said = stepwire_cli("explain", "chain.yaml", "circuits.yaml", cwd=tmp_path).stdout
    assert said.startswith(
        "circuits.yaml is 20 ms (95%) slower than chain.yaml: its critical path has 20 ms more of waiting for circuits."
    )
    assert "Were it not for the circuits' switch time, the prediction would fall from 41 ms to 21 ms." in said


def test_a_report_needs_a_model_that_follows_messages(tmp_path):
    with pytest.raises(stepwire.InputError, match="a report needs the flow model or the packet model"):
        stepwire.predict("incast", model="alpha-beta").write_report(tmp_path / "page.html")
