"""Other tools' inputs. Expected times are worked out by hand, or are those tools' own output."""

import gzip
import tarfile
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import stepwire
from benchmarks.other_simulators import BOUNDS_NS
from stepwire.testbed.predict.solvers.solvers import solvers_for
from stepwire.testbed.tools.simulators.formats import chakra, scenario_output
from stepwire.testbed.tools.simulators.formats.chakra import TraceNode, encode_trace, read_trace
from tests.support.closed_forms import MIB, star
from tests.support.command import stepwire_cli
from tests.support.harness import saved
from tests.testbed.simulators.exchange import (
    FLOWS,
    LAYERS,
    NETWORK,
    SAVED,
    TOPOLOGY,
    command,
    damaged,
    files,
    imported,
    predicted_s,
    system,
)

GIB = 2**30
PAIR = "topology: [ FullyConnected ]\nnpus_count: [ 2 ]\nbandwidth: [ 1 ]\nlatency: [ 0 ]\n"


def astra(folder, network, system, workload, *more):
    return imported(folder, "astra-sim", "--network", network, "--system", system, "--workload", workload, *more)


def traced(folder, *traces, network=PAIR, rules=None, **more):
    for rank, nodes in enumerate(traces):
        (folder / f"w.{rank}.et").write_bytes(nodes if isinstance(nodes, bytes) else encode_trace(nodes))
    inputs = files(folder, network=network, system=rules or system(1), **more)
    return imported(folder, "astra-sim", *inputs, "--workload", folder / "w")


def compute(number, us, *after):
    return TraceNode(number, f"compute {number}", chakra.COMPUTE, list(after), us)


def reduce(number, size, *after, **more):
    return TraceNode(number, "reduce", chakra.COLLECTIVE, list(after), 0, {"comm_type": 0, "comm_size": size, **more})


@pytest.mark.parametrize("name", BOUNDS_NS)
def test_astra_sims_cases_predict_their_physical_bounds(samples, tmp_path, name):
    case = samples / "astra-cases" / name
    scenario = astra(tmp_path, case / "network.yml", case / "system.json", case / "workload")
    assert predicted_s(scenario) * 1e9 == pytest.approx(BOUNDS_NS[name], rel=1e-4)


@pytest.mark.parametrize(
    ("network", "workload", "astra_ns"),
    [
        ("astra-stdout/rt_template/network_cfg.yml", "all_reduce_8npus_1MB/all_reduce", 117_780),
        ("astra-network-yaml/Ring_16npus.yml", "all_gather_16npus_1MB/all_gather", 323_560),
    ],
)
def test_chunks_endpoint_delay_and_reduction_give_astra_sims_reference_results(
    samples, tmp_path, network, workload, astra_ns
):
    rules = samples / "astra-stdout/rt_template/system_cfg.json"
    scenario = astra(tmp_path, samples / network, rules, samples / "chakra-et" / workload)
    assert predicted_s(scenario) * 1e9 == pytest.approx(astra_ns, rel=1e-3)  # it cuts each step to whole ns
    assert stepwire.predict(scenario).summary["compute_time_s"] == 0


def test_the_baseline_schedule_gives_astra_sims_result(samples, tmp_path):
    case = samples / "astra-cases/allreduce-4x4-chunks4"
    (tmp_path / "s.json").write_text((case / "system.json").read_text().replace("localBWAware", "baseline"))
    scenario = astra(tmp_path, case / "network.yml", tmp_path / "s.json", case / "workload")
    assert predicted_s(scenario) * 1e9 == pytest.approx(61_905_365, rel=1e-4)


def test_sends_and_receives_of_a_custom_ring_replay(samples, tmp_path):
    ring = samples / "astra-stdout/rt_template"
    prefix = samples / "chakra-et/custom_ring_8npus/custom_allreduce"
    scenario = astra(tmp_path, ring / "network_cfg.yml", ring / "system_cfg.json", prefix)
    assert predicted_s(scenario) == pytest.approx(14 * (500e-9 + MIB / 8 / 50 / GIB) + 7 * 7e-6)


REFUSED = {
    "dgx_v100_8gpu.yml": 'yml:\\d+: bandwidth is "tbd"',
    "custom_collective.json": "json:4: .*import that prefix itself",
    "no_memory_expansion.json": "is this its system file",
    "sample_16nodes_2D.json": "is this its system file",
    "busbw.yaml": "yaml:1: this is not a workload",
    "DLRM_EndToEnd.2020.csv": "csv:1: this is not a workload",
    "feeder_tests_trace.tar.gz": "this is a tar archive; unpack it",
}


