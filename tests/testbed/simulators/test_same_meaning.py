"""Imports and exports mean the same in the other tool, or are refused. Times are worked out by hand."""

import json

import pytest

import stepwire
from stepwire.testbed.tools.simulators.formats import chakra
from stepwire.testbed.tools.simulators.formats.chakra import TraceNode, encode_trace
from tests.support.closed_forms import NIC, star
from tests.testbed.simulators.exchange import command, files, imported, predicted_s, system
from tests.testbed.simulators.test_export import exported
from tests.testbed.simulators.test_import import GIB, PAIR, compute, reduce, traced

SIMAI_BYTE_S = 8 * 9048 / 9000
TWO_FLOWS = "2\n1 0 3 100 5000000 0.2\n2 0 3 100 5000000 0.2\n"


def notes_in(folder):
    lines = (line[1:].strip() for line in (folder / "imported.yaml").read_text().splitlines() if line.startswith("#"))
    return " ".join(lines)


def all_reduce(gpus):
    header = f"model_parallel_NPU_group: {gpus} ep: 1 pp: 1 vpp: 1 ga: 1 all_gpus: {gpus} checkpoints: 0"
    layer = "block -1 0 ALLREDUCE 1000000000 0 NONE 0 0 NONE 0 0"
    return f"HYBRID_TRANSFORMER_FWD_IN_BCKWD {header} checkpoint_initiates: 0\n1\n{layer}\n"


def one_server(nvswitches):
    links = [f"{gpu} {4 + n} {3600 // nvswitches}Gbps 0ms 0" for n in range(nvswitches) for gpu in range(4)]
    numbers = " ".join(str(4 + n) for n in range(nvswitches))
    return "\n".join((f"{4 + nvswitches} 4 {nvswitches} 0 {len(links)} H100", numbers, *links))


def two_servers():
    """Four GPUs in each, on four rails under one spine."""
    links = [f"{gpu} {8 + gpu // 4} 3600Gbps 0ms 0\n{gpu} {10 + gpu % 4} 400Gbps 0ms 0\n" for gpu in range(8)]
    uplinks = [f"{rail} 14 800Gbps 0ms 0\n" for rail in range(10, 14)]
    return "15 4 2 5 20 H100\n8 9 10 11 12 13 14\n" + "".join(links + uplinks)


def one_switch(header="4 1 3", rate="40Gbps", delay="2us"):
    return f"{header}\n3\n" + "".join(f"{host} 3 {rate} {delay} 0\n" for host in range(3))


def test_simais_collectives_use_every_nic_of_a_server(tmp_path):
    scenario = imported(tmp_path, "simai", *files(tmp_path, workload=all_reduce(8), topology=two_servers()))
    assert predicted_s(scenario) == pytest.approx(2 * 7 / 8 * 1e9 / 4 * SIMAI_BYTE_S / 400e9, rel=0.01)
    rails = {"kind": "rail", "servers": 2, "gpus_per_server": 4, "nic": NIC, "scale_up": NIC | {"rate": "3600 Gb/s"}}
    fabric = files(
        tmp_path, fabric=json.dumps(star(8, {"kind": "steps", "steps": [{"compute": "1 s"}]}) | {"fabric": rails})
    )
    borrowed = imported(tmp_path, "simai", "--workload", tmp_path / "workload", *fabric)
    assert stepwire.predict(borrowed).summary["bound"]["iteration_time_s"] == pytest.approx(2 * 7 / 8 * 2e9 / 400e9)


@pytest.mark.parametrize("nvswitches", [1, 4])
def test_simais_flows_are_those_of_its_channels_at_all_the_nvswitches_rate(tmp_path, nvswitches):
    scenario = imported(tmp_path, "simai", *files(tmp_path, workload=all_reduce(4), topology=one_server(nvswitches)))
    assert [flow.bytes for flow in stepwire.predict(scenario).flows] == [62_500_000] * (4 * 6 * 4)
    assert predicted_s(scenario) == pytest.approx(2 * 3 / 4 * 1e9 * SIMAI_BYTE_S / 3600e9)
    assert ("NVSwitches are one switch" in notes_in(tmp_path)) == (nvswitches > 1)


@pytest.mark.parametrize(
    "topology",
    [one_switch(), one_switch(rate="40000000000.0"), one_switch(delay="0.000002"), one_switch(header="4 1 1 3")],
)
def test_topologies_as_ns3_and_powertcp_read_them(tmp_path, topology):
    scenario = imported(tmp_path, "ns3", *files(tmp_path, topology=topology, flows=TWO_FLOWS))
    sending_s = 10e6 * 8 * 1.048 / 40e9
    assert predicted_s(scenario) == pytest.approx(sending_s + 4e-6)
    assert predicted_s(scenario, "alpha-beta") == pytest.approx(sending_s)


