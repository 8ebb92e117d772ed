"""Where NCCL's buffers hold a job back: the variables that fill its links, the time that they give, their memory."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import ceil, log2
from typing import NamedTuple

from stepwire.results.prediction import (
    NcclTuning,
)
from stepwire.testbed.predict.loading.build import rebuilt
from stepwire.testbed.predict.solvers.alpha_beta import AlphaBeta, round_trips, window_time_s
from stepwire.testbed.predict.solvers.solvers import Solvers, solvers_for
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.workloads.actions.expansion import call_of
from stepwire.workloads.algorithms.nccl.buffers import SLOTS, gpu_memory_bytes
from stepwire.workloads.algorithms.nccl.channels import collective_channels, peer_channels
from stepwire.workloads.algorithms.nccl.tuner import pick
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.nccl_settings import MAX_BUFFER_BYTES, MAX_CHANNELS, NcclSettings

WORTH_TUNING = 0.01  # of an iteration
_HEADROOM = 1.05  # over what a round trip holds, for the slot that is being sent
_ROUNDS = 3  # of changes, since one can make the tuner pick another algorithm


class Shortfall(NamedTuple):
    """A kind of call whose window is less than its links can carry in a round trip."""

    key: str
    factor: float  # by which the window falls short
    added_s: float  # to all such calls, were they one after another
    servers: Servers


def shortfalls(scenario: Scenario, model: AlphaBeta) -> Iterator[Shortfall]:
    """`model` prices the scenario's own plan."""
    longer_s = 2 * max((effect.delay_s or 0.0 for effect in scenario.effects), default=0.0)
    indices = {id(task): index for index, task in enumerate(scenario.plan.tasks)} if scenario.circuit_plan else {}
    for task, count in scenario.plan.distinct_collectives:
        if not (task.limit and task.limit.set_by in NcclSettings.model_fields):
            continue
        worst = None
        window_bytes = task.limit.window_bytes / task.calls
        for group, priced in model.distinct_groups(indices.get(id(task), 0), task):
            for rounds, price in ((rounds, price) for rounds, prices in priced for price in prices):
                price = price._replace(round_trip_s=max(price.round_trip_s, longer_s))
                factor = price.connection_share * price.round_trip_s / price.beta_s / window_bytes
                if factor > (worst.factor if worst else 1) and round_trips(rounds, price):
                    added_s = task.calls * window_time_s(rounds, price) - rounds.count * rounds.size * price.beta_s
                    servers = call_of(task, group)[1].grid.servers
                    if servers:  # a call that folding has shortened has none
                        worst = Shortfall(task.limit.set_by, factor, count * len(priced) * added_s, servers)
        if worst:
            yield worst


def _power_of_two_from(least: float) -> int:
    return 1 << max(ceil(log2(least)), 0)


def _cure(shortfall: Shortfall, nccl: NcclSettings) -> dict[str, int]:
    """Larger buffers, and more channels once those are as large as NCCL takes."""
    key = shortfall.key
    servers = shortfall.servers
    if key == "nvls_enable":  # NVLS's slots do not follow NCCL_BUFFSIZE
        return {key: 0}
    is_send = key == "p2p_net_chunksize"
    now_bytes = min(nccl.p2p_net_chunksize, nccl.buffsize / SLOTS) if is_send else getattr(nccl, key)
    wanted_bytes = _power_of_two_from(now_bytes * shortfall.factor * _HEADROOM)
    size_bytes = min(wanted_bytes, MAX_BUFFER_BYTES // (SLOTS if is_send else 1))
    cure = {key: size_bytes} | ({"buffsize": SLOTS * size_bytes} if is_send else {})
    more = wanted_bytes // size_bytes
    if more > 1:
        channels = min(more * (peer_channels if is_send else collective_channels)(servers), MAX_CHANNELS)
        cure |= {"min_nchannels": channels} | ({"nchannels_per_net_peer": channels} if is_send else {})
    return cure


def _cured(nccl: NcclSettings, found: list[Shortfall]) -> NcclSettings:
    changes: dict[str, int] = {}
    for key, value in (change for shortfall in found for change in _cure(shortfall, nccl).items()):
        changes[key] = value if key == "nvls_enable" else max(value, changes.get(key, 0), getattr(nccl, key) or 0)
    return nccl.model_copy(update=changes)


class _Communicator(NamedTuple):
    """Groups of one kind. PyTorch gives each its own buffers, for the algorithms that it has used."""

    servers: Servers
    algorithms: set[str]
    ranks: set[int]


def _memory_bytes(scenario: Scenario) -> int:
    """NCCL's buffers on the fullest GPU. The variables hold for every group, inside a server too."""
    communicators: dict[object, _Communicator] = {}
    for task, _ in scenario.plan.distinct_collectives:
        servers = call_of(task, max(task.groups.members, key=len))[1].grid.servers
        if task.algorithm == "nccl" and servers:
            known = communicators.setdefault((task.parallelism, servers.members), _Communicator(servers, set(), set()))
            known.algorithms.add(pick(task.op, task.size_bytes / task.calls, servers).algorithm)
            known.ranks.update(task.groups.place)
    by_rank: Counter[int] = Counter()
    for servers, algorithms, ranks in communicators.values():
        by_rank.update(dict.fromkeys(ranks, gpu_memory_bytes(servers, algorithms)))
    return max(by_rank.values())


def _whole(scenario: Scenario) -> Scenario:
    if not scenario.folding:
        return scenario
    return rebuilt(scenario, fold=None)


def _most_held_back_s(folded: Scenario) -> float:
    """What windows add to all of a folded job's calls. This spares pricing the whole job's."""
    assert folded.folding
    if not folded.folding.fold.may_be_held_back:
        return 0.0
    waits_s = sum(task.folded.windows_s for task in folded.plan.collectives if task.folded)
    return waits_s + sum(shortfall.added_s for shortfall in shortfalls(folded, solvers_for(folded).alpha_beta))


def nccl_tuning(
    scenario: Scenario,
    followed: Scenario,
    solvers: Solvers,
    time_s: float,
    time_of: Callable[[Scenario], float | None],
) -> NcclTuning | None:
    """`time_of` predicts a scenario as `time_s` was predicted. For that, the model `followed` it or its fold."""
    if not any(task.limit for task, _ in scenario.whole_plan.distinct_collectives):
        return None
    if followed.folding and not scenario.effects and _most_held_back_s(followed) < WORTH_TUNING * time_s:
        return None
    tuned = _whole(scenario)
    given = scenario.settings.nccl_variables
    found = list(shortfalls(tuned, (solvers if tuned is scenario else solvers_for(tuned)).alpha_beta))
    if sum(shortfall.added_s for shortfall in found) < WORTH_TUNING * time_s:
        return None
    for _ in range(_ROUNDS):
        nccl = _cured(tuned.settings.nccl_variables, found)
        tuned = rebuilt(tuned, nccl=nccl)
        if all(shortfall.key != "nvls_enable" for shortfall in found):  # the tuner's picks stay as they were
            break
        found = list(shortfalls(tuned, solvers_for(tuned).alpha_beta))
        if not found:
            break
    tuned_s = time_of(tuned)
    if tuned_s is None or time_s - tuned_s <= WORTH_TUNING * time_s:
        return None
    changed = (key for key in NcclSettings.model_fields if getattr(nccl, key) != getattr(given, key))
    return {
        "variables": {f"NCCL_{key.upper()}": str(getattr(nccl, key)) for key in changed},
        "iteration_time_s": tuned_s,
        "gpu_memory_bytes": _memory_bytes(tuned),
    }
