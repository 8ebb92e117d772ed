"""Each algorithm, executed here on lists of Python sets with no network, against the collective's definition."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwire.workloads.actions.expansion import connections, count_messages, expand, rounds_of
from stepwire.workloads.algorithms.catalogue import ALGORITHMS as SPECS
from stepwire.workloads.algorithms.catalogue import FIXED
from stepwire.workloads.plan.tasks import Collective, Groups, Plan
from tests.workloads.offline_execution import execute

ALGORITHMS = {name: algorithm for name, algorithm in FIXED.items() if SPECS[name].is_offered}
EVERY = [(name, op) for name, algorithm in ALGORITHMS.items() for op in algorithm.ops if op != "send"]
OWN = [(name, op) for name, op in EVERY if name != "gloo"]


def plan_for(name, op, ranks, size):
    return Plan(ranks, (Collective(name="x", groups=Groups.everyone(ranks), op=op, size_bytes=size, algorithm=name),))


@given(st.sampled_from(OWN), st.integers(1, 13), st.integers(1, 40))
def test_the_result_is_the_collectives_definition(algorithm_and_op, ranks, size):
    """A byte is the multiset of the (rank, offset) inputs that were added into it."""
    name, op = algorithm_and_op
    buffers = [[Counter([(rank, i)]) for i in range(size)] + [None] * (size + ranks) for rank in range(ranks)]
    execute(plan_for(name, op, ranks, size), buffers)

    pieces = [range(p * size // ranks, (p + 1) * size // ranks) for p in range(ranks)]
    for rank, buffer in enumerate(buffers):
        if op in ("all_reduce", "reduce_scatter"):
            offsets = range(size) if op == "all_reduce" else pieces[rank]
            expected = {i: [(r, i) for r in range(ranks)] for i in offsets}
        elif op == "all_gather":
            expected = {i: [(owner, i)] for owner in range(ranks) for i in pieces[owner]}
        elif op == "broadcast":
            expected = {i: [(0, i)] for i in range(size)}
        else:
            arrivals = [(sender, i) for sender in range(ranks) for i in pieces[rank]]
            expected = {size + n: [byte] for n, byte in enumerate(arrivals) if byte[0] != rank}
        assert {i: buffer[i] for i in expected} == {i: Counter(inputs) for i, inputs in expected.items()}


@given(st.sampled_from(EVERY), st.integers(2, 12), st.sampled_from([1, 1000, 200_000]))
def test_rounds_count_the_same_messages_and_bytes_as_steps(algorithm_and_op, ranks, multiple):
    plan = plan_for(*algorithm_and_op, ranks, 16 * ranks * multiple)
    actions = [(rank, action) for rank in range(ranks) for action in expand(plan, rank, look_inside_gloo=True)]
    sent = [(rank, message) for rank, action in actions for message in action.sends]
    in_rounds = [
        (r.count, r.size) for r in rounds_of(plan.tasks[0], range(ranks)) for p in range(ranks) for _ in r.peers(p)
    ]

    assert count_messages(plan) == sum(count for count, _ in in_rounds) == len({m.flow_id for _, m in sent})
    assert sum(count * size for count, size in in_rounds) == pytest.approx(sum(m.size_bytes for _, m in sent))
    assert {m.flow_id for _, action in actions for m in action.receives} == {m.flow_id for _, m in sent}
    assert {tuple(sorted((rank, m.peer))) for rank, m in sent} <= connections(plan)


@pytest.mark.parametrize(
    ("name", "op", "mib"),
    [
        *((name, "all_reduce", 12) for name in ALGORITHMS),
        *((name, "all_gather", 6) for name in ALGORITHMS),
        ("ring", "reduce_scatter", 6),
        ("halving-doubling", "reduce_scatter", 6),
        ("gloo", "reduce_scatter", 12),
        ("ring", "all_to_all", 6),
    ],
)
def test_each_of_four_ranks_sends_what_theory_says_of_8_mib(name, op, mib):
    plan = plan_for(name, op, 4, 8 * 2**20)
    for rank in range(4):
        assert sum(m.size_bytes for a in expand(plan, rank, look_inside_gloo=True) for m in a.sends) == mib * 2**20


@given(st.sampled_from(OWN), st.integers(2, 9), st.integers(1, 10**6), st.integers(1, 10**7))
def test_scaling_keeps_every_message(algorithm_and_op, ranks, size, factor):
    def ids(plan):
        return {m.flow_id for rank in range(ranks) for action in expand(plan, rank) for m in action.sends}

    plan = plan_for(*algorithm_and_op, ranks, size)
    assert ids(plan.scaled(factor, 1)) == ids(plan)