def each_sample(samples, folder, attempt):
    """What each file makes, unless it is refused for its known reason."""
    made = {}
    for path in sorted(path for path in (samples / folder).iterdir() if path.name != "SOURCES.md"):
        if path.name in REFUSED:
            with pytest.raises(stepwire.InputError, match=REFUSED[path.name]):
                attempt(path)
        else:
            made[path.name] = attempt(path)
    return made


def test_every_sample_network_is_read_or_refused(samples, tmp_path):
    inputs = files(
        tmp_path,
        workload="MICRO\n1\nx -1 0 NONE 0 0 NONE 0 0 ALLREDUCE 64 0\n",
        system=system(1, all_reduce_implementation=["oneRing"]),
    )
    made = each_sample(
        samples, "astra-network-yaml", lambda path: imported(tmp_path, "astra-sim", "--network", path, *inputs)
    )
    assert [each.ranks for each in made.values()] == [16, 8, 16, 16, 64, 16, 16]
    for name, src, dst, astra_ns in (
        ("Ring.yml", 1, 4, 21_031),
        ("FullyConnected.yml", 1, 4, 20_031),
        ("Switch.yml", 1, 4, 20_531),
        ("Ring_FullyConnected_Switch.yml", 37, 41, 10_265),
        ("Ring_FullyConnected_Switch.yml", 26, 42, 23_531),
    ):
        assert int(solvers_for(made[name]).paths[src, dst].ideal_fct_s(MIB) * 1e9) == astra_ns


def test_every_sample_system_trace_and_text_workload_is_read_or_refused(samples, tmp_path):
    networks, micro = samples / "astra-network-yaml", samples / "astra1-workload/microAllReduce.txt"

    def with_system(path):
        return astra(tmp_path, networks / ("hgx_h100_16gpu.yml" if "16gpu" in path.name else "Ring.yml"), path, micro)

    def with_traces(path):
        ranks = len(list(path.glob("*.et"))) or 2
        inputs = files(
            tmp_path, network=PAIR.replace("2", str(ranks)), system=system(1, all_to_all_implementation=["direct"])
        )
        return imported(tmp_path, "astra-sim", *inputs, "--workload", next(path.glob("*.0.et"), path))

    def with_layers(path):
        return astra(tmp_path, networks / "hgx_h100_16gpu.yml", samples / "astra-system-json/hgx_h100_16gpu.json", path)

    assert len(each_sample(samples, "astra-system-json", with_system)) == 3
    traces = each_sample(samples, "chakra-et", with_traces)
    assert predicted_s(traces["reduce_scatter_4npus_1MB"]) == pytest.approx(0.75 * MIB / GIB)
    assert predicted_s(traces["all_to_all_4npus_1MB"]) == pytest.approx(0.25 * MIB / GIB)
    layers = each_sample(samples, "astra1-workload", with_layers)
    rows = [
        line.split() for line in (samples / "astra1-workload/Resnet50_DataParallel.txt").read_text().splitlines()[2:]
    ]
    computed_ns = sum(int(row[column]) for row in rows for column in (2, 5, 8)) - int(rows[0][5])
    assert layers["Resnet50_DataParallel.txt"].plan.compute_time_s() * 1e9 == pytest.approx(computed_ns)
    assert {len(task.groups.members[0]) for task in layers["Transformer_HybridParallel.txt"].plan.collectives} == {2, 4}


def test_a_real_pytorch_trace_is_read(samples, tmp_path):
    with tarfile.open(samples / "chakra-et/feeder_tests_trace.tar.gz") as archive:
        (tmp_path / "w.0.et").write_bytes(archive.extractfile("tests/data/chakra.0.et").read())
    nodes = read_trace(tmp_path / "w.0.et")
    assert [sum(node.kind == kind for node in nodes) for kind in (4, 7)] == [3643, 21]
    with pytest.raises(stepwire.InputError, match="traces for 1 ranks from 0 on, and the network has 2"):
        traced(tmp_path)


def test_every_sample_topology_is_read(samples, tmp_path):
    made = each_sample(samples, "ns3-topology", lambda path: imported(tmp_path, "ns3", "--topology", path))
    shapes = [(each.ranks, len(each.fabric.links)) for each in made.values()]
    assert shapes == [(128, 192), (8, 8), (8, 8), (65, 65), (8, 28), (16, 544)]
    assert made["hpcc_topology.txt"].fabric.links[0].properties.rate_bps == pytest.approx(100e9 * 1000 / 1048)
    logical = "--logical", samples / "astra-system-json/sample_16nodes_2D.json"
    inputs = "astra-system-json/hgx_h100_16gpu.json", "chakra-et/all_gather_16npus_1MB/all_gather"
    network = samples / "ns3-topology/astra_128_nodes_16_switch_topology.txt"
    assert astra(tmp_path, network, *(samples / each for each in inputs), *logical).ranks == 16


