"""The algorithms that are made for a fabric, against gloo's own results and the theory of their traffic."""

import resource
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import prod
from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.distributed import HashStore, ProcessGroupGloo

import stepwire
from stepwire.workloads.actions.expansion import call_of, connections, count_messages, rounds_of, sent_messages
from tests.support.closed_forms import NIC, on_circuits
from tests.support.fabrics import (
    THEMIS_SCHEDULES,
    THEMIS_TOPOLOGIES,
    UNIT_S,
    WORKED_EXAMPLE,
    all_reduce,
    dims,
    rail,
    sites,
)
from tests.workloads.offline_execution import execute

OPS = ("all_reduce", "reduce_scatter", "all_gather")
NAMES = ("ring", "halving-doubling", "two-way-ring", "multi-ring", "tree", "hierarchical", "themis")
DIMENSION = st.tuples(
    st.integers(2, 5), st.sampled_from(["ring", "switch", "full"]), st.sampled_from([100, 400, 1600]), st.just(500)
)
FABRICS = st.one_of(
    st.lists(DIMENSION, min_size=1, max_size=3)
    .filter(lambda rows: prod(r[0] for r in rows) <= 18)
    .map(lambda rows: dims(*rows)),
    st.builds(rail, st.integers(1, 5), st.integers(1, 3)),
    st.builds(
        sites,
        st.just(10),
        st.builds(rail, st.integers(1, 2), st.integers(1, 2)),
        st.integers(2, 4),
        st.sampled_from(["line", "ring", "mesh"]),
    ),
)


def loaded(fabric, name, op, size, chunks=3, group=None, **how):
    step = {"op": op, "size": f"{size} B", "algorithm": name, **how} | ({"groups": [group]} if group else {})
    step |= {"chunks": chunks} if name in ("tree", "hierarchical", "themis") else {}
    return stepwire.load({"fabric": fabric, "workload": {"kind": "steps", "steps": [step, {"compute": "1 s"}]}})


def on_each(ranks, work):
    with ThreadPoolExecutor(ranks) as threads:
        return list(threads.map(work, range(ranks)))


@cache
def gloo_groups(ranks):
    def join(rank):
        options = ProcessGroupGloo._Options()
        options._devices, options._threads = [ProcessGroupGloo.create_device(hostname="127.0.0.1")], 1
        return ProcessGroupGloo(store, rank, ranks, options)

    store = HashStore()
    return on_each(ranks, join)


@pytest.fixture(scope="module", autouse=True)
def room_for_sockets():
    """The groups of every size hold thousands, and a login's usual limit is 1,024."""
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    yield
    gloo_groups.cache_clear()
    resource.setrlimit(resource.RLIMIT_NOFILE, (usual, most))


def by_gloo(op, inputs, pieces):
    """gloo wants equal pieces, so they are padded for it."""
    groups, width = gloo_groups(len(inputs)), max(map(len, pieces))

    def work(rank):
        padded = torch.tensor([[inputs[rank][i] for i in piece] + [0] * (width - len(piece)) for piece in pieces])
        if op == "all_reduce":
            groups[rank].allreduce([padded]).wait()
        elif op == "all_gather":
            groups[rank]._allgather_base(padded.view(-1), padded[rank].clone()).wait()
        else:
            groups[rank]._reduce_scatter_base(padded[rank], padded.view(-1).clone()).wait()
        kept = [rank] if op == "reduce_scatter" else range(len(pieces))
        return {i: int(padded[p][n]) for p in kept for n, i in enumerate(pieces[p])}

    return on_each(len(inputs), work)


