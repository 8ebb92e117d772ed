"""Each kind of evidence can turn the verdict, and agreement with a model cannot."""

from dataclasses import replace

import pytest

import stepwire
from stepwire.monitoring.run_folder.files import append, create_run_folder
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Flow, Iteration, Machine, Probe
from stepwire.testbed.run.preparation import prepare
from stepwire.testbed.run.scaling.aspects.circuits import Circuits
from stepwire.testbed.run.scaling.scale import choose_scale
from stepwire.testbed.run.verdict import judge
from tests.support.closed_forms import GIB, collective

QUIET = Machine(
    link_late_s=1e-6,
    reaction_s=1e-6,
    worst_delay_s=1e-5,
    wake_s=0,
    compute_late_s=0,
    timer_late_s=1e-7,
    stalled_s=0,
    busiest_core=0.2,
    cpu_pressure=None,
)


@pytest.fixture
def verdict(tmp_path):
    """For one iteration of six dependent steps, of 32 ms unless said."""

    def judged(
        overrides=None,
        time_s=0.032,
        drops=0,
        retransmits=0,
        late_s=1e-6,
        probe_s=0,
        iterations=1,
        dark=0,
        closed=0,
        **machine,
    ):
        scenario = stepwire.load(collective("all_reduce", 4, GIB, iterations=iterations).scenario, overrides)
        scale, folder = choose_scale(scenario, "live"), create_run_folder(tmp_path / "run", "")
        if dark:
            scale.aspects.append(Circuits(stepwire.load("circuits")))
        prepare(folder, scenario, stepwire.predict(scenario), scale, "live")
        append(
            folder,
            Probe(0, 1, [], 4e-6, 4e-6 + probe_s, 0),
            *(Flow(0, flow_id, 0, time_s / 6, late_s) for flow_id in Run(folder).planned),
            Iteration(
                0,
                0,
                time_s,
                [0] * 8,
                [drops] + [0] * 7,
                retransmits,
                replace(QUIET, **machine),
                dark,
                closed_windows=closed,
            ),
        )
        return judge(Run(folder), scale, 1.0)

    return judged


@pytest.mark.parametrize(
    "evidence",
    [
        {},
        {"time_s": 0.5},  # 15 times the models' answer
        {"drops": 3, "retransmits": 3, "closed": 1, "overrides": {"fabric.nic.loss": "1%"}},
        {"busiest_core": 1.0, "stalled_s": 0.01},  # the delay line measures what that cost, and it was nothing
        # On netem, each of the six steps can lose one stall, and netem makes up the others.
        {"link_late_s": None, "stalled_s": 2e-3, "longest_stalls_s": [20e-6] * 100},
    ],
)
def test_good_evidence_is_valid(verdict, evidence):
    assert (judged := verdict(**evidence)).verdict == "valid"
    assert judged.reasons == []


@pytest.mark.parametrize(
    ("evidence", "reason"),
    [
        ({"link_late_s": 330e-6}, "6.2% of an iteration"),
        ({"reaction_s": 330e-6}, "6.2% of an iteration"),
        ({"wake_s": 330e-6}, "6.3% of an iteration"),
        ({"probe_s": 660e-6}, "6.2% of an iteration"),
        ({"worst_delay_s": 1.6e-3}, "5.0% of an iteration"),
        ({"late_s": 533e-6}, "10.0% of the median FCT"),
        ({"compute_late_s": 1.6e-3}, "missed its deadlines by 5.0%"),
        ({"drops": 3}, "gpu0 -> rail0 dropped 3 frames"),
        ({"dark": 4}, "4 frames were sent into ports that had no circuit"),
        ({"retransmits": 2}, "sent 2 segments again"),
        ({"closed": 2}, "closed the window of 2 connections"),
        ({"link_late_s": None, "stalled_s": 1.6e-3}, "5.0% of an iteration"),
        ({"link_late_s": None, "stalled_s": 3e-3, "longest_stalls_s": [160e-6] * 10 + [20e-6] * 70}, "5.0% of an"),
        ({"link_late_s": None, "busiest_core": 0.99}, "99% busy"),
        ({"overrides": {"scale.bytes": 20000}}, "lower scale.bytes"),
    ],
)
def test_bad_evidence_is_inconclusive_with_its_reason(verdict, evidence, reason):
    assert (judged := verdict(**evidence)).verdict == "inconclusive"
    assert reason in " ".join(judged.reasons)


def test_a_missing_iteration_is_a_failure(verdict):
    assert verdict(iterations=2).verdict == "failed"


@pytest.mark.parametrize(
    ("release", "warmup", "warned"), [("6.1.0-59", 0, True), ("6.1.0-59", 1, False), ("6.12.3", 0, False)]
)
def test_no_warm_up_on_an_older_kernel_is_a_warning(verdict, monkeypatch, release, warmup, warned):
    monkeypatch.setattr("platform.release", lambda: release)
    assert any("Set warmup to 1" in note for note in verdict({"warmup": warmup}).notes) == warned
