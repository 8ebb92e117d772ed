"""Makes each collective's algorithm for its groups on this fabric, and picks the fastest where it is `auto`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Protocol

from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError
from stepwire.testbed.scenario.building.grids import Grids
from stepwire.testbed.scenario.building.servers import ServerFinder
from stepwire.testbed.scenario.building.sockets import with_tcp_limits
from stepwire.workloads.algorithms.catalogue import ALGORITHMS, FIXED, AlgorithmSpec, algorithm_named
from stepwire.workloads.plan.grid import Grid, Servers
from stepwire.workloads.plan.nccl_settings import NcclSettings
from stepwire.workloads.plan.schedule import REDUCTIONS, Call, LibraryCall, Method
from stepwire.workloads.plan.tasks import Collective, Compute, Groups, Key, Plan, Task, changed

_AS_FAST = 1.001
_FITTED_FIELDS = (
    "algorithm",
    "tuning",
    "methods",
    "parts",
    "wait_s",
    "switches",
    "limit",
    "awaits_ready",
    "meets",
    "awaits_receipt",
)


class AutoTiming(Protocol):
    """How `auto` compares its candidates."""

    def times_s(self, plans: Sequence[Plan]) -> Sequence[float]:
        """Each plan's time by one model, or infinity if it cannot run."""

    def software_s(self, task: Collective, servers: Servers) -> float:
        """On real GPUs, what the task waits for software."""


class _AlikeGroups(NamedTuple):
    ranks: int
    grid: Grid
    switches: dict[int, tuple[int, ...]]  # by each group's first rank: the nodes of the switches that the grid names


def _likeness(task: Collective) -> object:
    return (
        task.groups,
        task.op,
        task.size_bytes,
        task.algorithm,
        task.tuning,
        task.calls,
        task.limit,
        task.awaits_ready,
        task.awaits_receipt,
    )


