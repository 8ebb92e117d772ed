"""Real GPUs on every kind of fabric, against values worked out from the links' rates."""

import pytest

import stepwire
from stepwire.emulator.faults.effects import lasting_conditions
from stepwire.testbed.scenario.building.hardware import hardware_of
from tests.support.real_gpus import NIC, best_s, call, job, servers

GIB, NIC_BPS, NVLINK_BPS = 2**30, 400e9 * 0.97, 8 * 450e9 * 0.806


def leaf_spine(leaves, each, **more):
    sizes = {"leaves": leaves, "gpus_per_leaf": each, "gpus_per_server": each, "spines": 1}
    return {"kind": "leaf-spine", "gpu": "h100", "nic": NIC, **sizes, **more}


def notes(scenario):
    return " ".join(stepwire.predict(scenario).summary["notes"])


@pytest.mark.parametrize("fabric", [servers(1, kind="clos"), leaf_spine(1, 8)])
def test_one_server_reduces_in_its_own_switch(fabric):
    summary = stepwire.predict(call(fabric)).summary
    assert summary["bound"]["link"][1].startswith(("server", "gpu")) and "leaf" not in "".join(summary["bound"]["link"])
    assert summary["bound"]["iteration_time_s"] == pytest.approx(8 * GIB * 9 / 8 / NVLINK_BPS, rel=1e-3)
    assert summary["best"]["iteration_time_s"] == pytest.approx(best_s(call(servers(1))))


@pytest.mark.parametrize(("count", "more"), [(2, {}), (4, {"in_network": "all"})])
def test_several_servers_on_one_leaf_take_as_long_as_on_rails(count, more):
    assert best_s(call(servers(count, kind="clos", **more))) == pytest.approx(
        best_s(call(servers(count, **more))), rel=0.01
    )


def test_tensor_parallel_all_reduces_stay_in_their_server_on_a_clos():
    on_a_clos, on_rails = (
        job(servers(1, kind=kind), parallel={"tp": 8}, sequence_parallel=False) for kind in ("clos", "rail")
    )
    assert best_s(on_a_clos) == pytest.approx(best_s(on_rails))


@pytest.mark.parametrize(
    "fabric",
    [
        servers(2, 1, kind="clos", nics_per_server=4, radix=8),
        servers(4, 1, kind="clos", nics_per_server=4, radix=8),
        servers(4, 1, kind="clos", nics_per_server=4, radix=8, tiers=3, leaves_per_pod=2),
        leaf_spine(2, 1, nics_per_server=4, spines=4),
    ],
)
def test_all_of_a_gpus_nics_count_between_leaves(fabric):
    ranks = stepwire.load(call(fabric)).ranks
    sending_s = 2 * (ranks - 1) / ranks * 8 * GIB / (4 * NIC_BPS)
    assert sending_s < best_s(call(fabric, algorithm="ring")) < 1.02 * sending_s


def test_bundled_uplinks_are_still_counted_as_their_switches_and_ports():
    """Four leaves of four NICs each have four uplinks, which two spines of eight ports take."""
    hardware = hardware_of(stepwire.load(call(servers(4, 1, kind="clos", nics_per_server=4, radix=8))))
    assert [hardware[key] for key in ("nics", "switches", "switch_ports", "largest_switch_ports")] == [16, 6, 48, 8]


def test_gloo_gains_nothing_from_a_second_nic_which_is_still_paid_for():
    one, two = (stepwire.predict(call(servers(2, 1, nics_per_server=n), algorithm="gloo")).summary for n in (1, 2))
    assert two["best"]["iteration_time_s"] == one["best"]["iteration_time_s"] > 8 * GIB / NIC_BPS
    assert two["hardware"]["nics"] == 4


def test_a_plan_that_mixes_gloo_with_others_on_several_nics_is_refused():
    steps = [{"op": "all_reduce", "size": "1 MB", "algorithm": name} for name in ("gloo", "ring")]
    with pytest.raises(stepwire.InputError, match="gloo uses one NIC"):
        stepwire.load({"fabric": servers(2, 1, nics_per_server=2), "workload": {"kind": "steps", "steps": steps}})


@pytest.mark.parametrize(
    ("fabric", "far_end", "rate", "payload_bps"),
    [
        (servers(1, 2), "server0", "400 GB/s", 8 * 400e9 * 0.806),
        (servers(2, 1), "rail0", "100 Gb/s", 100e9 * 0.97),
        (servers(2, 1, efficiency=0.5), "rail0", "100 Gb/s", 100e9 * 0.97 * 0.5),
    ],
)
def test_an_events_rate_is_a_line_rate_as_the_links_own_is(fabric, far_end, rate, payload_bps):
    events = [{"kind": "degrade", "link": [gpu, far_end], "rate": rate} for gpu in ("gpu0", "gpu1")]
    assert best_s(call(fabric, algorithm="ring") | {"events": events}) == pytest.approx(8 * GIB / payload_bps, rel=1e-3)