@pytest.mark.slow
def test_every_sample_of_simais_is_read_or_refused(samples, tmp_path):
    spectrum = samples / "ns3-topology/simai_Spectrum-X_16g_8gps_400Gbps_A100"

    def attempt(path):
        ranks = {"workload_analytical.txt": 9216}.get(path.name, 128 * (path.suffix == ".csv"))
        fabric = saved(tmp_path, star(ranks, {"kind": "steps", "steps": [{"compute": "1 s"}]}))
        return imported(
            tmp_path, "simai", "--workload", path, *(("--fabric", fabric) if ranks else ("--topology", spectrum))
        )

    gpt, llama, sizes, micro, large = each_sample(samples, "simai-workload", attempt).values()
    assert len(gpt.fabric.names) == 16 + 2 + 8  # no spine is on a shortest path
    assert {task.groups.members[0] for task in gpt.plan.collectives} == {tuple(range(8)), (0, 8)}
    assert [task.size_bytes for task in llama.plan.collectives if task.groups.largest == 64] == [
        4,
        10366697472,
        5183348736,
    ]
    assert [task.size_bytes for task in sizes.plan.collectives] == [4096 << n for n in range(19)]
    ring_s = 14 * (2 * 50e-9 + 8 * 80 * MIB / 8 / (2400e9 * 9000 / 9048))
    assert predicted_s(micro) == pytest.approx(1112.004e-6 + ring_s, rel=1e-3)
    assert {task.groups.largest for task in large.plan.collectives} == {2, 16, 384, 24}


def test_a_trace_is_replayed_as_a_dependency_graph(tmp_path):
    """Rank 1 computes longer, both reduce for 1 s beside more compute, and a last node waits for both."""
    traces = (
        [compute(0, us), reduce(1, GIB, 0), compute(2, 500_000, 0), compute(3, 1000, 1, 2)] for us in (1000, 3000)
    )
    assert predicted_s(traced(tmp_path, *traces)) == pytest.approx(0.003 + 1 + 0.001)


def test_each_dimension_of_a_network_has_its_own_shape_rate_and_latency(tmp_path):
    layer = f"MICRO\n1\nx -1 0 NONE 0 0 NONE 0 0 ALLREDUCE {GIB} 0\n"
    scenario = imported(tmp_path, "astra-sim", *files(tmp_path, network=NETWORK, system=system(2), workload=layer))
    # Half the buffer crosses the ring twice, and a quarter the switch twice. A switch has two links in series.
    assert predicted_s(scenario) == pytest.approx(2 * (0.5 / 100 + 500e-9) + 2 * (0.25 / 12.5 + 2e-6))


def test_endpoint_delay_and_reduction_follow_each_phase(tmp_path):
    rules = system(1, endpoint_delay=10**6, local_mem_bw=3)
    # Two steps and the start pay 1 ms each. Reducing reads two halves of the buffer and writes one, at 3 GB/s.
    right_s = 1 + 3 * 0.001 + 3 * (GIB / 2) / 3e9
    assert predicted_s(traced(tmp_path, *[[reduce(0, GIB)]] * 2, rules=rules)) == pytest.approx(right_s)


def test_a_send_meets_its_receive(tmp_path):
    ends = {"comm_size": GIB, "comm_src": 0, "comm_dst": 1, "comm_tag": 7}
    sender = [compute(0, 2000), TraceNode(1, "send", chakra.SEND, [0], 0, ends)]
    receiver = [TraceNode(0, "receive", chakra.RECEIVE, [], 0, ends), compute(1, 3000, 0)]
    assert predicted_s(traced(tmp_path, sender, receiver)) == pytest.approx(0.002 + 1 + 0.003)


def test_simais_workload_runs_on_its_topology(tmp_path):
    topology = "3 2 1 0 2 H100\n2\n0 2 800Gbps 0ms 0\n1 2 800Gbps 0ms 0\n"
    workload = (
        "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 1 pp: 1 vpp: 1 ga: 1 all_gpus: 2 "
        "checkpoints: 0 checkpoint_initiates: 0\n1\nlayer -1 5000000 ALLREDUCE 900000000 0 NONE 0 0 NONE 0 0\n"
    )
    scenario = imported(tmp_path, "simai", *files(tmp_path, topology=topology, workload=workload))
    assert predicted_s(scenario) == pytest.approx(0.005 + 0.009 * 9048 / 9000)  # 48 bytes of header to 9,000


