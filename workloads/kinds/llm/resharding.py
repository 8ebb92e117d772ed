"""The transfers that take a training job's state from one layout to another, after DynaTrain (arXiv 2605.18815).

Each layer's state is a unit square. Tensor parallelism cuts it one way; experts, and then ZeRO's shards, cut it the
other. A rank fetches each part of its new rectangle that it does not already hold.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import parameters_of, replica_groups, shards
from stepwire.workloads.plan.tasks import Cluster, Collective, Groups, Task

_MAX_TRANSFERS = 200_000
Cell = tuple[int, int]  # a rectangle's place each way


class _Cuts(NamedTuple):
    """One kind of parameter on one stage."""

    counts: Cell
    holders: dict[Cell, list[int]]


def _cuts(config: TrainingConfig, stage: int, kind: str) -> _Cuts:
    placement = config.placement
    count = shards(config, stage, kind)
    holders = defaultdict(list)
    experts = placement.degrees.ep if kind == "expert" else 1
    tensor = "etp" if kind == "expert" else "tp"
    for group in replica_groups(config, stage, kind).members:
        for position, rank in enumerate(group):
            place = placement.place(rank, "ep") % experts * count + position % count
            holders[placement.place(rank, tensor), place].append(rank)
    return _Cuts((getattr(placement.degrees, tensor), experts * count), holders)


def overlaps(place: int, count: int, others: int) -> Iterator[tuple[int, float]]:
    """Of `others` equal parts of a line, those that meet one of `count` equal parts, and the length that they share.

    >>> list(overlaps(0, 2, 1)), list(overlaps(1, 2, 4))
    ([(0, 0.5)], [(2, 0.25), (3, 0.25)])
    """
    start = place * others
    stop = (place + 1) * others
    for other in range(start // count, -(-stop // count)):
        yield other, (min(stop, (other + 1) * count) - max(start, other * count)) / (count * others)


def _moving(old: TrainingConfig, new: TrainingConfig) -> Counter[tuple[int, int, str, str]]:
    """The parameters for each old stage, new stage, old kind and new kind. Without `ep`, experts count as dense."""
    before = {part.name: (stage, part) for stage in range(old.stages) for part in old.parts(stage)}
    moving: Counter[tuple[int, int, str, str]] = Counter()
    for stage, part in ((number, each) for number in range(new.stages) for each in new.parts(number)):
        source, was = before[part.name]
        both = (old, was), (new, part)
        experts = [each.expert * config.batch.etp * config.batch.ep for config, each in both]
        whole = min(parameters_of([each], "dense") * c.batch.tp + n for (c, each), n in zip(both, experts, strict=True))
        kinds = ["expert" if count else "dense" for count in experts]
        moving[source, stage, "dense", "dense"] += round(whole - max(experts))
        moving[source, stage, kinds[0], kinds[1]] += round(max(experts))
    return moving


def transfers(old: TrainingConfig, new: TrainingConfig, cluster: Cluster, parameter_bytes: int) -> dict[Cell, int]:
    """The bytes from each rank to each other. A part comes from the nearest holder, and then the least loaded."""
    sizes: defaultdict[Cell, float] = defaultdict(float)
    sent = [0.0] * cluster.ranks
    for (source, stage, old_kind, new_kind), parameters in _moving(old, new).items():
        before = _cuts(old, source, old_kind)
        after = _cuts(new, stage, new_kind)
        for cell, ranks in after.holders.items():
            across, along = (list(overlaps(*each)) for each in zip(cell, after.counts, before.counts, strict=True))
            for (x, width), (y, height) in ((a, b) for a in across for b in along):
                holders = before.holders[x, y]
                size_bytes = width * height * parameters * parameter_bytes
                for dst in ranks:
                    if dst not in holders:
                        near = [rank for rank in holders if cluster.server_of[rank] == cluster.server_of[dst]]
                        near = near or [rank for rank in holders if cluster.site_of[rank] == cluster.site_of[dst]]
                        src = min(near or holders, key=sent.__getitem__)
                        sent[src] += size_bytes
                        sizes[src, dst] += size_bytes
                if len(sizes) > _MAX_TRANSFERS:
                    raise SettingError(
                        "switch_to", f"this needs over {_MAX_TRANSFERS:,} transfers; change less at once"
                    )
    return {pair: round(size) for pair, size in sizes.items() if round(size)}


def in_rounds(sizes: dict[Cell, int]) -> list[list[Cell]]:
    """Largest first, each transfer takes the first round in which its sender and its receiver are free for it."""
    rounds: defaultdict[int, list[Cell]] = defaultdict(list)
    sending: defaultdict[int, set[int]] = defaultdict(set)
    receiving: defaultdict[int, set[int]] = defaultdict(set)
    for src, dst in sorted(sizes, key=lambda pair: (-sizes[pair], pair[0] ^ pair[1])):
        taken = sending[src] | receiving[dst]
        number = min(set(range(len(taken) + 1)) - taken)
        rounds[number].append((src, dst))
        sending[src].add(number)
        receiving[dst].add(number)
    return [rounds[number] for number in sorted(rounds)]


def transfer_tasks(sizes: dict[Cell, int], algorithm: str) -> Sequence[Task]:
    """A rank sends in a round once what it received in the rounds before has arrived."""
    tasks: list[Task] = []
    received: dict[int, tuple[int, ...]] = {}
    for number, pairs in enumerate(in_rounds(sizes)):
        arriving = {}
        for src, dst in pairs:
            arriving[dst] = (len(tasks),)
            send = Collective(
                name=f"round {number}: state from {src} to {dst}",
                groups=Groups(((src, dst),)),
                phase="switch",
                stream=src,
                after=received.get(src, ()),
                op="send",
                size_bytes=sizes[src, dst],
                algorithm=algorithm,
            )
            tasks.append(send)
        received |= arriving
    return tasks
