"""A simulator's output as its reader returns it: each predicted figure, paired with the measured one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from stepwire.errors import InputError
from stepwire.results.comparison import Compared
from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun

MEDIAN_ITERATION = "iteration time"
MEAN_ITERATION = "mean iteration"
_SAME_COMPUTE = 0.02  # of an iteration


class Pair(NamedTuple):
    name: str
    measured_s: float
    predicted_s: float

    @property
    def error(self) -> float:
        return self.predicted_s / self.measured_s - 1

    def as_json(self) -> Compared:
        return {"name": self.name, "measured_s": self.measured_s, "predicted_s": self.predicted_s, "error": self.error}


@dataclass
class SimulatorResult:
    format: str
    possessive: str  # as in "ASTRA-sim's figure"
    whole: Pair | None = None  # the iteration
    iterations_s: dict[int, float] = field(default_factory=dict)  # where it predicts each
    parts: list[Pair] = field(default_factory=list)  # of the iteration
    ranks: list[Pair] = field(default_factory=list)
    collectives: list[Pair] = field(default_factory=list)
    flows_s: dict[str, Sequence[float]] = field(default_factory=dict)  # one way, by the run's ids
    flow_lines: dict[str, int] = field(default_factory=dict)  # where its file first has each
    why: str | None = None  # one run is slower than the other
    unmatched: int = 0  # of its flows or collectives
    list_unmatched: Callable[[], Iterable[str]] = tuple
    whole_runs: list[tuple[MeasuredRun, Pair]] = field(default_factory=list)  # figures for all of a run's traffic
    on: str | None = None  # what decides by default, if not the iteration
    is_sound: bool = True  # false if it is another run, and that run is not valid
    notes: list[str] = field(default_factory=list)

    def set_iteration(self, run: MeasuredRun, predicted_s: float) -> None:
        self.whole = Pair(MEDIAN_ITERATION, run.typical_s, predicted_s)
        self.whole_runs.append((run, self.whole))

    def compute(self, run: MeasuredRun, compute_s: float) -> None:
        assert self.whole
        ours_s = run.summary["compute_time_s"]
        exposed_s = run.summary["exposed_comm_time_s"]
        breakdown_s = run.summary["breakdown_s"]
        assert ours_s is not None and exposed_s is not None and breakdown_s  # an iteration has finished
        if ours_s:
            self.parts.append(Pair("compute", ours_s, compute_s))
        if exposed_s > 0:
            others_s = breakdown_s["bubble"] + breakdown_s["switching"]
            name = "communication, switching and bubble" if others_s else "exposed communication"
            self.parts.append(Pair(name, exposed_s, self.whole.predicted_s - compute_s))
        if abs(compute_s - ours_s) > _SAME_COMPUTE * run.typical_s:
            self.notes.append("Compute is an input to both, and it differs. Check that they ran the same workload.")

    def not_in_run(self, names: Sequence[str]) -> None:
        self.unmatched = len(names)
        self.list_unmatched = lambda: names


def only(runs: Sequence[MeasuredRun]) -> MeasuredRun:
    if len(runs) > 1:
        problem = "it has a run for each size, which only nccl-tests or another such folder has too"
        raise InputError(f"{runs[0].run.folder.parents[1]}: {problem}; name one of the runs in points/")
    return runs[0]
