"""Makes each collective's algorithm for its groups on this fabric, and picks the fastest where it is `auto`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from stepwire.emulator.graph.fabric import Fabric
from stepwire.errors import SettingError
from stepwire.testbed.loading.grids import Grids
from stepwire.workloads.algorithms.catalogue import ALGORITHMS, FIXED, AlgorithmSpec, algorithm_named
from stepwire.workloads.plan.schedule import Call, Method
from stepwire.workloads.plan.tasks import Collective, Compute, Key, Plan, Task

PlanTimer = Callable[[Sequence[Plan]], Sequence[float]]  # each plan's time by one model, or infinity if it cannot run


class AlgorithmChooser:
    def __init__(self, fabric: Fabric, time_plans: PlanTimer, key_of_job: Callable[[int], Key]) -> None:
        self._time_plans, self._key_of_job, self._ranks = time_plans, key_of_job, fabric.gpus
        self._grid = cache(Grids(fabric).of)
        self._fitted: dict[object, Collective] = {}
        self.picked: dict[str, str] = {}  # by task: what `auto` chose

    def fit(self, plan: Plan) -> Plan:
        """Raises `SettingError` for an algorithm that does not fit."""
        return replace(plan, tasks=tuple(map(self._task, plan.tasks)))

    def _task(self, task: Task) -> Task:
        if isinstance(task, Compute) or (task.algorithm in FIXED and task.op in FIXED[task.algorithm].ops):
            return task
        if (key := (task.groups, task.op, task.size_bytes, task.algorithm, task.tuning)) not in self._fitted:
            self._fitted[key] = self._fastest(task) if task.algorithm == "auto" else self._checked(task)
        like = self._fitted[key]
        if task.algorithm == "auto":
            chunked = "chunks" in ALGORITHMS[like.algorithm].tuning_keys
            self.picked[task.name] = (
                f"{like.algorithm} with chunks: {like.tuning.chunks}" if chunked else like.algorithm
            )
        return replace(task, algorithm=like.algorithm, tuning=like.tuning, methods=like.methods, parts=like.parts)

    def _calls(self, task: Collective) -> Iterator[tuple[int, Call]]:
        groups = (group for group in task.groups.members if len(group) > 1)
        return ((group[0], Call(task.op, len(group), task.size_bytes, self._grid(group))) for group in groups)

    def _misfit(self, spec: AlgorithmSpec, task: Collective) -> str | None:
        if task.op not in spec.operations:
            return f"{spec.name} cannot do {task.op}"
        return next(filter(None, (spec.misfit(call) for _, call in self._calls(task))), None)

    def _fitting(self, task: Collective) -> list[AlgorithmSpec]:
        return [spec for spec in ALGORITHMS.values() if not self._misfit(spec, task)]

    def _checked(self, task: Collective) -> Collective:
        key, spec = (*self._key_of_job(task.job), *task.origin), algorithm_named(task.algorithm)
        if problem := self._misfit(spec, task):
            raise SettingError(key, f"{problem}; use one of: {', '.join(each.name for each in self._fitting(task))}")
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
        method = cache(lambda call: Method(spec.make(call, task.tuning), call.grid))
        methods = {first: method(call) for first, call in self._calls(task)}
        return replace(task, methods=methods, parts=max((each.algorithm.parts for each in methods.values()), default=1))

    def _fastest(self, task: Collective) -> Collective:
        """Time each candidate alone on the fabric. Among equals, the first listed wins."""
        candidates = [
            self._made(spec, replace(task, algorithm=spec.name, tuning=tuning, after=()))
            for spec in self._fitting(task)
            if task.groups.largest <= spec.auto_max_ranks
            for tuning in dict.fromkeys(map(task.tuning.with_defaults, spec.auto_tunings))
        ]
        if task.groups.largest == 1:
            return candidates[0]
        times_s = self._time_plans([Plan(self._ranks, (candidate,)) for candidate in candidates])
        return next(each for each, time_s in zip(candidates, times_s, strict=True) if time_s <= 1.001 * min(times_s))
