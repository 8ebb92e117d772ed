"""From a profile's files to a trace of one step, with notes on what was inferred."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from stepwire.notices import Notice, note, warning
from stepwire.settings import MAX_GPUS
from stepwire.units import format_time
from stepwire.workloads.profiler.events import CpuEvent, RankProfile, read_profile
from stepwire.workloads.profiler.files import ProfileError, checked_size
from stepwire.workloads.profiler.step import StepFacts, timeline_of
from stepwire.workloads.trace.alike_ranks import tiled
from stepwire.workloads.trace.matching import matched
from stepwire.workloads.trace.timeline import Timeline
from stepwire.workloads.trace.trace import Trace

_KEY = "workload.trace"
_EQUALLY_LONG = 1.02
_ASSUMED = {
    "unnamed": "{} calls name no group, and are taken to span all ranks.",
    "neighbours": "{} calls name no group. Their shapes give its size, and it is taken to be neighbouring ranks.",
    "shortened": "{} calls list only some of their ranks. The others are taken to follow at the same step.",
}


def _step_of(profile: RankProfile, number: int | None) -> CpuEvent:
    if number is None and not profile.steps and profile.cpu_calls:
        return CpuEvent(profile.cpu_calls[0].start, max(call.end for call in profile.cpu_calls) + 1e-3, 0, "the file")
    if number not in profile.steps:
        held = f"only {', '.join(map(str, sorted(profile.steps)))}" if profile.steps else "none"
        raise ProfileError(f"{profile.path} lacks step {number}, and has {held}; give files of one run, and one `step`")
    return profile.steps[number or 0]


def _typical_step(profile: RankProfile) -> int | None:
    """The one of median length."""
    by_length = sorted(profile.steps, key=lambda number: profile.steps[number].end - profile.steps[number].start)
    return by_length[(len(by_length) - 1) // 2] if by_length else None


def _standing_for_all(timelines: dict[int, Timeline], ranks: int) -> list[Timeline]:
    for timeline in timelines.values():
        sends = (item.call for item in timeline.items if item.call and item.call.op == "send")
        if missing := sorted({rank for call in sends for rank in call.members} - set(timelines)):
            problem = f"{timeline.source} exchanges data with rank {missing[0]}, whose file is absent"
            raise ProfileError(f"{problem}; a pipeline needs that rank's too, and so on for each stage")
    in_order = [timelines[rank] for rank in sorted(timelines)]
    has_sends = any(item.call and item.call.op == "send" for timeline in in_order for item in timeline.items)
    return in_order if has_sends or tiled(sorted(timelines), range(ranks)) else in_order[:1]


def _starts_s(facts: Sequence[StepFacts]) -> list[float]:
    """When each rank began the step. Hosts' clocks differ, but a call ends at one time for all of its ranks.

    Where the step took every rank equally long, any lead lasts from step to step and costs nothing.
    """
    times_s = [each.time_s for each in facts]
    if max(times_s) <= _EQUALLY_LONG * min(times_s):
        return [0.0] * len(facts)
    ends_s: dict[object, float] = {}
    starts_s: dict[int, float] = {}
    while len(starts_s) < len(facts):
        left = [number for number in range(len(facts)) if number not in starts_s]
        number = next((each for each in left if not ends_s.keys().isdisjoint(facts[each].first_ends_s)), left[0])
        own_s = facts[number].first_ends_s
        starts_s[number] = next((ends_s[group] - own_s[group] for group in own_s if group in ends_s), 0.0)
        ends_s = {group: starts_s[number] + end_s for group, end_s in own_s.items()} | ends_s
    return [starts_s[number] - min(starts_s.values()) for number in range(len(facts))]


def _notices(step: CpuEvent, step_s: float, apart_s: float, ranks: int, facts: Sequence[StepFacts]) -> Iterator[Notice]:
    text = f"This replays {step.name}, which took {format_time(step_s)}. Kernels and the CPU keep their recorded times."
    used = len(facts)
    if apart_s:
        text += f" The ranks began it up to {format_time(apart_s)} apart, and that is kept too."
    if used < ranks:
        text += (
            f" {used} of the {ranks:,} ranks' files stand for all, so a recorded call includes its wait for the rest."
        )
    yield note("profile", text, _KEY)
    if inferred := sum(each.inferred_waits for each in facts):
        text = f"The profile has no waits between streams, so {inferred:,} were inferred from the kernels' times and "
        yield note("inferred-waits", text + "the CPU's calls.", _KEY)
    for name, calls in sum((each.assumed for each in facts), Counter[str]()).items():
        yield note(f"groups-{name}", _ASSUMED[name].format(f"{calls:,}"), _KEY)
    if fixed_s := facts[0].fixed_s:
        listed = ", ".join(f"{name} ({format_time(time_s)})" for name, time_s in list(fixed_s.items())[:4])
        text = f"These kernels communicate outside NCCL, and keep their recorded time on every fabric: {listed}."
        yield warning("traffic-kept-fixed", text, _KEY)


def read_profiles(paths: Sequence[Path], step: int | None) -> Trace:
    """Raises `ProfileError`."""
    return _read(tuple((path, path.stat().st_mtime_ns) for path in paths), step)


@lru_cache(maxsize=2)
def _read(files: tuple[tuple[Path, int], ...], number: int | None) -> Trace:
    """Only one file's events are held at a time."""
    timelines: dict[int, Timeline] = {}
    facts: dict[int, StepFacts] = {}
    ranks = None
    for path, _ in files[1:]:
        checked_size(path)
    for path, _ in files:
        profile = read_profile(path)
        if profile.ranks != (ranks or profile.ranks) or not 0 <= profile.rank < profile.ranks <= MAX_GPUS:
            raise ProfileError(f"{path} is from rank {profile.rank} of {profile.ranks}; give the files of one job")
        if profile.rank in timelines:
            both = f"{timelines[profile.rank].source} and {path.name} are both from rank {profile.rank}"
            raise ProfileError(f"{both}; keep one file for each rank, in a folder of their own")
        if ranks is None and number is None:
            number = _typical_step(profile)
        ranks = profile.ranks
        step = _step_of(profile, number)
        timelines[profile.rank], facts[profile.rank] = timeline_of(profile, step)
    assert ranks
    used = _standing_for_all(timelines, ranks)
    own_facts = [facts[each.rank] for each in used]
    starts_s = _starts_s(own_facts)
    for timeline, start_s in zip(used, starts_s, strict=True):
        timeline.items[0].duration_s = start_s
    step_s = max(start_s + each.time_s for start_s, each in zip(starts_s, own_facts, strict=True))
    try:
        trace = matched(used, ranks)
    except ValueError as error:
        raise ProfileError(f"{error}; give every rank's file from one run, or one from each pipeline stage") from None
    notices = _notices(step, step_s, max(starts_s), ranks, own_facts)
    return replace(trace, recorded_s=step_s, notices=tuple(notices))
