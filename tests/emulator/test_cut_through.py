from random import Random

import pytest

import stepwire
from stepwire.testbed.run.scaling.frames import with_frames
from stepwire.workloads.actions.expansion import sending_pairs, sent_messages
from tests.support.closed_forms import GIB, NIC, collective, incast
from tests.support.fabrics import sending
from tests.support.invariants import checked
from tests.support.scenario_generator import ordinary_scenario


def cut_through(scenario, overrides=None):
    fabric = with_frames(stepwire.load(scenario, overrides), 1, cut_through=True).fabric
    return {fabric.hop_name(hop) for hop in fabric.cut_through}


def test_a_ring_never_queues_at_its_switch():
    assert cut_through(collective("all_reduce", 3, GIB).scenario) == {f"rail0 -> gpu{n}" for n in range(3)}


def test_a_port_that_several_senders_feed_stores_its_frames():
    assert cut_through(incast(2, GIB).scenario) == set()
    assert cut_through(collective("all_reduce", 4, GIB, "halving-doubling").scenario) == set()


def test_a_port_with_a_buffer_keeps_its_queue():
    assert cut_through(collective("all_reduce", 3, GIB).scenario, {"fabric.nic.buffer": "1 GB"}) == set()


def test_a_port_must_be_as_fast_as_all_its_feeders_together():
    def graph(gbps):
        links = [{"a": name, "b": "s", **NIC} for name in "ab"] + [{"a": "c", "b": "s", **NIC, "rate": f"{gbps} Gb/s"}]
        fabric = {"kind": "graph", "gpus": list("abc"), "switches": ["s"], "links": links}
        return sending(fabric, (0, 2, "1 GB"), (1, 2, "1 GB"))

    assert (cut_through(graph(799)), cut_through(graph(800))) == (set(), {"s -> c"})


def test_a_link_on_which_a_gpu_both_forwards_and_sends_stores_its_frames():
    line = {"kind": "dims", "dims": [{"shape": "ring", "size": 5, **NIC}]}
    assert cut_through(sending(line, (0, 2, "1 GB"))) == {"gpu1 -> gpu2"}
    assert cut_through(sending(line, (0, 2, "1 GB"), (1, 2, "1 GB"))) == set()


@pytest.mark.slow
def test_the_pairs_that_decide_it_include_every_message():
    for accepted in filter(None, (checked(ordinary_scenario(Random(seed), roce_share=0)) for seed in range(40))):
        plan = accepted[0].plan
        assert {(src, message.peer) for _, src, message in sent_messages(plan)} <= sending_pairs(plan)
