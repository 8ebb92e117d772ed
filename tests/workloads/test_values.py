"""The ranks' check of a collective's values can fail."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import stepwire
from stepwire.workloads.plan.schedule import Call
from stepwire.workloads.runtime.buffers import Buffers
from stepwire.workloads.runtime.program import rank_programs
from stepwire.workloads.runtime.values import Values, WrongValues
from tests.support.closed_forms import star
from tests.support.fabrics import all_reduce, rail

RANKS, PIECE, ME = 3, 5000, 1


def result(op, salt=7):
    inputs = [Values(Call(op, RANKS, RANKS * PIECE), rank, salt).fresh_buffer() for rank in range(RANKS)]
    pieces = [each[: RANKS * PIECE].reshape(RANKS, PIECE) for each in inputs]
    if op == "all_gather":
        return np.concatenate([pieces[rank][rank] for rank in range(RANKS)])
    if op == "all_to_all":
        return np.concatenate([pieces[ME].ravel(), *(pieces[rank][ME] for rank in range(RANKS))])
    return inputs[0] if op == "broadcast" else inputs[0] + inputs[1] + inputs[2]


@pytest.mark.parametrize("op", ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast"])
def test_only_the_right_result_passes(op):
    values = Values(Call(op, RANKS, RANKS * PIECE), ME, salt=7)
    values.check(result(op), op)

    flipped = result(op)
    flipped[-1 if op == "all_to_all" else PIECE] ^= 1
    for wrong in (flipped, np.roll(result(op), PIECE), result(op, salt=8), values.fresh_buffer()):
        with pytest.raises(WrongValues, match=f"{op} gave wrong values"):
            values.check(wrong, op)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_pairs_flows_share_one_buffer_and_it_is_checked(rank):
    flows = [{"src": 0, "dst": 1, "size": f"{1 + number % 4} MB"} for number in range(40)]
    plan = stepwire.load(star(2, {"kind": "flows", "flows": flows})).plan
    program = rank_programs(plan)[rank]
    tracemalloc.start()
    try:
        buffers = Buffers(plan, rank, program, 0)
        assert 4e6 < tracemalloc.get_traced_memory()[0] < 5e6
    finally:
        tracemalloc.stop()
    if rank:
        with pytest.raises(WrongValues):  # nothing has arrived
            buffers.check()


def test_rearranging_a_buffer_takes_one_more_buffer_however_many_ranks_there_are():
    size = 2**16  # in 2,048 spans, for 256 ranks and 8 chunks
    plan = stepwire.load(all_reduce(rail(32, 8), f"{size} B", algorithm="hierarchical", chunks=8)).plan
    [values] = rank_programs(plan)[5].values.values()
    tracemalloc.start()
    try:
        buffer = values.fresh_buffer()
        assert tracemalloc.get_traced_memory()[1] < 2.5 * size
    finally:
        tracemalloc.stop()
    plain = replace(values, layout=()).fresh_buffer()
    assert not np.array_equal(buffer, plain)
    assert np.array_equal(values.result(buffer), plain)


@pytest.mark.parametrize(("ranks", "size"), [(2, 9), (3, 20_000), (7, 4099 * 7 + 6), (64, 2**20 + 1)])
def test_each_piece_of_the_input_is_found_without_the_buffer(ranks, size):
    values = Values(call := Call("all_reduce", ranks, size), ME, salt=7)
    pieces = [values.input(call.piece(position)) for position in range(ranks)]
    assert np.array_equal(np.concatenate(pieces), values.fresh_buffer())


@pytest.mark.parametrize(("algorithm", "buffers"), [("ring", 1 + 1 / 16), ("halving-doubling", 2 - 1 / 16)])
def test_a_ring_needs_room_for_only_one_piece_beside_its_buffer(algorithm, buffers):
    size = 2**22
    plan = stepwire.load(all_reduce(rail(16, 1), f"{size} B", algorithm=algorithm)).plan
    program = rank_programs(plan)[5]
    tracemalloc.start()
    try:
        own = Buffers(plan, 5, program, 0)
        inboxes = [own.inbox(action.task, each) for action in program.actions for each in action.receives]
        taken = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert sum(map(len, inboxes)) == 2 * size * 15 / 16
    assert taken == pytest.approx(buffers * size, rel=0.02)
    assert taken < 1.02 * program.data_bytes
