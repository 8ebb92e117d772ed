"""Executes a plan on lists, with no network, and fails if it deadlocks or its messages could pass each other."""

from collections import defaultdict, deque

from stepwire.workloads.actions.expansion import expand


def execute(plan, buffers):
    programs = {node: expand(plan, node) for node in plan.nodes}
    expected = defaultdict(deque)  # as gloo matches them: in order on each connection and channel
    for rank, program in programs.items():
        for message in (message for action in program for message in action.receives):
            expected[message.peer, rank, message.channel].append(message.flow_id)
    in_flight, begun, ended, moved = {}, set(), set(), True
    # Latest first, to bring out a missing order.
    left = {node: list(enumerate(program))[::-1] for node, program in programs.items()}
    while moved:
        moved = False
        for rank in programs:
            for index, action in left[rank]:
                if (rank, index) not in begun and all((rank, earlier) in ended for earlier in action.after):
                    begun.add((rank, index))
                    for sent in action.sends:
                        assert expected[rank, sent.peer, sent.channel].popleft() == sent.flow_id
                        in_flight[sent.flow_id] = buffers[rank][slice(*sent.span)]
                    moved = True
                if (rank, index) in begun and all(m.flow_id in in_flight for m in action.receives):
                    for message in action.receives:
                        for offset, byte in zip(range(*message.span), in_flight.pop(message.flow_id), strict=True):
                            buffers[rank][offset] = buffers[rank][offset] + byte if message.reduce else byte
                    ended.add((rank, index))
                    moved = True
            left[rank] = [each for each in left[rank] if (rank, each[0]) not in ended]
    assert not any(left.values()), "deadlock"
    assert not in_flight
