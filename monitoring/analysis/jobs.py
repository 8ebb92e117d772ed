"""Each job's own iterations, where several share a fabric."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run


class JobIteration(NamedTuple):
    """One of a job's iterations. The first starts with the job's first rank, and each later one when the last ends."""

    job: str
    iteration: int
    turn: int
    start_s: float
    end_s: float
    iteration_time_s: float
    compute_time_s: float  # on its busiest rank


def job_iterations(run: "Run") -> list[JobIteration]:
    starts_s: dict[tuple[int, int, int], float] = {}
    ends_s: dict[tuple[int, int, int], float] = defaultdict(float)
    computed_s: dict[tuple[int, int, int], dict[int, float]] = defaultdict(lambda: defaultdict(float))
    if run.manifest.jobs:
        for span in run.spans:
            task = run.manifest.tasks[span.task]
            key = span.iteration, task.job, task.turn
            starts_s[key] = min(starts_s.get(key, span.start_s), span.start_s)
            ends_s[key] = max(ends_s[key], span.end_s)
            computed_s[key][span.rank] += span.end_s - span.start_s if task.is_compute else 0.0
    result = []
    for iteration in (record.iteration for record in run.iterations):
        for number, job in enumerate(run.manifest.jobs):
            for turn in range(job.repeat):
                key = iteration, number, turn
                start_s = ends_s[iteration, number, turn - 1] if turn else starts_s[key]
                own = JobIteration(
                    job=job.name,
                    iteration=iteration,
                    turn=turn,
                    start_s=start_s,
                    end_s=ends_s[key],
                    iteration_time_s=ends_s[key] - start_s,
                    compute_time_s=max(computed_s[key].values()),
                )
                result.append(own)
    return result


def busy_times_s(run: "Run") -> dict[int, list[float]]:
    """For each iteration of the run, how long each job ran."""
    totals_s: dict[int, dict[str, float]] = {record.iteration: defaultdict(float) for record in run.iterations}
    for turn in job_iterations(run):
        totals_s[turn.iteration][turn.job] += turn.iteration_time_s
    return {iteration: list(by_job.values()) for iteration, by_job in totals_s.items()}
