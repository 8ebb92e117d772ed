"""Where an iteration's time goes on its busiest rank, and how fast training goes. The flow model uses this too."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from stepwire.monitoring.analysis.iteration_records import gpus_of
from stepwire.monitoring.run_folder.schema import Span, Switching, TaskInfo, TrainingInfo
from stepwire.results.figures import (
    Training,
)

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run

# Each moment counts towards the first of these that is going on. Idle time is a pipeline's bubble, or else "other".
PARTS = ("compute", "switching", "tp", "cp", "ep", "dp", "sync", "other", "pp", "bubble")
Stall = tuple[set[int], float, float]  # the GPUs whose traffic waited for a switching, from when and until when
_AS_BUSY = 0.995


def began_s(task: TaskInfo, span: Span, starts_s: Mapping[tuple[int, int], float]) -> float:
    """When a span's communication began. A pipeline receiver's wait for its sender is not network time."""
    if task.parallelism != "pp":
        return span.start_s
    return max(starts_s.get((span.task, rank), 0) for group in task.groups if span.rank in group for rank in group)


def stalls_in(run: "Run", iteration: int) -> list[Stall]:
    own = (each for each in run.records(Switching) if each.iteration == iteration)
    return [(gpus_of(each), each.end_s - each.stall_s - each.slot_wait_s, each.end_s) for each in own]


def busiest_ranks_periods(
    tasks: Sequence[TaskInfo], spans: Sequence[Span], stalls: Iterable[Stall], start_s: float, end_s: float
) -> Iterator[tuple[str, float, float]]:
    """One iteration of the busiest rank from its start to its end, as periods that are each one of `PARTS`."""
    computed_s: dict[int, float] = defaultdict(float)
    for span in spans:
        computed_s[span.rank] += span.end_s - span.start_s if tasks[span.task].is_compute else 0.0
    most_s = max(computed_s.values(), default=0.0)
    rank = min((rank for rank, total_s in computed_s.items() if total_s >= _AS_BUSY * most_s), default=0)
    starts_s = {(span.task, span.rank): span.start_s for span in spans if tasks[span.task].parallelism == "pp"}
    periods = [("switching", since_s, until_s) for gpus, since_s, until_s in stalls if rank in gpus]
    for span in spans:
        if span.rank == rank and not tasks[span.task].idle:
            task = tasks[span.task]
            since_s = began_s(tasks[span.task], span, starts_s)
            periods.append(("compute" if task.op == "compute" else task.parallelism or "other", since_s, span.end_s))
    changes = [each for part, a, b in periods if a < b for each in ((a, part, 1), (b, part, -1))]
    going: Counter[str] = Counter()
    now_s = start_s
    for at_s, part, change in sorted([*changes, (end_s, "", 0)]):
        at_s = min(max(at_s, start_s), end_s)
        yield next((each for each in PARTS if going[each]), "bubble" if starts_s else "other"), now_s, at_s
        going[part] += change
        now_s = at_s


def breakdown(
    tasks: Sequence[TaskInfo], spans: Sequence[Span], stalls: Iterable[Stall], start_s: float, end_s: float
) -> dict[str, float]:
    """The time in each of `PARTS`. They add up to the iteration's length."""
    totals_s = dict.fromkeys(PARTS, 0.0)
    for part, since_s, until_s in busiest_ranks_periods(tasks, spans, stalls, start_s, end_s):
        totals_s[part] += until_s - since_s
    return totals_s


def local_end_s(tasks: Sequence[TaskInfo], spans: Iterable[Span]) -> float:
    """When everything but the sync between sites had ended."""
    return max(span.end_s for span in spans if tasks[span.task].phase != "sync")


def training_figures(info: TrainingInfo, local_s: float, syncing_s: float) -> Training:
    """Throughput over a whole period: one step that syncs between sites, and the steps that do not."""
    step_s = ((info.sync_every - 1) * local_s + syncing_s) / info.sync_every
    return {
        "tokens_per_iteration": info.tokens,
        "sync_every": info.sync_every,
        "local_step_s": local_s,
        "syncing_step_s": syncing_s,
        "mean_step_s": step_s,
        "tokens_per_s": info.tokens / step_s,
        "train_tokens": info.train_tokens,
        "time_to_train_s": info.train_tokens and info.train_tokens / info.tokens * step_s,
    }
