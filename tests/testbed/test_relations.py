"""The relations of tests/support/relations.py, on a few seeded scenarios. The benchmark `relations` takes thousands."""

from random import Random

import pytest

import stepwire
from stepwire.emulator.fabrics.common import FabricSettings
from stepwire.testbed.scenario.building.events import fabric_at_the_start
from stepwire.testbed.scenario.building.servers import ServerFinder
from tests.support import relations
from tests.support.scenario_generator import ordinary_scenario

COSTLY = (relations.folded_equals_whole, relations.merged_equals_unmerged)


def compared(relation, pairs):
    """The first pairs that the relation compares, over scenarios of which half have real GPUs."""
    found = []
    for seed in range(1000):
        source = ordinary_scenario(Random(seed), most_gpus=6, roce_share=0, real_share=0.5)
        is_training = "llm" in str(source)
        is_relevant = is_training or relation is not relations.merged_equals_unmerged
        is_quick = not (is_training and "events" in source and relation in COSTLY)
        if is_relevant and is_quick and (summary := relations.summary_of(source)):
            found += relation(source, summary, Random(seed))
        if len(found) >= pairs:
            return found
    raise AssertionError("the relation applies to too few scenarios")


@pytest.mark.parametrize("relation", relations.RELATIONS)
def test_the_relation_holds(relation):
    assert [each for each in compared(relation, 5 if relation in COSTLY else 10) if each.fault] == []


def faults(relation, source):
    each = (relation(source, relations.summary_of(source), Random(seed)) for seed in range(8))
    return [pair for pairs in each for pair in pairs if pair.fault]


EIGHT = {
    "fabric": {
        "kind": "rail",
        "gpu": "h100",
        "servers": 2,
        "gpus_per_server": 4,
        "nic": {"rate": "400 Gb/s", "delay": "1 us"},
    },
    "workload": {"kind": "collective", "op": "all_reduce", "size": "60 MB"},
}


def test_the_relations_catch_a_server_that_reduces_through_its_nics(monkeypatch):
    monkeypatch.setattr(ServerFinder, "_scale_up_switch", {})
    assert faults(relations.one_server_needs_no_nic, EIGHT)


def test_the_relations_catch_an_event_that_skips_the_links_efficiency(monkeypatch):
    monkeypatch.setattr(FabricSettings, "link_payload_bps", lambda _self, _fabric, _link, line_bps: line_bps)
    assert faults(relations.an_event_from_the_start_is_a_setting, EIGHT)


def servers(count, each, **more):
    links = {"nic": {"rate": "100 Gb/s", "delay": "2 us"}, "scale_up": {"rate": "900 Gb/s", "delay": "1 us"}}
    return {"kind": "rail", "servers": count, "gpus_per_server": each, **links, **more}


def levels(scenario):
    loaded = stepwire.load(scenario | {"workload": EIGHT["workload"]})
    return [(level.rate_bps, level.delay_s) for level in fabric_at_the_start(loaded.settings, loaded.fabric).levels]


def test_algorithms_are_made_for_the_delays_that_lasting_events_give():
    events = [{"kind": "degrade", "link": [f"gpu{n}", f"server{n // 2}"], "delay": "3 us"} for n in range(4)]
    inside, between = levels({"fabric": servers(2, 2), "events": events})
    assert (*inside, *between) == pytest.approx((900e9, 6e-6, 100e9, 4e-6))


@pytest.mark.parametrize(("rate", "each_bps"), [("400 Gb/s", 100e9), ("100 Gb/s", 50e9)])
def test_a_degraded_long_haul_slows_its_level_only_once_it_is_slower_than_the_nics(rate, each_bps):
    long_haul = {"distance": "40 km", "rate": "800 Gb/s"}
    fabric = {"kind": "sites", "sites": 2, "site": servers(2, 1), "long_haul": long_haul}
    assert levels({"fabric": fabric, "events": [{"kind": "degrade", "rate": rate}]})[-1][0] == pytest.approx(each_bps)


def test_a_folded_ring_uses_one_circuit_of_each_server_as_the_whole_one_does():
    """Of a server's four GPUs, one sends at its full rate."""
    fabric = servers(2, 4, kind="ocs", ocs={"switch_time": "100 us"})
    summary = relations.summary_of({"fabric": fabric, "workload": EIGHT["workload"] | {"size": "1 GB"}, "fold": True})
    assert summary["folded"]["ranks"] < 8
    assert summary["predicted"]["flow"]["utilisation"]["levels"]["rail"] == pytest.approx(0.25, rel=0.01)


@pytest.mark.parametrize(("rate", "is_said"), [("10 Gb/s", True), ("10 Mb/s", False)])
def test_a_policy_that_leaves_messages_to_a_slow_packet_network_says_so_and_is_not_folded(rate, is_said):
    """A message takes under the switch's 10 ms at the first rate, and far longer at the second."""
    fabric = servers(2, 4, kind="ocs", ocs={"switch_time": "10 ms", "policy": "stable"})
    fabric["packet"] = {"rate": rate, "delay": "1 us"}
    summary = relations.summary_of({"fabric": fabric, "workload": EIGHT["workload"] | {"size": "4 MB"}, "fold": True})
    assert any("leaves some messages to the packet network" in note for note in summary["notes"]) == is_said
    assert "folded" not in summary
