"""A sweep's answer in a few sentences: which setting is fastest, among those that do the same work."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from stepwire.monitoring.views.sentences import listed
from stepwire.results.sweep import SweepPoint, model_s, setting_of
from stepwire.testbed.scenario.scenario import Scenario
from stepwire.units import format_time
from stepwire.workloads.kinds.llm.settings import LlmSettings

INTERRUPTED = "interrupted"
NOT_RUN = "not run"
_TIE = {"measured": 0.01, "predicted": 0.001}  # a run's scale may change it by the first
_NAMED = 3
_MOST_KINDS_OF_WORK = 4
_HOW_AND_NOT_WHAT = {"algorithm", "chunks", "chunk_order", "channels"}
_UNSEEN_BY_MODELS = re.compile(r"^transport(\.|$)|\.(buffer|ecn|loss|jitter)$")


Naming = Callable[[str], str]  # what to call a key


class _Setting(NamedTuple):
    """One combination of the varied keys, over its seeds and scales."""

    title: str
    rows: list[int]
    times_s: list[float]
    has_doubts: bool

    @property
    def mean_s(self) -> float:
        return fmean(self.times_s)


class Answer(NamedTuple):
    sentences: list[str]
    fastest: list[int]  # the rows of each setting that wins outright


def _without_algorithms(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_algorithms(each) for key, each in value.items() if key not in _HOW_AND_NOT_WHAT}
    return list(map(_without_algorithms, value)) if isinstance(value, list) else value


def work_of(scenario: Scenario | None) -> object:
    """A key that is equal where an iteration achieves the same, however it is done."""
    if scenario is None:
        return None
    workload = scenario.settings.workload
    plan = scenario.whole_plan
    if isinstance(workload, LlmSettings) and plan.training:
        return workload.model.model_dump_json(), workload.sequence, plan.training.tokens
    work = scenario.settings.model_dump(mode="json", include={"workload", "jobs"})
    return plan.ranks, repr(_without_algorithms(work))


def title_of(row: SweepPoint, keys: Sequence[str], name: Naming = str) -> str:
    return ", ".join(f"{name(key)} = {setting_of(row, key)}" for key in keys)


def _time_s(row: SweepPoint, source: str) -> float | None:
    if source == "measured":
        return row["iteration_time_s"] if row["verdict"] == "valid" else None
    return model_s(row)


def _has_doubts(row: SweepPoint) -> bool:
    return bool(row["best"] and row["best"]["doubts"])


def _settings(
    rows: Sequence[SweepPoint], numbers: Sequence[int], keys: Sequence[str], source: str, name: Naming
) -> list[_Setting]:
    """Fastest first."""
    by_title: defaultdict[str, list[int]] = defaultdict(list)
    for number in numbers:
        if _time_s(rows[number], source):
            by_title[title_of(rows[number], keys, name)].append(number)
    settings = [
        _Setting(
            title=title,
            rows=own,
            times_s=[_time_s(rows[number], source) or 0.0 for number in own],
            has_doubts=source == "predicted" and any(_has_doubts(rows[number]) for number in own),
        )
        for title, own in by_title.items()
    ]
    return sorted(settings, key=lambda setting: setting.mean_s)


def _ranked(settings: Sequence[_Setting], source: str) -> Answer:
    first = settings[0]
    last = settings[-1]
    tied = [setting for setting in settings if setting.mean_s <= first.mean_s * (1 + _TIE[source])]
    time = f"a {source} mean iteration of {format_time(first.mean_s)}"
    if len(tied) == len(settings):
        return Answer([f"All {len(settings)} points tie, with {time}."], [])
    names = [setting.title for setting in tied[:_NAMED]]
    if len(tied) > 1:
        more = f"; and {len(tied) - _NAMED} more" if len(tied) > _NAMED else ""
        sentence = f"{len(tied)} points tie as the fastest, with {time}: {'; '.join(names)}{more}."
    else:
        sentence = f"The fastest point is {first.title}, with {time}."
    sentence += f" The slowest takes {format_time(last.mean_s)}."
    if len(tied) == 1 and max(first.times_s) > min(settings[1].times_s):
        sentence += f" Its repeats overlap with those of {settings[1].title}, so more of them may change the order."
    if first.has_doubts:
        sentence += " That prediction has doubts, which are listed below."
    return Answer([sentence], first.rows if len(tied) == 1 else [])


def _unseen_keys(rows: Sequence[SweepPoint], keys: Sequence[str]) -> Iterator[str]:
    """Keys that the models leave out, and that indeed changed no prediction."""
    for key in filter(_UNSEEN_BY_MODELS.search, keys):
        others = [other for other in (*keys, "seed") if other != key]
        times_s: defaultdict[str, set[float | None]] = defaultdict(set)
        for row in rows:
            times_s[title_of(row, others)].add(_time_s(row, "predicted"))
        if len({setting_of(row, key) for row in rows}) > 1 and all(
            len(each - {None}) <= 1 for each in times_s.values()
        ):
            yield key


def answer(rows: Sequence[SweepPoint], varied: Sequence[str], works: Sequence[object], name: Naming = str) -> Answer:
    """Valid runs are ranked, or where there are none the predictions. The two are never ranked together."""
    if unfinished := sum(row["verdict"] in (INTERRUPTED, NOT_RUN) for row in rows):
        return Answer([f"Interrupted, {len(rows) - unfinished} of {len(rows)} points. Nothing is ranked yet."], [])
    source = "measured" if any(row["verdict"] == "valid" for row in rows) else "predicted"
    unseen = list(_unseen_keys(rows, varied)) if source == "predicted" else []
    sentences = (
        [f"The models cannot see {listed(list(map(name, unseen)))}, so only a run can tell those points apart."]
        if unseen
        else []
    )
    keys = [key for key in varied if key not in (*unseen, "seed")]
    by_work: defaultdict[object, list[int]] = defaultdict(list)
    for number, work in enumerate(works):
        if work is not None:
            by_work[work].append(number)
    rankable = [(numbers, _settings(rows, numbers, keys, source, name)) for numbers in by_work.values()]
    rankable = [(numbers, settings) for numbers, settings in rankable if len(settings) > 1]
    if len(by_work) > 1:
        how = "so each kind is ranked alone" if 0 < len(rankable) <= _MOST_KINDS_OF_WORK else "so they are not ranked"
        sentences.append(f"The points do different work, {how}.")
    fastest = []
    if len(rankable) <= _MOST_KINDS_OF_WORK:
        for numbers, settings in rankable:
            ranked = _ranked(settings, source)
            fixed = [key for key in keys if len({setting_of(rows[number], key) for number in numbers}) == 1]
            lead = f"With {title_of(rows[numbers[0]], fixed, name)}: " if len(by_work) > 1 and fixed else ""
            sentences += [lead + sentence for sentence in ranked.sentences]
            fastest += ranked.fastest
    return Answer(sentences, fastest)
