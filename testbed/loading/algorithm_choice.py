"""Fits each collective's algorithm to its groups on this fabric, and picks one where it is `auto`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError
from stepwire.testbed.loading.grids import Grids
from stepwire.workloads.algorithms.catalogue import CHUNKED, FIXED, NAMES, make, misfit, operations
from stepwire.workloads.plan.schedule import Call, Method
from stepwire.workloads.plan.tasks import Collective, Compute, Key, Plan, Task, Tuning

_CHUNKS_TRIED = (1, 8, 64)
_MAX_DIRECT_RANKS = 256  # ranks; beyond that, timing every pair would take long and direct does not win

Judge = Callable[[Sequence[Plan]], Sequence[float]]  # each plan's time by one model, or infinity if it cannot run


class AlgorithmChooser:
    def __init__(self, fabric: Fabric, judge: Judge, key_of_job: Callable[[int], Key]) -> None:
        self._judge, self._key_of_job, self._ranks = judge, key_of_job, fabric.gpus
        self._grid = cache(Grids(fabric).of)
        self._fitted: dict[object, Collective] = {}
        self.picked: dict[str, str] = {}  # by task: what `auto` chose

    def fit(self, plan: Plan) -> Plan:
        """Raises `SettingError` for an algorithm that does not fit."""
        return replace(plan, tasks=tuple(map(self._task, plan.tasks)))

    def _task(self, task: Task) -> Task:
        if isinstance(task, Compute) or (task.algorithm in FIXED and task.op in operations(task.algorithm)):
            return task
        if (key := (task.groups, task.op, task.size_bytes, task.algorithm, task.tuning)) not in self._fitted:
            self._fitted[key] = self._best(task) if task.algorithm == "auto" else self._checked(task)
        like = self._fitted[key]
        if task.algorithm == "auto":
            self.picked[task.name] = like.algorithm + f" with chunks: {like.tuning.chunks}" * (
                like.algorithm in CHUNKED
            )
        return replace(task, algorithm=like.algorithm, tuning=like.tuning, methods=like.methods, parts=like.parts)

    def _calls(self, task: Collective) -> Iterator[tuple[int, Call]]:
        groups = (group for group in task.groups.members if len(group) > 1)
        return ((group[0], Call(task.op, len(group), task.size_bytes, self._grid(group))) for group in groups)

    def _misfit(self, name: str, task: Collective) -> str | None:
        if task.op not in operations(name):
            return f"{name} cannot do {task.op}"
        return next(filter(None, (misfit(name, call) for _, call in self._calls(task))), None)

    def _checked(self, task: Collective) -> Collective:
        key = (*self._key_of_job(task.job), *task.origin)
        if problem := self._misfit(task.algorithm, task):
            fitting = ", ".join(name for name in NAMES if not self._misfit(name, task))
            raise SettingError(key, f"{problem}; use one of: {fitting}")
        if task.algorithm in NAMES:
            return self._made(task)
        try:
            return self._made(task)
        except Exception as error:
            problem = f'{task.algorithm} failed on "{task.name}" ({type(error).__name__}: {error})'
            raise SettingError(key, f"{problem}; correct the algorithm") from error

    def _made(self, task: Collective) -> Collective:
        if task.algorithm in FIXED:
            return task
        method = cache(lambda call: Method(make(task.algorithm, call, task.tuning), call.grid))
        methods = {first: method(call) for first, call in self._calls(task)}
        return replace(task, methods=methods, parts=max((each.algorithm.parts for each in methods.values()), default=1))

    def _best(self, task: Collective) -> Collective:
        """Each is timed alone on the fabric. Among equals, the first listed wins."""
        names = [name for name in NAMES if name != "gloo" and not self._misfit(name, task)]
        names = [name for name in names if name != "direct" or task.groups.largest <= _MAX_DIRECT_RANKS]
        asked = task.tuning
        candidates = [
            self._made(replace(task, algorithm=name, tuning=Tuning(chunks, asked.chunk_order), after=()))
            for name in names
            for chunks in ((asked.chunks,) if asked.chunks or name not in CHUNKED else _CHUNKS_TRIED)
        ]
        if task.groups.largest == 1:
            return candidates[0]
        times_s = self._judge([Plan(self._ranks, (candidate,)) for candidate in candidates])
        return next(each for each, time_s in zip(candidates, times_s, strict=True) if time_s <= 1.001 * min(times_s))