class AlgorithmChooser:
    def __init__(
        self,
        fabric: Fabric,
        nccl: NcclSettings,
        timing: AutoTiming | None = None,
        key_of_job: Callable[[int], Key] = lambda _: ("workload",),
    ) -> None:
        """Only `auto` needs `timing`."""
        self._fabric = fabric
        self._timing = timing
        self._key_of_job = key_of_job
        self._ranks = fabric.gpus
        self._grid = Grids(fabric).of
        self._finder = ServerFinder(fabric, nccl)
        self._servers = cache(self._finder.of)
        self._placed = cache(self._place)
        self._fitted: dict[object, tuple[dict[str, object], str]] = {}  # a task's new fields, and what was picked
        self._methods: dict[object, dict[int, Method]] = {}  # tasks that differ only in size share one
        self._library_picks: dict[object, str] = {}
        self._by_task: dict[str, str] = {}
        self._by_kind: dict[tuple[str, str], set[str]] = defaultdict(set)

    def fit(self, plan: Plan) -> Plan:
        """Raises `SettingError` for an algorithm that does not fit."""
        return replace(plan, tasks=tuple(map(self._task, plan.tasks)))

    def made_for_its_groups(self, task: Collective) -> Collective:
        return self._fastest(task) if task.algorithm == "auto" else self._checked(task)

    def _task(self, task: Task) -> Task:
        if isinstance(task, Compute) or (task.algorithm in FIXED and task.op in FIXED[task.algorithm].ops):
            return task
        key = _likeness(task)
        if key not in self._fitted:
            like = self.made_for_its_groups(task)
            self._fitted[key] = {name: getattr(like, name) for name in _FITTED_FIELDS}, self._pick(task, like)
        fields, picked = self._fitted[key]
        if picked and task.algorithm == "nccl" and task.parallelism:
            self._by_kind[task.parallelism, task.op].add(picked)
        elif picked:
            self._by_task[task.name] = picked
        return changed(task, **fields)

    def _pick(self, task: Collective, like: Collective) -> str:
        if task.algorithm != "auto":
            return self._library_picks.get(_likeness(task), "")
        chunked = "chunks" in ALGORITHMS[like.algorithm].tuning_keys
        return f"{like.algorithm} with chunks: {like.tuning.chunks}" if chunked else like.algorithm

    @property
    def picked(self) -> dict[str, str]:
        """What `auto` or NCCL's tuner chose, by task. A training job's many NCCL calls are listed by their kind."""
        return self._by_task | {" ".join(kind): " or ".join(sorted(picks)) for kind, picks in self._by_kind.items()}

    def _place(self, groups: Groups, on_servers: bool, switches: str | None) -> list[_AlikeGroups]:
        alike: dict[object, _AlikeGroups] = {}
        members = [group for group in groups.members if len(group) > 1]
        if on_servers and members:
            for group, (servers, nodes) in zip(members, self._finder.of_each(members, switches), strict=True):
                if id(servers) not in alike:
                    alike[id(servers)] = _AlikeGroups(len(group), Grid(servers=servers), {})
                alike[id(servers)].switches[group[0]] = nodes
        else:
            for group in members:
                grid = self._grid(group)
                alike.setdefault(grid, _AlikeGroups(len(group), grid, {})).switches[group[0]] = ()
        return list(alike.values())

    def _calls(self, spec: AlgorithmSpec, task: Collective) -> Iterator[tuple[Call, dict[int, tuple[int, ...]]]]:
        """Each distinct call, with the groups that make it."""
        in_one_server = (
            bool(spec.switches) and task.op in REDUCTIONS and self._servers(task.groups.members[0], None)[0].is_one
        )
        switches = spec.switches if task.op == "all_reduce" or in_one_server else None
        for alike in self._placed(task.groups, spec.switches is not None, switches):
            yield Call(task.op, alike.ranks, task.size_bytes, alike.grid), alike.switches

    def _misfit(self, spec: AlgorithmSpec, task: Collective) -> str | None:
        if task.op not in spec.operations:
            return f"{spec.name} cannot do {task.op}"
        return next(filter(None, (spec.misfit(call) for call, _ in self._calls(spec, task))), None)

    def _fitting(self, task: Collective) -> list[AlgorithmSpec]:
        return [spec for spec in ALGORITHMS.values() if spec.is_offered and not self._misfit(spec, task)]

    def _checked(self, task: Collective) -> Collective:
        key = (*self._key_of_job(task.job), *task.origin)
        spec = algorithm_named(task.algorithm)
        if problem := self._misfit(spec, task):
            others = ", ".join(each.name for each in self._fitting(task))
            raise SettingError(key, f"{problem}; " + (f"use one of: {others}" if spec.is_offered else "remove it"))
        if spec.name in ALGORITHMS:
            return self._made(spec, task)
        try:
            return self._made(spec, task)
        except Exception as error:
            problem = f'{task.algorithm} failed on "{task.name}" ({type(error).__name__}: {error})'
            raise SettingError(key, f"{problem}; correct the algorithm") from error

    def _made(self, spec: AlgorithmSpec, task: Collective) -> Collective:
        if spec.fixed:
            return task

        made: list[tuple[LibraryCall, Grid, Iterable[int]]] = []
        switches: dict[int, tuple[int, ...]] = {}
        for call, groups in self._calls(spec, task):
            one = spec.library(call, task.calls) if spec.library else LibraryCall(spec.make(call, task.tuning))
            made.append((one, call.grid, groups))
            if count := one.algorithm.switches:
                switches |= {first: nodes[:count] for first, nodes in groups.items()}
        self._library_picks[_likeness(task)] = " or ".join(sorted({one.picked for one, *_ in made}))
        shared = (task.groups, *(id(one.algorithm) for one, *_ in made))
        if shared not in self._methods:
            self._methods[shared] = {}
            for one, grid, firsts in made:
                self._methods[shared] |= dict.fromkeys(firsts, Method(one.algorithm, grid))
        # Each of a merged task's calls begins with a whole window.
        own_limit = task.limit and task.limit._replace(window_bytes=task.calls * task.limit.window_bytes)
        signals = any(one.awaits_ready for one, *_ in made)
        return replace(
            task,
            methods=self._methods[shared],
            parts=max((one.algorithm.parts for one, *_ in made), default=1),
            wait_s=max((one.wait_s for one, *_ in made), default=0.0),
            switches=switches or None,
            limit=min((one.limit for one, *_ in made if one.limit), default=own_limit),
            awaits_ready=task.awaits_ready and signals,
            meets=task.awaits_ready and not signals and any(one.meets for one, *_ in made),
            awaits_receipt=task.awaits_receipt and any(one.awaits_receipt for one, *_ in made),
        )

    def _fastest(self, task: Collective) -> Collective:
        """Time each candidate alone on the fabric. Among equals, the first listed wins."""
        candidates = [
            self._made(spec, replace(task, algorithm=spec.name, tuning=tuning, after=()))
            for spec in ALGORITHMS.values()
            if task.groups.largest <= spec.auto_max_ranks and not self._misfit(spec, task)
            for tuning in dict.fromkeys(map(task.tuning.with_defaults, spec.auto_tunings))
        ]
        if task.groups.largest == 1:
            return candidates[0]
        assert self._timing
        if self._fabric.gpu:
            servers, _ = self._servers(max(task.groups.members, key=len), None)
            candidates = [replace(each, wait_s=self._timing.software_s(each, servers)) for each in candidates]
        plans = [with_tcp_limits(Plan(self._ranks, (candidate,)), self._fabric) for candidate in candidates]
        times_s = self._timing.times_s(plans)
        return next(each for each, time_s in zip(candidates, times_s, strict=True) if time_s <= _AS_FAST * min(times_s))