def test_groups_and_gzip_are_read(tmp_path):
    traces = [gzip.compress(encode_trace([reduce(0, GIB, pg_name=str(1 + rank % 2))])) for rank in range(4)]
    scenario = traced(tmp_path, *traces, network=PAIR.replace("2", "4"), groups='{"1": [0, 2], "2": [1, 3]}')
    assert [task.groups.members for task in scenario.plan.tasks] == [((0, 2), (1, 3))]
    with pytest.raises(stepwire.InputError, match=r"w.0.et: node 0 .*give the group file"):
        traced(tmp_path, *traces, network=PAIR.replace("2", "4"))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([reduce(0, 64)], "w.1.et: node 0 .*64 bytes meets all_reduce of 128 bytes"),
        ([compute(0, 5)], "w.0.et: node 0 .*only 1 of its 2 ranks"),
        ([reduce(0, 128, 7)], "w.1.et: node 0: it depends on node 7, which is absent"),
        ([reduce(0, 128, 1), compute(1, 5, 0)], "depends on itself"),
        ([TraceNode(0, "send", chakra.SEND, attributes={"comm_size": 8})], "it has no comm_dst"),
        (encode_trace([reduce(0, 128)])[:-3], "w.1.et: byte 8: a message is cut short"),
    ],
)
def test_traces_that_do_not_belong_together_are_refused(tmp_path, second, message):
    with pytest.raises(stepwire.InputError, match=message):
        traced(tmp_path, [reduce(0, 128)], second)


@pytest.mark.parametrize(
    ("strategy", "kinds", "right_s"),
    [  # Three layers, each with 1 s of compute in each part. A collective takes 2 s.
        ("DATA", "NONE NONE ALLREDUCE", 3 + 1 + 3 * 2),
        ("MODEL", "ALLREDUCE ALLREDUCE NONE", 3 * 3 + 2 * 3 + 2),
        ("MICRO", "NONE NONE ALLREDUCE", 3 * 2),
        ("DISTRIBUTED_INFERENCE", "ALLGATHER NONE NONE", 3 * 3),
        ("HYBRID_TRANSFORMER model_parallel_NPU_group: 2", "ALLREDUCE ALLREDUCE NONE", 3 * 3 + 3 * 4),
        (
            "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 checkpoints: 1 0 checkpoint_initiates: 1 2",
            "ALLREDUCE NONE NONE",
            3 * 3 + 2 * 3 + 3 * 2,
        ),
    ],
)
def test_text_workloads_follow_their_training_loops(tmp_path, strategy, kinds, right_s):
    layer = "layer -1 " + " ".join(f"1000000000 {kind} {2 * GIB}" for kind in kinds.split()) + " 0\n"
    inputs = files(tmp_path, network=PAIR, system=system(1), workload=f"{strategy}\n3\n{layer * 3}")
    assert predicted_s(imported(tmp_path, "astra-sim", *inputs)) == pytest.approx(right_s)


def test_lifo_lets_the_newest_collective_go_first(tmp_path):
    layers = "DATA\n3\n" + f"layer -1 0 NONE 0 0 NONE 0 1000 ALLREDUCE {GIB} 0\n" * 3
    for policy, order in (("FIFO", "210"), ("LIFO", "201")):
        inputs = files(tmp_path, network=PAIR, system=system(1, scheduling_policy=policy), workload=layers)
        assert "".join(task.name[0] for task in imported(tmp_path, "astra-sim", *inputs).plan.collectives) == order


def test_flows_start_on_time_and_unused_hosts_go(tmp_path):
    scenario = imported(tmp_path, "ns3", *files(tmp_path, topology=TOPOLOGY, flows=FLOWS))
    assert scenario.fabric.names == ("node1", "node2", "node3", "node0")
    byte_s = 8 * 1.048 / 100e9
    expected = [0, 4e6 * byte_s + 2e-6, 1e-3, 1e6 * byte_s + 2e-6, 0, 4e6 * byte_s + 2e-6]
    assert [each for flow in stepwire.predict(scenario).flows for each in (flow.start_s, flow.fct_s)] == pytest.approx(
        expected
    )
    assert predicted_s(scenario, "alpha-beta") == pytest.approx(1e-3 + expected[3])
    assert "# Ignored: 2 nodes and 1 links" in (tmp_path / "imported.yaml").read_text()


def test_an_nvswitch_wins_a_tie_with_a_shared_leaf(tmp_path):
    links = "".join(f"{gpu} 4 2400Gbps 25ns 0\n" * (gpu < 3) + f"{gpu} 5 100Gbps 500ns 0\n" for gpu in range(4))
    fabric = imported(tmp_path, "ns3", *files(tmp_path, topology=f"6 3 1 1 7 A100\n4 5\n{links}")).fabric
    assert {fabric.ends(fabric.route(a, b)[0])[1] for a in range(3) for b in range(3) if a != b} == {4}


