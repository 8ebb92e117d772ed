"""Expands a plan into what one rank does: a graph of actions, whose messages have stable ids."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import permutations
from math import ceil
from typing import NamedTuple

from stepwire.workloads.algorithms.catalogue import FIXED
from stepwire.workloads.plan.schedule import Algorithm, Call, ChunkPass, Rounds, Span, Step, Transfer
from stepwire.workloads.plan.tasks import Collective, Compute, Plan, Slice

_KEPT_ACTIONS = 300_000


class Message(NamedTuple):
    """One end of a flow."""

    flow_id: str
    peer: int
    span: Span
    reduce: bool
    number: int  # among its task's messages from this sender to this receiver
    stage: ChunkPass | None
    channel: int = 0
    is_signal: bool = False  # it carries no data, and has no FCT

    @property
    def size_bytes(self) -> int:
        return self.span[1] - self.span[0]


class Action(NamedTuple):
    """A compute task, one of gloo's own collectives, or one step of any other collective or its library's wait."""

    task: int
    after: tuple[int, ...]  # this rank's earlier actions
    sends: tuple[Message, ...] = ()
    receives: tuple[Message, ...] = ()
    wait_s: float = 0.0
    meets: tuple[int, ...] = ()  # the ranks that must all have reached the task


def is_native(task: Compute | Collective) -> bool:
    return isinstance(task, Collective) and task.algorithm in FIXED and FIXED[task.algorithm].native


def call_of(task: Collective, group: Sequence[int]) -> tuple[Algorithm, Call]:
    if task.methods is None or len(group) == 1:
        return FIXED.get(task.algorithm, FIXED["ring"]), Call(task.op, len(group), task.size_bytes, skew=task.skew)
    algorithm, grid = task.methods[group[0]]
    return algorithm, Call(task.op, len(group), round(task.size_bytes * algorithm.wire_ratio), grid, task.skew)


def is_plain_send(task: Collective) -> bool:
    return task.op == "send" and not is_native(task)


def only_copies(task: Collective) -> bool:
    """Whether it sends from a part of its buffer that it never writes, straight to where the data belongs."""
    if task.methods and all(method.algorithm.copies for method in task.methods.values()):  # as a folded one does
        return True
    return is_plain_send(task) or (task.op == "all_to_all" and task.algorithm in ("direct", "nccl", "deepep"))


def receives_in_place(task: Collective) -> bool:
    """Whether a message that is not to be added may go straight into the buffer, whenever it comes.

    In these algorithms it is a finished piece, which cannot exist before the rank has passed on its own part of it.
    """
    simple = "ring", "halving-doubling", "hierarchical", "themis"
    return task.op in ("all_reduce", "all_gather") and task.algorithm in simple


def sums_in_place(task: Collective) -> bool:
    """Whether a partial sum may go straight into the buffer, to have the rank's own input added to it there.

    In a ring, a rank receives one partial sum of each piece, and does not touch the piece before then.
    """
    return task.op in ("all_reduce", "reduce_scatter") and task.algorithm == "ring" and task.methods is None


def buffer_owners(plan: Plan, rank: int) -> dict[int, int]:
    """For each of a rank's collectives, largest first, the collective whose buffer it uses.

    All sends between one pair share the buffer of the largest, and equal all-to-alls or folded collectives share one.
    So more layers and micro-batches need no more memory.
    """

    def kind(index: int, task: Collective) -> object:
        if is_plain_send(task):
            return task.groups.place[rank][0]
        return (task.pattern, task.size_bytes) if only_copies(task) else index

    own = ((i, task) for i, task in enumerate(plan.tasks) if isinstance(task, Collective) and rank in task.groups.place)
    own = ((index, task) for index, task in own if task.groups.largest > 1 or is_native(task))
    largest_first = sorted(own, key=lambda each: -each[1].size_bytes)
    firsts: dict[object, int] = {}
    return {index: firsts.setdefault(kind(index, task), index) for index, task in largest_first}


def whole_id(task: int, rank: int) -> str:
    """The flow id that stands for a rank's whole part in one of gloo's own collectives."""
    return f"t{task}_{rank}"


def message_id(flow_id: str) -> str:
    """The id of the message that a slice belongs to. A message's last slice has the message's own id."""
    return flow_id.partition("#")[0]


def expand(plan: Plan, rank: int, *, look_inside_gloo: bool = False) -> list[Action]:
    """One rank's actions. The flow model looks inside gloo's own collectives; the runtime does not."""
    if rank >= plan.ranks:
        return _reducer_actions(plan, rank)
    actions: list[Action] = []
    last_of_task: dict[int, tuple[int, ...]] = {}
    last_of_stream: dict[int, tuple[int, ...]] = {}
    known_steps: dict[object, list[Step]] = {}  # a training job makes the same few calls again and again
    for index, task in enumerate(plan.tasks):
        if rank not in task.groups.place:
            continue
        earlier = [last_of_stream.get(task.stream, ()), *(last_of_task.get(i, ()) for i in task.after)]
        after = tuple(sorted({action for some in earlier for action in some}))
        first = len(actions)
        if isinstance(task, Compute) or (is_native(task) and not look_inside_gloo):
            actions.append(Action(index, after))
        elif len(task.groups.place[rank][0]) == 1:
            actions.append(Action(index, after, wait_s=task.wait_s if task.groups.largest == 1 else 0.0))
        else:
            group, position = task.groups.place[rank]
            if task.awaits_ready:  # it is listed first, so that it never queues behind this rank's own data
                actions.append(_signal(index, group, position, 0, after))
            if task.meets:
                actions.append(Action(index, after, meets=group))
            if task.wait_s:
                actions.append(Action(index, after, wait_s=task.wait_s))
            after = tuple(range(first, len(actions))) or after
            if (steps := known_steps.get((task.pattern, task.size_bytes))) is None:
                steps = known_steps[task.pattern, task.size_bytes] = _steps_of(task, group, position)
            actions += _actions(plan, index, task.nodes(group), position, steps, len(actions), after, {})
            if task.awaits_receipt:
                actions.append(_signal(index, group, position, task.signals - 1, (len(actions) - 1,)))
        awaited = {i for action in actions[first:] for i in action.after}
        last = tuple(i for i in range(first, len(actions)) if i not in awaited)
        last_of_task[index] = last
        last_of_stream[task.stream] = last
    return actions


def modelled_actions(plan: Plan, node: int) -> list[Action]:
    """One node's actions as the models see them. Those of a small plan are kept."""
    if (actions := plan.expanded.get(node)) is None:
        actions = expand(plan, node, look_inside_gloo=True)
        if len(actions) * plan.ranks <= _KEPT_ACTIONS:
            plan.expanded[node] = actions
    return list(actions)