def two_on_a_switch(*rates, **more):
    links = [{"a": gpu, "b": "rail0", "rate": rate, "delay": "1 us"} for gpu in ("gpu0", "gpu1") for rate in rates]
    return {"kind": "graph", "gpus": ["gpu0", "gpu1"], "switches": ["rail0"], "links": links, **more}


def rates_gbps(fabric, ends, *events):
    """Of the links between these nodes, once the events have begun."""
    loaded = stepwire.load(call(fabric) | {"events": [{"kind": "degrade", "link": ends, "rate": r} for r in events]})
    built, conditions = loaded.fabric, lasting_conditions(loaded.effects)
    hops = (hop for hop in built.hops if [built.names[node] for node in built.ends(hop)] == ends)
    return [conditions.properties(hop, built.properties(hop)).rate_bps / 1e9 for hop in hops]


ON_CIRCUITS = {"kind": "ocs", "ocs": {"switch_time": "1 ms", "ports_per_gpu": 1}}
AS_A_RING = {"rate": "100 Gb/s", "delay": "1 us", "shape": "ring"}


@pytest.mark.parametrize(
    ("fabric", "far_end", "nics"),
    [
        (servers(2, 1), "rail0", 1),
        (servers(2, 1, nics_per_server=2), "rail0", 2),
        (two_on_a_switch("400 Gb/s"), "rail0", 1),
        (servers(2, 1, **ON_CIRCUITS), "ocs0", 1),
        (servers(2, 1, **ON_CIRCUITS, packet={"rate": "100 Gb/s", "delay": "1 us"}), "packet", 1),
        (servers(3, 1, kind="ocs", ocs={"switch_time": "1 ms"}, packet=AS_A_RING), "gpu1", 1),
    ],
)
def test_no_fabric_and_no_event_lets_sockets_beat_their_hosts_limit(fabric, far_end, nics):
    """That is 25.5 Gb/s through each NIC, and a slower link carries 96.2% of its rate."""
    fabric, ends = fabric | {"interconnect": "sockets"}, ["gpu0", far_end]
    assert rates_gbps(fabric, ends) == pytest.approx([nics * 25.5])
    assert rates_gbps(fabric, ends, "80 Gb/s") == pytest.approx([nics * 25.5])
    assert rates_gbps(fabric, ends, "10 Gb/s") == pytest.approx([9.62])


def test_parallel_links_share_an_events_rate_as_they_shared_their_own():
    fabric = two_on_a_switch("100 Gb/s", "400 Gb/s")
    assert rates_gbps(fabric, ["gpu0", "rail0"], "100 Gb/s") == pytest.approx([20, 80])


def test_a_longer_link_adds_its_delay_to_a_small_call():
    """A tree over four servers is four hops up and down, and each crosses two links."""
    near_s, far_s = (best_s(call(servers(4, 1, nic=NIC | {"delay": each}), size="1 KiB")) for each in ("1 us", "5 us"))
    assert far_s - near_s == pytest.approx(4 * 2 * 4e-6, rel=0.01)


STATIC = servers(4, 1, kind="ocs", ocs={"policy": "static"})


def test_a_slow_packet_network_is_not_used_where_forwarding_over_circuits_is_faster():
    def with_packets_s(rate):
        return best_s(call(STATIC | {"packet": {"rate": rate, "delay": "1 us"}}, "all_to_all"))

    assert with_packets_s("400 Gb/s") < with_packets_s("10 Gb/s") == best_s(call(STATIC, "all_to_all"))


def test_nccls_one_way_rings_on_circuits_are_explained():
    assert "`algorithm: two-way-ring` would take 50% less time" in notes(call(STATIC))
    assert "one way" not in notes(call(STATIC | {"servers": 2}))


def test_a_send_that_waits_behind_gradients_is_named_as_what_makes_a_shorter_link_slower():
    keys = {"placement": ["tp", "pp", "dp"], "blocking_sends": False, "gradient_dtype": "bf16", "layers": [16, 16]}
    changes = {f"workload.{key}": value for key, value in keys.items()} | {"fabric.long_haul.transceiver": "auto"}
    changes |= {"nccl": "tuned", "workload.algorithm": "ring"}  # whose whole messages stand in the queue
    near, far = (
        stepwire.load("llama-sites", changes | {"fabric.long_haul.distance": f"{km} km"}) for km in (950, 1000)
    )
    assert best_s(near) > best_s(far)
    assert 'send" waits 8.9' in notes(near) and "can change that order" in notes(near)
