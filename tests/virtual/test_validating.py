"""From a simulator's inputs to the verdict on its output."""

import json

import pytest

from benchmarks.other_simulators import BOUNDS_NS
from tests.support.command import table
from tests.support.harness import SAMPLES
from tests.testbed.simulators.exchange import FLOWS, TOPOLOGY, command, files, imported, system
from tests.virtual.shared_boot import run_all, time_s, within_two_per_cent_above

pytestmark = pytest.mark.virtual
CASES = ("allreduce-ring4", "allreduce-4x2-100km", "alltoall-switch8")
MICRO = "simai-workload/microAllReduce.txt", "ns3-topology/simai_8g_no_nvswitch"
ALL_TO_ALL = {  # each of 4 ranks sends 1 GiB to each other rank, through one port of 100 GiB/s: 30 ms
    "network": "topology: [ Switch ]\nnpus_count: [ 4 ]\nbandwidth: [ 100 ]\nlatency: [ 0 ]\n",
    "system": system(1, all_to_all_implementation=["direct"]),
    "workload": f"MICRO\n1\nexchange -1 0 NONE 0 0 NONE 0 0 ALLTOALL {4 * 2**30} 0\n",
}


def sample_inputs():
    for name in CASES:
        case = SAMPLES / "astra-cases" / name
        given = "--network", case / "network.yml", "--system", case / "system.json", "--workload", case / "workload"
        yield name, ("astra-sim", *given)
    yield "simai", ("simai", "--workload", SAMPLES / MICRO[0], "--topology", SAMPLES / MICRO[1])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    root = tmp_path_factory.mktemp("validating")
    inputs = dict(sample_inputs()) if SAMPLES.is_dir() else {}
    inputs["flows"] = "ns3", *files(root, topology=TOPOLOGY, flows=FLOWS)
    inputs["all-to-all"] = "astra-sim", *files(root, **ALL_TO_ALL)
    for name, arguments in inputs.items():
        imported(root / "in" / name, *arguments)
    return run_all({name: root / "in" / name / "imported.yaml" for name in inputs}, root, {"iterations": 1})


def compared(result, against):
    code, printed = command("compare", result.folder, "--against", against, "--tolerance", "3%", "--json")
    return code, json.loads(printed)


@pytest.mark.parametrize(("ms", "code"), [(30, 0), (10, 5)])
def test_a_simulator_that_does_not_share_ports_is_caught(results, tmp_path, ms, code):
    assert time_s(results["all-to-all"]) == within_two_per_cent_above(0.030)
    cycles = f"{ms * 10**6} cycles"
    lines = (f"sys[{rank}] finished, {cycles}, exposed communication {cycles}.\n" for rank in range(4))
    (tmp_path / "stdout.txt").write_text("".join(lines))
    exit_code, findings = compared(results["all-to-all"], tmp_path / "stdout.txt")
    assert exit_code == code
    assert ["3 times too fast" in each["text"] for each in findings["impossible"]] == ([True] if code else [])


@pytest.mark.parametrize("name", CASES)
def test_astra_sim_is_right_unless_it_beats_a_port(results, samples, name):
    assert time_s(results[name]) == within_two_per_cent_above(BOUNDS_NS[name] / 1e9)
    code, findings = compared(results[name], samples / "astra-cases" / name / "stdout.txt")
    said = [each["text"] for each in findings["impossible"]]
    if name == "alltoall-switch8":
        assert code == 5 and "ASTRA-sim's figure for the iteration time is 7 times too fast" in said[0]
        assert "the port gpu0 -> dim1_switch0" in said[0]
    else:
        assert (code, said) == (0, [])


def test_older_outputs_of_astra_sims_and_a_prefixed_nccl_test_are_read(results, samples):
    for name in ("stdout.txt", "stdout.c459ab6.txt"):
        assert (
            compared(results["alltoall-switch8"], samples / "astra-stdout/rt_template" / name)[1]["predicted_s"]
            == 117_780e-9
        )
    _, findings = compared(results["simai"], samples / "nccl-tests/aws_allreduce_8gpu_mpirun_prefix.txt")
    rows = (
        line.split() for line in (samples / "nccl-tests/aws_allreduce_8gpu_mpirun_prefix.txt").read_text().splitlines()
    )
    times_us = [float(row[6]) for row in rows if row[1:2] in (["16777216"], ["67108864"])]
    assert [each["predicted_s"] * 1e6 for each in findings["collectives"]] == pytest.approx(times_us) and times_us


def test_simais_collectives_are_found_again(results, samples):
    _, findings = compared(results["simai"], samples / "simai-endtoend/micro_8g_EndToEnd.csv")
    assert [each["predicted_s"] * 1e6 for each in findings["collectives"]] == pytest.approx([176.842, 456.394])
    ring_s = 14 * (25e-9 + 8 * 2**23 / (2400e9 * 9000 / 9048))
    assert findings["collectives"][1]["measured_s"] == within_two_per_cent_above(ring_s)
    assert findings["parts"][0]["error"] == pytest.approx(0, abs=1e-3)


def test_a_flow_starts_on_time_and_its_wait_is_no_compute(results):
    first, _, late = table(results["flows"].folder / "flows.csv")
    assert float(late["start_s"]) - float(first["start_s"]) == pytest.approx(1e-3, rel=1e-3)
    assert float(late["fct_s"]) == within_two_per_cent_above(2e-6 + 1e6 * 8 * 1.048 / 100e9)
    assert results["flows"].summary["compute_time_s"] == 0