def _signal(index: int, group: tuple[int, ...], position: int, number: int, after: tuple[int, ...]) -> Action:
    """One end of a byte that a send's receiver returns to its sender, across the fabric."""
    sender, receiver = group
    flow_id = f"t{index}_{receiver}_{sender}_{number}"
    message = Message(flow_id, group[1 - position], (0, 1), False, number, None, is_signal=True)
    return Action(index, after, sends=(message,)) if position else Action(index, after, receives=(message,))


def _reducer_actions(plan: Plan, node: int) -> list[Action]:
    """A switch acts on whatever arrives. In each task, its groups' buffers lie one after another."""
    actions: list[Action] = []
    for index, task in enumerate(plan.tasks):
        if isinstance(task, Collective) and task.switches:
            numbers: dict[tuple[int, int], int] = {}
            offset = 0
            for group in task.groups.members:
                if node in task.switches.get(group[0], ()):
                    nodes = task.nodes(group)
                    steps = _steps_of(task, group, nodes.index(node))
                    actions += _actions(plan, index, nodes, nodes.index(node), steps, len(actions), (), numbers, offset)
                    offset += call_of(task, group)[1].size
    return actions


def _steps_of(task: Collective, group: tuple[int, ...], position: int) -> list[Step]:
    algorithm, call = call_of(task, group)
    return algorithm.steps(call, position)


def _actions(
    plan: Plan,
    index: int,
    nodes: tuple[int, ...],
    me: int,
    steps: Sequence[Step],
    first: int,
    after: tuple[int, ...],
    numbers: dict[tuple[int, int], int],
    offset: int = 0,
) -> Iterator[Action]:
    own = nodes[me]
    slice_bytes = plan.slice_bytes

    def messages(transfers: Sequence[Transfer], step: Step, outgoing: bool) -> tuple[Message, ...]:
        listed = []
        for position, (start, stop), reduce in transfers:
            peer = nodes[position]
            src, dst = pair = (own, peer) if outgoing else (peer, own)
            number = numbers.get(pair, 0)
            numbers[pair] = number + 1
            # Two switches may serve several groups, which take their turns in no fixed order.
            channel = nodes[0] if min(pair) >= plan.ranks else step.channel
            flow_id = f"t{index}_{src}_{dst}_{number}"
            at = start
            while slice_bytes and at + slice_bytes < stop:
                span = offset + at, offset + at + slice_bytes
                listed.append(Message(f"{flow_id}#{at - start}", peer, span, reduce, number, step.stage, channel))
                at += slice_bytes
            if at < stop:  # a buffer smaller than its group has empty pieces
                listed.append(Message(flow_id, peer, (offset + at, offset + stop), reduce, number, step.stage, channel))
        return tuple(listed)

    for i, step in enumerate(steps):
        inner = range(max(i - 1, 0), i) if step.after is None else step.after
        earlier = tuple([first + each for each in inner]) or after
        yield Action(index, earlier, messages(step.sends, step, True), messages(step.receives, step, False))


