"""A run's measurements, in the form in which predictions are compared with them."""

import re
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import NamedTuple

from stepwire.errors import InputError
from stepwire.monitoring.analysis.summary import completed_flows, summarise
from stepwire.monitoring.analysis.tables import collective_times
from stepwire.monitoring.run_folder.reader import Run, runs_in
from stepwire.monitoring.run_folder.schema import Flow

_PHASE = re.compile(r" \[chunk \d+, phase \d+\]$")


class MeasuredCollective(NamedTuple):
    """A collective, with all of its chunks and phases."""

    name: str
    op: str | None  # of one that is whole
    size_bytes: int
    ranks: int
    time_s: float
    run: "MeasuredRun"


class MeasuredRun:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.manifest = run.manifest
        self.summary = summarise(run)
        if not run.iterations:
            raise InputError(f"{run.folder}: no iteration finished ({self.summary['reasons'][0]}); run it again")
        self.iterations_s = {record.iteration: record.time_s for record in run.iterations}
        self.typical_s = median(self.iterations_s.values())

    @cached_property
    def flows(self) -> dict[str, list[Flow]]:
        """Each flow in every iteration, in the order of their first starts."""
        flows = defaultdict(list)
        for flow in sorted(completed_flows(self.run), key=lambda flow: flow.start_s):
            flows[flow.flow_id].append(flow)
        return dict(flows)

    @cached_property
    def rank_ends_s(self) -> dict[int, float]:
        starts_s = {each.iteration: each.start_s for each in self.run.iterations}
        ends_s: defaultdict[int, dict[int, float]] = defaultdict(dict)
        for span in sorted(self.run.spans, key=lambda span: span.end_s):
            if span.iteration in starts_s:
                ends_s[span.rank][span.iteration] = span.end_s - starts_s[span.iteration]
        return {rank: median(each.values()) for rank, each in ends_s.items()}

    @cached_property
    def collectives(self) -> dict[str, MeasuredCollective]:
        """Each collective's median time on its slowest group. A repeated name gets " #2", and so on."""
        tasks = self.manifest.tasks
        names: dict[int, str] = {}
        seen: Counter[str] = Counter()
        for index, task in enumerate(tasks):
            seen[task.name] += 1
            names[index] = _PHASE.sub("", task.name) + (f" #{seen[task.name]}" if seen[task.name] > 1 else "")
        periods: dict[str, dict[int, list[tuple[float, float]]]] = defaultdict(lambda: defaultdict(list))
        first = {name: tasks[index] for index, name in reversed(names.items())}
        for each in collective_times(self.run):
            if each.iteration in self.iterations_s:
                periods[names[each.task]][each.iteration].append((each.start_s, each.end_s))
        found = {}
        for name, by_iteration in periods.items():
            task = first[name]
            cut = _PHASE.search(first[name].name)
            times_s = (
                max(end_s for _, end_s in some) - min(some)[0] if cut else max(b - a for a, b in some)
                for some in by_iteration.values()
            )
            found[name] = MeasuredCollective(
                name, None if cut else task.op, task.size_bytes, len(task.groups[0]), median(times_s), self
            )
        return found


def measured_in(folder: Path) -> list[MeasuredRun]:
    """One run, or one for each size of a collective."""
    return [MeasuredRun(run) for run in runs_in(folder)]
