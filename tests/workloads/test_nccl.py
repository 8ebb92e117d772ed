"""NCCL's algorithms and in-network reduction: their values, their bytes, the tuner's picks and their times."""

from collections import Counter, defaultdict
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepwire
from stepwire.workloads.actions.expansion import call_of, count_messages, sent_messages
from tests.support.real_gpus import NIC, best_s, call, servers
from tests.workloads.offline_execution import execute

GIB = 2**30
INSTANT = {"rate": "400 Gb/s", "delay": "0 s"}


def assert_right_values(scenario):
    """Each rank's input is a different power of two times the byte's number, so a sum shows who is in it."""
    plan = scenario.plan.scaled(max(scenario.plan.collectives[0].size_bytes // 500, 1), 1)
    (task,) = plan.collectives
    sizes = {group: call_of(task, group)[1] for group in task.groups.members}
    buffers = {node: [0] * sum(each.size for each in sizes.values()) for node in plan.reducers}
    buffers |= {r: [(at + 1) << r for at in range(each.size)] for group, each in sizes.items() for r in group}
    execute(plan, buffers)
    for group, each in sizes.items():
        owners = [rank for place, rank in enumerate(group) for _ in range(*each.piece(place))]
        factors = {"all_gather": [1 << rank for rank in owners], "broadcast": [1 << group[0]] * each.size}
        right = [(at + 1) * n for at, n in enumerate(factors.get(task.op, [sum(1 << r for r in group)] * each.size))]
        for place, rank in enumerate(group):
            span = slice(*each.piece(place)) if task.op == "reduce_scatter" else slice(None)
            assert buffers[rank][span] == right[span]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    count=st.integers(1, 5),
    each=st.integers(2, 4),
    op=st.sampled_from(["all_reduce"] * 4 + ["all_gather", "reduce_scatter", "broadcast"]),
    size=st.sampled_from(["1 kB", "100 kB", "3 MB", "1 GB"]),
    in_network=st.sampled_from(["none", "scale-up", "all"]),
    random=st.randoms(use_true_random=False),
)
def test_every_pick_gives_the_right_values_on_any_group(count, each, op, size, in_network, random):
    ranks = list(range(count * each))
    groups = random.choice([[ranks], [ranks[::2], ranks[1::2]], [random.sample(ranks, random.randint(2, len(ranks)))]])
    step = {"op": op, "size": size, "groups": groups if len(groups[-1]) > 1 else [ranks]}
    fabric = servers(count, each, in_network=in_network, spines=1, nics_per_server=random.choice((1, each)))
    with patch("stepwire.workloads.algorithms.nccl.library._MAX_CHUNKS", 3):
        assert_right_values(stepwire.load({"fabric": fabric, "workload": {"kind": "steps", "steps": [step]}}))


@pytest.mark.parametrize(
    ("fabric", "size", "picked"),
    [
        (servers(1), "1 KiB", "Ring with LL"),
        (servers(1), "1 GiB", "NVLS with Simple"),
        (servers(1, gpu="a100"), "8 MiB", "Ring with LL128"),
        (servers(1, gpu="a100"), "1 GiB", "Ring with Simple"),
        (servers(1, in_network="none"), "1 GiB", "Ring with Simple"),
        (servers(2), "1 GiB", "NVLSTree with Simple on 8 rails"),
        (servers(16), "1 KiB", "Tree with LL on 1 rail"),
        (servers(16, in_network="none"), "8 GiB", "Ring with Simple on 8 rails"),
        (servers(4, gpu="a100", nics_per_server=2, in_network="all"), "1 GiB", "SHARP with Simple on 8 rails"),
    ],
)
def test_the_tuner_picks_as_nccl_does_and_says_so(fabric, size, picked):
    summary = stepwire.predict(call(fabric, size=size), model="alpha-beta").summary
    assert summary["picked"] == {"all_reduce": picked}
    assert f'NCCL picked {picked} for "all_reduce".' in summary["notes"]


def bytes_by_link(scenario):
    fabric, carried = scenario.fabric, defaultdict(Counter)
    for _, src, message in sent_messages(scenario.plan):
        for hop in fabric.route(src, message.peer):
            carried[fabric.links[hop >> 1].tier][hop] += message.size_bytes
    return carried


def test_ring_channels_leave_by_every_nic_and_keep_to_their_rails():
    carried = bytes_by_link(stepwire.load(call(servers(4, 4, spines=1, pxn=False), "all_gather")))
    assert list(carried["nic"].values()) == [GIB * 15 / 16 / 4] * 32
    assert "uplink" not in carried


def test_ll_sends_a_flag_with_every_four_bytes():
    scenario = stepwire.load(call(servers(1), size="8 KiB"))
    assert sum(message.size_bytes for *_, message in sent_messages(scenario.plan)) == 2 * (2 * 7 * 8192)


@pytest.mark.parametrize(("pxn", "over_the_spine"), [(None, 0), (False, 2 * 8 * 3 * GIB / 8)])
def test_pxn_changes_rails_inside_the_server(pxn, over_the_spine):
    carried = bytes_by_link(stepwire.load(call(servers(2, 4, spines=1, pxn=pxn), "all_to_all")))
    assert sum(carried["uplink"].values()) == over_the_spine
    assert list(carried["nic"].values()) == [GIB / 2] * 16


# The plateaus that nccl-tests users report, as bus bandwidth in GB/s.
@pytest.mark.parametrize(
    ("fabric", "op", "factor", "measured"),
    [
        (servers(1, gpu="a100"), "all_reduce", 2 * 7 / 8, 235),
        (servers(1), "all_gather", 7 / 8, 360),
        (servers(1), "all_to_all", 7 / 8, 346),
        (servers(1), "all_reduce", 2 * 7 / 8, 480),
        (servers(10, 1), "all_reduce", 2 * 9 / 10, 48.8),
        (servers(10, 4), "all_gather", 39 / 40, 194),
    ],
)
def test_large_collectives_reach_the_published_plateaus(fabric, op, factor, measured):
    assert 8 * GIB * factor / best_s(call(fabric, op, "8 GiB")) / 1e9 == pytest.approx(measured, rel=0.05)


@pytest.mark.parametrize(("nics", "gb_s"), [(2, 25), (4, 50), (16, 200)])
def test_a_servers_nics_add_up_however_many_there_are(nics, gb_s):
    gpu = {"preset": "h100", "nic_efficiency": 1}
    fabric = servers(2, 4, gpu, nics_per_server=nics, nic=NIC | {"rate": "100 Gb/s"})
    assert best_s(call(fabric, "all_gather", "80 GB")) == pytest.approx(70 / gb_s, rel=0.02)


def test_a_slow_spine_adds_to_nccls_time_what_it_adds_to_the_messages():
    fabric = {"kind": "leaf-spine", "gpu": {"preset": "a100", "nic_efficiency": 1}, "leaves": 2, "gpus_per_leaf": 1}
    fabric |= {"spines": 1, "nic": NIC}
    full, quarter = (best_s(call(fabric | {"oversubscription": ratio}, "all_gather", "2 GB")) for ratio in (1, 4))
    assert quarter - full == pytest.approx(0.080 - 0.020, rel=1e-3)


def one_switch(ranks):
    return {"kind": "rail", "servers": ranks, "gpus_per_server": 1, "nic": INSTANT}


def test_a_switch_reduces_in_the_time_of_one_buffer_and_one_chunk():
    scenario = stepwire.load(call(one_switch(8), size="1 GB", algorithm="in-network"))
    for model in stepwire.predict(scenario).summary["predicted"].values():
        assert model["iteration_time_s"] == pytest.approx(0.0203125)
    assert count_messages(scenario.plan) == 2 * 8 * 64


def test_nvls_carries_each_buffer_and_an_eighth():
    carried = bytes_by_link(stepwire.load(call(servers(1), size="1 GB")))
    assert list(carried["scale-up"].values()) == pytest.approx([1.125e9] * 16)


def test_leaves_reduce_before_the_spine_does():
    fabric = {"kind": "leaf-spine", "leaves": 3, "gpus_per_leaf": 4, "spines": 1, "nic": NIC}
    scenario = stepwire.load(call(fabric, size="1 GB", algorithm="in-network", chunks=4))
    assert list(bytes_by_link(scenario)["uplink"].values()) == [1e9] * 6
    assert_right_values(scenario)


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (call(servers(2, 1) | {"kind": "ocs", "ocs": {"policy": "static"}}, algorithm="in-network"), "packet switch"),
        (call(servers(2, 2), algorithm="in-network"), "without passing through a GPU"),
        (call(one_switch(4), "all_gather", algorithm="in-network"), "cannot do all_gather"),
        (call(servers(1, gpu="a100", in_network="scale-up")), "in_network: the scale-up switch of an a100 cannot"),
        (call(servers(2, 2, in_network="all") | {"kind": "ocs", "ocs": {"policy": "static"}}), "cannot reduce"),
        (call(servers(2, pxn=False)), "pxn: without it"),
        (call(servers(1, gpu="h1000")), 'did you mean "h100"'),
        (call(servers(1, gpu={"nic_efficiency": 0.9})), "preset: missing"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_reason(scenario, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load(scenario)


def test_only_a_scenario_without_a_gpu_is_called_a_textbook_one():
    textbook, real = (stepwire.predict(call(each)).summary["notes"] for each in (one_switch(2), servers(2, 1)))
    assert any("textbook" in note for note in textbook)
    assert not any("textbook" in note for note in real)


def test_a_stored_scenario_keeps_its_profile_and_follows_a_change_of_gpu():
    scenario = stepwire.load(call(servers(1, gpu={"preset": "h100", "nvls_efficiency": 0.5})))
    assert best_s(scenario) == stepwire.predict(scenario).summary["best"]["iteration_time_s"]
    assert best_s(scenario, {"fabric.gpu": "a100"}) == best_s(call(servers(1, gpu="a100")))


def test_a_scale_up_rate_alone_is_a_line_rate():
    fabric = stepwire.load(
        call(servers(1, 2, {"preset": "h100", "scale_up_efficiency": 0.5}, scale_up={"rate": "1 Tb/s"}))
    ).fabric
    assert fabric.levels[0].rate_bps == 500e9


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter"])
@pytest.mark.parametrize("ranks", [2, 3, 7, 8, 11])
@pytest.mark.parametrize(("algo", "shape"), [("pat", lambda ranks: (ranks, 1)), ("nvls", lambda ranks: (1, ranks + 1))])
def test_pat_and_nvls_give_the_right_values(op, ranks, algo, shape):
    scenario = stepwire.load(call(servers(*shape(ranks)), op, "1 MB") | {"nccl": {"algo": algo}})
    assert scenario.picked[op].lower().startswith(algo)
    assert count_messages(scenario.plan) == len(sent_messages(scenario.plan))
    assert_right_values(scenario)


@pytest.mark.parametrize(
    ("fabric", "size", "picked"),
    [
        # By NCCL's table PAT starts in 118 us on 32 servers and a ring in 162 to 442, but PAT moves a quarter less.
        (servers(32, 1), "4 MiB", "PAT"),
        (servers(32, 1), "1 GiB", "Ring"),
        (servers(32, 2), "4 MiB", "Ring"),
        # A ring of 72 starts in 49 to 250 us, and NVLS in 25.
        (servers(1, 72, "gb200"), "16 MiB", "NVLS"),
        (servers(1, 8), "1 GiB", "Ring"),
    ],
)
def test_all_gather_takes_pat_or_nvls_only_where_nccl_does(fabric, size, picked):
    assert stepwire.load(call(fabric, "all_gather", size)).picked["all_gather"].startswith(picked)


def test_pat_sends_the_most_to_the_nearest_peer():
    sent = Counter()
    for _, src, message in sent_messages(
        stepwire.load(call(servers(8, 1), "all_gather", "8 MB") | {"nccl": {"algo": "PAT"}}).plan
    ):
        sent[(message.peer - src) % 8] += message.size_bytes
    assert sent == {4: 8e6, 2: 16e6, 1: 32e6}


@pytest.mark.parametrize(
    ("nccl", "picked"),
    [
        ({"algo": "Tree", "proto": "LL128"}, "Tree with LL128 on 8 rails"),
        ({"algo": "^NVLSTree,tree"}, "Ring with Simple on 8 rails"),
        ({"algo": ["ring"], "proto": "ll", "max_nchannels": 2}, "Ring with LL on 2 rails"),
        ({"nvls_enable": 0, "algo": "nvlstree,ring"}, "Ring with Simple on 8 rails"),
    ],
)
def test_an_algorithm_and_a_protocol_can_be_forced(nccl, picked):
    scenario = stepwire.load(call(servers(2)) | {"nccl": nccl})
    assert scenario.picked == stepwire.load(scenario).picked == {"all_reduce": picked}


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (
            call(servers(2), "all_gather") | {"nccl": {"algo": "tree"}},
            "nccl.algo: NCCL cannot do all_gather.*tree,ring",
        ),
        (call(servers(2)) | {"nccl": {"algo": "rng"}}, 'nccl.algo: .*did you mean "ring"'),
        (call(servers(2)) | {"nccl": {"NCCL_BUFFSIZE": 1}}, 'write "buffsize"'),
        (call(servers(2)) | {"nccl": {"buffsize": "4 GiB"}}, "nccl.buffsize: .*give 4 KiB to 1 GiB"),
        (call(servers(2)) | {"nccl": {"tuned": True, "buffsize": "8 MiB"}}, "remove one of the two"),
        (call(servers(2)) | {"nccl": "fast"}, "write tuned, default, or keys"),
        (call(servers(2, interconnect="infinband")), 'interconnect: .*did you mean "infiniband"'),
        (call(servers(2, interconnect={"preset": "efa", "tcp_window": "1 MB"})), "only sockets have this"),
        (call(servers(2, interconnect="sockets")) | {"transport": "roce"}, "remove one of the two"),
        (call(servers(1, 144, "gb200")), "gpus_per_server: a gb200's NVLink domain has at most 72"),
    ],
)
def test_a_wrong_variable_or_interconnect_is_refused_with_the_fix(scenario, message):
    with pytest.raises(stepwire.InputError, match=message):
        stepwire.load(scenario)


def test_auto_pays_software_latency_on_real_gpus():
    """Two servers need 29 to 35 us for 1 KiB under NCCL, of which their links take 4."""
    assert 15e-6 < best_s(call(servers(2, 1), size="1 KiB", algorithm="auto")) < 45e-6
    assert best_s(call(one_switch(2) | {"nic": NIC}, size="1 KiB", algorithm="auto")) < 5e-6


@pytest.mark.parametrize(
    "scenario",
    [call(servers(5, 1), "all_to_all"), call(one_switch(4), "all_gather", algorithm="channel-ring", channels=4)],
)
def test_a_calls_messages_that_share_a_nic_end_together(scenario):
    """If four equal messages took turns, the first would end after a quarter of the last one's time."""
    first = sorted((flow for flow in stepwire.predict(scenario).flows if flow.src == 0), key=lambda f: f.start_s)[:4]
    assert min(flow.fct_s for flow in first) > 0.98 * max(flow.fct_s for flow in first)