def test_ns3s_configuration_leads_to_its_files_and_its_payload(tmp_path):
    files(tmp_path, topology=one_switch(), flows=TWO_FLOWS)
    config = "ENABLE_QCN 1\nPACKET_PAYLOAD_SIZE 4000\nTOPOLOGY_FILE mix/topology\nFLOW_FILE flows\n"
    (tmp_path / "config.txt").write_text(config)
    scenario = imported(tmp_path, "ns3", "--topology", tmp_path / "config.txt")
    assert predicted_s(scenario) == pytest.approx(10e6 * 8 * 4048 / 4000 / 40e9 + 4e-6)
    inputs = files(
        tmp_path, network=config, system=system(1), workload="MICRO\n1\nx -1 0 NONE 0 0 NONE 0 0 ALLREDUCE 3000000 0\n"
    )
    assert predicted_s(imported(tmp_path, "astra-sim", *inputs)) == pytest.approx(4 * (1e6 * 8 * 1.012 / 40e9 + 4e-6))
    (tmp_path / "topology").unlink()
    with pytest.raises(stepwire.InputError, match=r"config.txt:3: .*TOPOLOGY_FILE cannot be found"):
        imported(tmp_path, "ns3", "--topology", tmp_path / "config.txt")


def test_of_two_lines_for_one_link_the_last_counts(tmp_path):
    hosts = "".join(f"{host} {4 + host // 2} 100Gbps 0us 0\n" for host in range(4))
    topology = f"6 2 6\n4 5\n{hosts}4 5 100Gbps 0us 0\n5 4 25Gbps 0us 0\n"
    flows = "2\n0 2 3 100 100000000 0\n1 3 3 100 100000000 0\n"
    scenario = imported(tmp_path, "ns3", *files(tmp_path, topology=topology, flows=flows))
    assert predicted_s(scenario) == pytest.approx(200e6 * 8 * 1.048 / 25e9)
    assert "only over the last" in notes_in(tmp_path)


def test_astra_sim_1s_network_is_named_with_how_its_keys_map(tmp_path):
    network = json.dumps({"dimensions-count": 1, "topologies-per-dim": ["Ring"], "units-count": [2]})
    with pytest.raises(stepwire.InputError, match=r"ASTRA-sim 1's network; .*npus_count from units-count"):
        traced(tmp_path, [compute(0, 5)], [compute(0, 5)], network=network)


def test_control_dependencies_count(tmp_path):
    controlled = reduce(1, GIB)
    controlled.controlled_by = [0]
    assert b"\x22\x01\x00" in encode_trace([controlled])  # field 4, packed
    assert predicted_s(traced(tmp_path, *[[compute(0, 10_000), controlled]] * 2)) == pytest.approx(0.010 + 1)


@pytest.mark.parametrize(("roofline", "compute_s"), [(0, 0), (1, 0.010)])
def test_compute_that_has_only_operations_is_timed_or_named(tmp_path, roofline, compute_s):
    matmul = TraceNode(0, "matmul", chakra.COMPUTE, attributes={"num_ops": 9 * 10**12, "tensor_size": 1})
    rules = system(1, roofline_enabled=roofline, peak_perf=900)
    scenario = traced(tmp_path, *[[matmul, reduce(1, GIB, 0)]] * 2, network=PAIR, rules=rules)
    assert scenario.plan.compute_time_s() == pytest.approx(compute_s)
    assert ("2 compute nodes that have num_ops and no duration" in notes_in(tmp_path)) == (not roofline)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ("ring-all-reduce", r"across server and rail, .* only for server; use algorithm: hier"),
        ("llama-dp", "ASTRA-sim has no nccl"),
        ("nccl-all-reduce", "cannot hold switches that reduce"),
    ],
)
def test_an_example_that_astra_sim_would_time_differently_is_refused(tmp_path, example, message):
    with pytest.raises(stepwire.InputError, match=message):
        exported(tmp_path, "astra-sim", example)


def test_a_hierarchical_collective_is_exported_and_no_check_is_claimed(tmp_path):
    _, printed = command(
        "export", "astra-sim", "ring-all-reduce", "--set", "workload.algorithm=hierarchical", "-o", tmp_path
    )
    assert json.loads((tmp_path / "system.json").read_text())["preferred-dataset-splits"] == 64
    assert "Not checked: ASTRA-sim itself was not run" in printed and "Checked:" not in printed


def test_ns3_is_given_thresholds_for_its_rates_and_no_flow_beyond_32_bits(tmp_path):
    def flow(size):
        (tmp_path / "lab.yaml").write_text(
            json.dumps(star(2, {"kind": "flows", "flows": [{"src": 0, "dst": 1, "size": size}]}))
        )
        return command("export", "ns3", tmp_path / "lab.yaml", "-o", tmp_path)[1]

    assert all(f"{name}_MAP 1 419200000000 " in flow("4 GB") for name in ("KMIN", "KMAX", "PMAX"))
    with pytest.raises(stepwire.InputError, match="5,000,000,000 bytes, and ns-3 reads at most 4,294,967,295"):
        flow("5 GB")
