"""The relations of benchmarks/relations.py, on a few seeded scenarios. The benchmark `relations` takes thousands."""

from random import Random

import pytest

from benchmarks import relations
from benchmarks.scenario_generator import ordinary_scenario
from stepwire.emulator.fabrics.common import FabricSettings
from stepwire.testbed.loading.servers import ServerFinder


def compared(relation, pairs):
    """The first pairs that the relation compares, over scenarios of which half have real GPUs."""
    found = []
    for seed in range(1000):
        source = ordinary_scenario(Random(seed), most_gpus=6, roce_share=0, real_share=0.5)
        is_relevant = relation is not relations.merged_equals_unmerged or "llm" in str(source)
        if is_relevant and (summary := relations.summary_of(source)):
            found += relation(source, summary, Random(seed))
        if len(found) >= pairs:
            return found
    raise AssertionError("the relation applies to too few scenarios")


@pytest.mark.parametrize("relation", relations.RELATIONS)
def test_the_relation_holds(relation):
    assert [each for each in compared(relation, 10) if each.fault] == []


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
    monkeypatch.setattr(FabricSettings, "link_payload_share", lambda *_: 1.0)
    assert faults(relations.an_event_from_the_start_is_a_setting, EIGHT)