@pytest.mark.parametrize("how", SAVED)
def test_files_as_people_save_them_import_alike(tmp_path, how):
    def scenarios(save):
        ns3 = imported(tmp_path, "ns3", *files(tmp_path, topology=save(TOPOLOGY), flows=save(FLOWS))).to_yaml()
        network = NETWORK if how in ("title", "log prefixes", "spreadsheet") else save(NETWORK)
        inputs = files(tmp_path, network=network, system=system(2), workload=save(LAYERS))
        return ns3, imported(tmp_path, "astra-sim", *inputs).to_yaml().lower()

    assert scenarios(SAVED[how]) == scenarios(str.encode)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"topology": TOPOLOGY.rpartition("0 5")[0]}, "topology:5: the file ends after 3 of its 4 links"),
        ({"topology": TOPOLOGY[:-10]}, "topology:6: 3 values stand where"),
        ({"topology": TOPOLOGY.replace("25Gbps", "25")}, "topology:6: .*no unit"),
        ({"flows": FLOWS.replace("3 1 3", "0 1 3")}, "flows:3: 0 and 1 are not two hosts"),
        ({"flows": FLOWS.replace("3 1 3", "4 1 3")}, "host 4 has no path"),
        ({"workload": LAYERS.replace("\n2\n", "\n839\n")}, "workload:4: the file ends after 2 of its 839 layers"),
        ({"workload": LAYERS.replace("ALLREDUCE", "ALLREDUSE")}, 'workload:3: "ALLREDUSE" is not a collective'),
        ({"system": system(3)}, "system:5: all-reduce-implementation: it lists 3 algorithms, and the network has 2"),
        ({"system": system(2)[:-9]}, r"system:\d+: not valid JSON"),
        ({"network": NETWORK.replace("12.5", "12,5")}, "network:3: bandwidth has 3 entries"),
    ],
)
def test_a_truncated_or_mismatched_file_is_refused_with_its_line(tmp_path, changed, message):
    with pytest.raises(stepwire.InputError, match=message):
        attempt_with(tmp_path, changed)
    assert not (tmp_path / "imported.yaml").exists()


def attempt_with(folder, changed):
    if changed.keys() <= {"topology", "flows"}:
        return imported(folder, "ns3", *files(folder, **{"topology": TOPOLOGY, "flows": FLOWS} | changed))
    inputs = {"network": NETWORK, "system": system(2), "workload": LAYERS} | changed
    return imported(folder, "astra-sim", *files(folder, **inputs))


TRACE = encode_trace([compute(0, 5), reduce(1, 4096, 0, involved_dim=[True], pg_name="0")])
INPUTS = {"topology": TOPOLOGY, "flows": FLOWS, "network": NETWORK, "system": system(2), "workload": LAYERS}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*INPUTS, "trace"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, name, data):
    with suppress(stepwire.InputError):
        if name == "trace":
            assert traced(tmp_path, TRACE, data.draw(damaged(TRACE))).ranks == 2
        else:
            assert attempt_with(tmp_path, {name: data.draw(damaged(INPUTS[name].encode()))}).plan.tasks


def test_the_command_lists_what_it_assumed_and_never_replaces_an_edited_scenario(tmp_path):
    arguments = "import", "ns3", *files(tmp_path, topology=TOPOLOGY, flows=FLOWS), "-o", tmp_path / "lab.yaml"
    assert "Converted: the topology has line rates" in command(*arguments)[1]
    (tmp_path / "lab.yaml").write_text("mine")
    done = stepwire_cli(*arguments)
    assert (done.returncode, (tmp_path / "lab.yaml").read_text()) == (2, "mine")


def test_a_workload_too_long_for_a_scenario_is_a_trace_beside_it(tmp_path, monkeypatch):
    traces = [[compute(0, us), reduce(1, GIB, 0), compute(2, 1000, 1)] for us in (1000, 3000)]
    spelt_out = traced(tmp_path, *traces)
    monkeypatch.setattr(scenario_output, "MAX_VALUES", 25)
    beside = traced(tmp_path, *traces)
    assert (spelt_out.settings.workload.kind, beside.settings.workload.kind) == ("steps", "replay")
    assert "trace: imported.trace.json" in (tmp_path / "imported.yaml").read_text()
    assert predicted_s(beside) == predicted_s(spelt_out) == pytest.approx(0.003 + 1 + 0.001)