def assert_as_gloo(plan, seed=0):
    task, random = plan.tasks[0], Random(seed)
    group, size = task.groups.members[0], task.size_bytes
    algorithm, call = call_of(task, group)
    order = [i for span in (algorithm.layout(call) if algorithm.layout else [(0, size)]) for i in range(*span)]
    inputs = [[random.getrandbits(40) for _ in range(size)] for _ in group]
    buffers = {rank: [values[i] for i in order] for rank, values in zip(group, inputs, strict=True)}
    execute(plan, buffers)
    pieces = [range(p * size // len(group), (p + 1) * size // len(group)) for p in range(len(group))]
    for rank, right in zip(group, by_gloo(task.op, inputs, pieces), strict=True):
        result = dict(zip(order, buffers[rank], strict=True))
        assert {i: result[i] for i in right} == right


@pytest.mark.slow
@settings(max_examples=400)
@given(FABRICS, st.sampled_from(NAMES), st.sampled_from(OPS), st.integers(1, 250), st.integers(1, 5), st.randoms())
def test_each_gives_gloos_values_and_never_deadlocks(fabric, name, op, size, chunks, random):
    ranks = loaded(fabric, "ring", op, 1).ranks
    plan = loaded(fabric, name, op, size, chunks, group=random.sample(range(ranks), ranks)).plan
    assert_as_gloo(plan)
    assert_as_gloo(plan.scaled(3, 1))


@pytest.mark.slow
@given(st.lists(st.integers(1, 5), min_size=2, max_size=3), st.integers(1, 99), st.integers(1, 4))
def test_hierarchical_all_reduce_takes_sites_of_different_sizes(servers, size, factor):
    fabric = sites(10, [rail(n) for n in servers], len(servers), "mesh")
    assert_as_gloo(loaded(fabric, "hierarchical", "all_reduce", size).plan.scaled(factor, 1))


@given(FABRICS, st.sampled_from(NAMES[2:]), st.sampled_from(OPS), st.integers(1, 4))
def test_each_moves_the_bytes_of_theory_and_its_rounds_count_the_same(fabric, name, op, chunks):
    ranks = loaded(fabric, "ring", op, 1).ranks
    size = ranks * 2 * chunks * 3600
    plan = loaded(fabric, name, op, size, chunks).plan
    sent, messages = Counter(), sent_messages(plan)
    for _, src, message in messages:
        sent[src] += message.size_bytes
    passes = 2 if op == "all_reduce" else 1
    if name != "tree":  # the least that any algorithm can send (Patarasuk and Yuan, 2009)
        assert [sent[rank] for rank in range(ranks)] == [passes * size * (ranks - 1) // ranks] * ranks
    elif op == "all_reduce":  # each tree takes half over each of its edges, both ways; no rank sends over twice it
        assert sum(sent.values()) == 2 * (ranks - 1) * size
        assert max(sent.values(), default=0) <= 2 * size
    each = rounds_of(plan.tasks[0], range(ranks))
    in_rounds = sum(r.count * r.size * share for r in each for p in range(ranks) for _, share in r.messages(p))
    assert (count_messages(plan), in_rounds) == (len(messages), pytest.approx(sum(sent.values())))
    assert {tuple(sorted((src, message.peer))) for _, src, message in messages} == connections(plan)


def carried(scenario):
    """By hop."""
    result = Counter()
    for _, src, message in sent_messages(scenario.plan):
        result.update(dict.fromkeys(scenario.fabric.route(src, message.peer), message.size_bytes))
    return {scenario.fabric.hop_name(hop): size for hop, size in result.items()}


@pytest.mark.parametrize(("servers", "rails"), [(2, 2), (4, 4), (3, 3), (5, 4)])
def test_one_ring_for_each_rail_loads_every_nic_alike_and_changes_rails_only_inside_servers(servers, rails):
    ranks = servers * rails
    by_hop = carried(loaded(rail(servers, rails) | {"spines": 1}, "multi-ring", "all_gather", 1000 * ranks * rails))
    assert [by_hop[f"gpu{rank} -> rail{rank % rails}"] for rank in range(ranks)] == [1000 * (ranks - 1)] * ranks
    assert not any("spine" in name for name in by_hop)


@pytest.mark.parametrize("site", [rail(4), rail(2, 2), [rail(3), rail(1)], [rail(2, 2), dims((4, "ring", 800, 50))]])
def test_hierarchical_takes_the_buffer_between_two_sites_once_each_way(site):
    by_hop = carried(loaded(sites(100, site), "hierarchical", "all_reduce", 48_000))
    assert by_hop["site0 -> site1"] == by_hop["site1 -> site0"] == 48_000


def predicted(scenario, **options):
    return stepwire.predict(scenario, **options).summary["predicted"]


@pytest.mark.parametrize(("algorithm", "units"), [("hierarchical", 8), ("themis", 7)])
def test_the_papers_worked_example(algorithm, units):
    instant = dims(*((*row[:3], 0.001) for row in WORKED_EXAMPLE))
    models = predicted(all_reduce(instant, "256 MB", algorithm=algorithm, chunks=4))
    assert [model["iteration_time_s"] for model in models.values()] == pytest.approx([units * UNIT_S] * 2)


def test_in_the_worked_example_only_the_second_chunk_starts_on_the_second_dimension():
    first = {}
    for _, _, message in sent_messages(stepwire.load("themis").plan):
        first.setdefault(message.stage.chunk, message.stage.level)
    assert first == {0: "dim1", 1: "dim2", 2: "dim1", 3: "dim1"}


def test_on_the_papers_first_topology_the_baseline_is_bound_by_its_first_dimension_and_themis_is_not():
    scenario = all_reduce(dims(*THEMIS_TOPOLOGIES[0]), "1 GB")
    baseline, _, smallest_first = (
        predicted(scenario | {"workload": scenario["workload"] | how})["alpha_beta"]["utilisation"]["mean"]
        for how, _ in THEMIS_SCHEDULES.values()
    )
    # Every algorithm sends 1023/1024 of the buffer in each pass; the baseline, 15/16 of it at 1200 Gb/s.
    assert baseline == pytest.approx((1023 / 1024) / (15 / 16 / 1200) / 2000, rel=0.001)
    assert 0.95 < smallest_first <= 1


@pytest.mark.slow
def test_themis_gains_nothing_once_the_second_dimension_is_the_bottleneck():
    control = dims((4, "switch", 1200, 700), (4, "switch", 300, 1700))
    baseline, themis = (predicted(all_reduce(control, "1 GB", algorithm=name)) for name in ("hierarchical", "themis"))
    assert themis["flow"]["iteration_time_s"] == pytest.approx(baseline["flow"]["iteration_time_s"], rel=0.02)


def test_a_two_way_ring_fills_both_directions_of_a_torus_ring():
    one, two = (predicted(all_reduce(dims((5, "ring", 800, 0)), "1 GB", algorithm=a)) for a in ("ring", "two-way-ring"))
    assert one["flow"]["iteration_time_s"] == pytest.approx(2 * 4 / 5 * 8 / 400)
    assert (
        two["flow"]["iteration_time_s"] == two["alpha_beta"]["iteration_time_s"] == pytest.approx(2 * 4 / 5 * 8 / 800)
    )


def test_a_tree_takes_logarithmic_time_for_a_small_buffer():
    time_s = predicted(all_reduce(rail(64), "256 B", algorithm="tree"))["flow"]["iteration_time_s"]
    assert time_s == pytest.approx(2 * 6 * 2e-6, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fabric", "size", "best"),
    [
        (rail(8), "1 kB", ["direct"]),
        (dims((6, "ring", 800, 100)), "1 GB", ["two-way-ring"]),
        (dims(*WORKED_EXAMPLE), "1 GB", ["themis"]),
        (sites(500, rail(4), oversubscription=16), "1 GB", ["hierarchical", "themis"]),
        (on_circuits(4, None, "on-demand")["fabric"], "1 GB", ["two-way-ring"]),
    ],
)
def test_auto_picks_the_quickest_and_says_so(fabric, size, best):
    summary = stepwire.predict(all_reduce(fabric, size, algorithm="auto")).summary
    assert summary["picked"]["all_reduce"].split()[0] in best
    assert f"auto picked {summary['picked']['all_reduce']}" in summary["notes"][0]
    for name in ("ring", "halving-doubling", "hierarchical"):
        other = predicted(all_reduce(fabric, size, algorithm=name))["flow"]["iteration_time_s"]
        assert summary["predicted"]["flow"]["iteration_time_s"] <= other * 1.001


GRAPH = {"kind": "graph", "gpus": ["a", "b"], "links": [{"a": "a", "b": "b", **NIC}]}
ALWAYS = "ring, direct, halving-doubling, gloo, two-way-ring, channel-ring, tree"


@pytest.mark.parametrize(
    ("arguments", "how", "message"),
    [
        ((GRAPH, "themis", "all_reduce"), {}, f"this fabric has none; use one of: {ALWAYS}, nccl$"),
        ((rail(2, 2), "themis", "all_reduce"), {"group": [0, 1, 2]}, f"use one of: {ALWAYS}, hierarchical, nccl$"),
        ((rail(2, 2), "hierarchical", "all_gather"), {"group": [0, 1, 2]}, f"same GPUs.*use one of: {ALWAYS}, nccl$"),
        ((rail(4), "tree", "all_to_all"), {}, "tree cannot do all_to_all; use one of: ring, direct, gloo, nccl$"),
        ((rail(4), "ring", "all_reduce"), {"chunk_order": "fifo"}, "only for hierarchical, themis, auto"),
    ],
)
def test_an_algorithm_that_does_not_fit_is_refused_with_those_that_do(arguments, how, message):
    with pytest.raises(stepwire.InputError, match=rf"workload.steps\[0\].*{message}"):
        loaded(*arguments, 1000, **how)


MINE = """
from stepwire import Step, Transfer

def star(call, me):
    whole = (0, call.size)
    if me:
        return [Step(sends=[Transfer(0, whole)]), Step(receives=[Transfer(0, whole)])]
    others = range(1, call.ranks)
    gather = Step(receives=[Transfer(p, whole, reduce=True) for p in others])
    return [gather, Step(sends=[Transfer(p, whole) for p in others])]
"""


def mine(folder, source):
    (folder / "mine.py").write_text(source)
    return loaded(rail(4), f"{folder}/mine.py:star", "all_reduce", 1000)


def test_a_users_function_is_an_algorithm(tmp_path):
    scenario = mine(tmp_path, MINE)
    assert_as_gloo(scenario.plan.scaled(7, 1))
    assert predicted(scenario)["flow"]["iteration_time_s"] == pytest.approx(
        1 + 2 * (2e-6 + 3 * 8000 / 400e9), abs=1e-12
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("reduce=True", "reduce=False", "leaves position 0 with wrong values"),
        ("[Step(sends=[Transfer(0, whole)]), ", "[", "it deadlocks: position 0, step 0"),
        ("Step(receives=[Transfer(0, whole)])", "Step()", "position 1 never receives"),
        ("receives=[Transfer(0, whole)]", "receives=[Transfer(0, (0, 5))]", r"receives \(0, 5\), but 0 sent"),
        ("(0, call.size)", "(0, call.size / 2)", "not whole bytes"),
        ("range(1, call.ranks)", "range(call.ranks)", "names the peer 0"),
        ("Step(receives=[Transfer(0, whole)])", "Step([Transfer(0, whole)], after=())", "in no fixed order"),
        ("if me:", "if 1 / 0:", "ZeroDivisionError"),
        ("def star", "def other", "has no star"),
    ],
)
def test_a_users_mistake_is_found_before_anything_runs(tmp_path, old, new, message):
    with pytest.raises(stepwire.InputError, match=message):
        mine(tmp_path, MINE.replace(old, new))