def in_sending_order(
    messages: Sequence[Message], slices: Mapping[str, Sequence[Slice]]
) -> list[tuple[Message, Slice | None]]:
    """An action's messages, each whole or as its slices."""
    listed = [(message, part) for message in messages for part in slices.get(message.flow_id) or (None,)]
    return sorted(listed, key=lambda each: each[1] is not None and each[1].is_tail)


def followers(actions: Sequence[Action]) -> list[list[int]]:
    """For each action, the actions that wait for it."""
    result: list[list[int]] = [[] for _ in actions]
    for index, action in enumerate(actions):
        for earlier in action.after:
            result[earlier].append(index)
    return result


def sent_messages(plan: Plan, ranks: Iterable[int] | None = None) -> list[tuple[int, int, Message]]:
    """Every message outside gloo's own collectives, each with its task and its sender."""
    programs = ((rank, expand(plan, rank)) for rank in ranks or plan.nodes)
    return [(action.task, rank, sent) for rank, actions in programs for action in actions for sent in action.sends]


def data_messages(plan: Plan, ranks: Iterable[int] | None = None) -> list[tuple[int, int, Message]]:
    """The same without signals: the messages that a run times."""
    return [(task, src, message) for task, src, message in sent_messages(plan, ranks) if not message.is_signal]


def rounds_of(task: Collective, group: Sequence[int]) -> list[Rounds]:
    """The rounds of a collective on one of its groups."""
    algorithm, call = call_of(task, group)
    listed = algorithm.rounds(call) if len(group) > 1 else []
    if not (task.awaits_ready or task.limit):
        return listed
    return [replace(rounds, handshake=rounds.handshake or task.awaits_ready, limit=task.limit) for rounds in listed]


def _kinds_of_group(task: Collective) -> list[tuple[int, int]]:
    """For each group, a key that is equal for groups that behave identically."""
    if not task.methods:
        return [(len(group), 0) for group in task.groups.members]
    return [(len(group), id(task.methods.get(group[0]))) for group in task.groups.members]


def rounds_by_group(task: Collective) -> list[list[Rounds]]:
    """The rounds for each group of a collective. Groups that behave identically share one list."""
    kinds = _kinds_of_group(task)
    examples = dict(zip(kinds, task.groups.members, strict=True))
    rounds = {kind: rounds_of(task, group) for kind, group in examples.items()}
    return list(map(rounds.__getitem__, kinds))


def count_messages(plan: Plan) -> int:
    """The messages in one iteration, including gloo's own segments. Exact unless a buffer is smaller than its group."""
    total = 0
    for task, count in plan.distinct_collectives:
        kinds = _kinds_of_group(task)
        examples = dict(zip(kinds, task.groups.members, strict=True))
        for kind, groups in Counter(kinds).items():
            own = _count(rounds_of(task, examples[kind]), len(task.nodes(examples[kind])), plan.slice_bytes)
            total += count * groups * (own + task.signals)
    return total


@lru_cache(maxsize=256)
def _in_a_round(peers: Callable[[int], Iterable[int]], ranks: int, rotates: bool) -> int:
    senders = range(1 if rotates else ranks)
    return sum(len(list(peers(position))) for position in senders) * ranks // len(senders)


def _count(each: Sequence[Rounds], ranks: int, slice_bytes: int | None) -> int:
    total = 0
    for rounds in each:
        slices = ceil(rounds.size / slice_bytes) if slice_bytes else 1
        total += rounds.count * _in_a_round(rounds.peers, ranks, rounds.rotates) * slices
    return total


def sending_pairs(plan: Plan) -> set[tuple[int, int]]:
    """Each sender with each of its receivers. gloo's own collectives connect a whole group."""
    pairs: set[tuple[int, int]] = set()
    for task in {task.pattern: task for task, _ in plan.distinct_collectives}.values():
        for group, each in zip(task.groups.members, rounds_by_group(task), strict=True):
            if is_native(task) or task.signals:
                pairs.update(permutations(group, 2))
            nodes = task.nodes(group)
            for peers in {rounds.peers for rounds in each}:
                pairs |= {(node, nodes[peer]) for p, node in enumerate(nodes) for peer in peers(p)}
    return pairs


def connections(plan: Plan) -> set[tuple[int, int]]:
    """The pairs of ranks, lower first, that need a connection."""
    return {(min(pair), max(pair)) for pair in sending_pairs(plan)}
