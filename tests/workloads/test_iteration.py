"""A rank's iteration, under orders of its threads that real runs seldom meet."""

from dataclasses import replace
from unittest.mock import Mock

import stepwire
from stepwire.workloads.plan.tasks import Slice
from stepwire.workloads.runtime.iteration import Iteration
from stepwire.workloads.runtime.peers import PeerConnection
from stepwire.workloads.runtime.program import rank_programs
from stepwire.workloads.runtime.protocol import CircuitAccess
from tests.support.fabrics import rail, sending


def test_a_receiver_awaits_its_senders_notices_however_soon_its_threads_take_the_receives():
    """Its credits go to the sender, which must be ready for them. Here each thread has ended before the next starts."""
    plan = stepwire.load(sending(rail(2), (0, 1, "1 kB"))).plan
    programs = rank_programs(plan)
    (message,) = (message for action in programs[1].actions for message in action.receives)
    plan = replace(plan, slices={message.flow_id: (Slice(0, 500, returns_credit=True), Slice(500, 1000))})
    to_the_sender = PeerConnection(0, 0, 0)
    peers = Mock(line=lambda _: to_the_sender)
    iteration = Iteration(plan, 1, programs[1], 0, peers, lambda work: work(), Mock(), CircuitAccess(), Mock())
    iteration.post_receives()
    posted = [(call.args[0], len(call.args[1])) for call in peers.receive.call_args_list]
    assert posted == [(to_the_sender, 500), (to_the_sender, 500), (to_the_sender, 1)]
