"""Writes a sweep's table and page, with its spreads and its notes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from stepwire.monitoring.analysis.best import DOUBT_THRESHOLD, best_of
from stepwire.monitoring.analysis.summary import worst_verdict
from stepwire.monitoring.analysis.tables import mappings_to_csv
from stepwire.monitoring.run_folder.files import REPORT, write_atomically
from stepwire.monitoring.views.sentences import listed
from stepwire.monitoring.views.settings import key_words
from stepwire.notices import Notice, note, notes_in, routine
from stepwire.results.sweep import SweepPoint, SweepSummary, model_s, setting_of
from stepwire.testbed.tools.sweeps.definition import Study
from stepwire.testbed.tools.sweeps.outcomes import Outcome, row_of
from stepwire.testbed.tools.sweeps.ranking import INTERRUPTED, NOT_RUN, answer, title_of, work_of
from stepwire.testbed.tools.sweeps.table import DOUBTED, FAR_FROM_THE_BEST, flat_row, marks_alpha_beta, shown_rows
from stepwire.testbed.tools.sweeps.threshold import basis, crossings
from stepwire.testbed.tools.sweeps.values import magnitude

if TYPE_CHECKING:
    from stepwire.monitoring.report.drawing import Plot

AGREEMENT = 0.10
_MAX_NOTES = 8
_NAMED_POINTS = 3


class Findings(NamedTuple):
    summary: SweepSummary
    notices: list[Notice]  # its `notes`
    plots: Sequence["Plot"]


def _spread(rows: Sequence[SweepPoint], column: Literal["seed_spread", "scale_spread"]) -> float | None:
    """Set a column to the longest time ÷ the shortest − 1, if all these rows are valid or all are predicted."""
    verdicts = {row["verdict"] for row in rows}
    is_comparable = verdicts == {"valid"} or (verdicts == {"predicted"} and column == "seed_spread")
    if len(rows) < 2 or not is_comparable:
        return None
    times_s = [row["iteration_time_s"] or model_s(row) or 0.0 for row in rows]
    spread = max(times_s) / min(times_s) - 1
    for row in rows:
        row[column] = spread
    return spread


def _spread_notes(rows: Sequence[SweepPoint], scales: int, repeat: int) -> list[str]:
    firsts = [first + scale for first in range(0, len(rows), scales * repeat) for scale in range(scales)]
    by_seed = [_spread(rows[first : first + scales * repeat : scales], "seed_spread") for first in firsts]
    by_scale = [_spread(rows[first : first + scales], "scale_spread") for first in range(0, len(rows), scales)]
    notes = []
    spreads = [each for each in by_scale if each is not None]
    if spreads:
        agreeing = sum(spread <= AGREEMENT for spread in spreads)
        notes.append(
            f"The scales agree within {AGREEMENT:.0%} at {agreeing} of {len(by_scale)} settings, and differ by "
            f"{max(spreads):.1%} at most.{' Take the others as qualitative.' if agreeing < len(by_scale) else ''}"
        )
    elif scales > 1:
        notes.append("No point is valid at every scale, so the scales cannot be compared.")
    if spreads := [each for each in by_seed if each is not None]:
        notes.append(f"Over {repeat} seeds, a point's longest time is up to {max(spreads):.1%} above its shortest.")
    return notes


def _at_points(study: Study, rows: Sequence[SweepPoint], said: Sequence[Sequence[str]]) -> Iterator[tuple[str, str]]:
    """Each sentence once, alone and with the points that it is about. The first few stand for the rest."""
    places: dict[str, list[str]] = defaultdict(list)
    for row, sentences in zip(rows, said, strict=True):
        for sentence in sentences:
            places[sentence].append(title_of(row, study.keys))
    for sentence, titles in list(places.items())[:_MAX_NOTES]:
        distinct = list(dict.fromkeys(titles))
        where = "; ".join(distinct[:_NAMED_POINTS])
        if len(titles) == len(rows) > 1:
            where = "every point"
        elif len(distinct) > _NAMED_POINTS:
            where += f" and {len(distinct) - _NAMED_POINTS} more"
        yield sentence, f"At {where}: {sentence}"
    if len(places) > _MAX_NOTES:
        yield "", f"{len(places) - _MAX_NOTES} more like these are in each point's own results."


def _notices(
    study: Study, table: str, rows: Sequence[SweepPoint], outcomes: Sequence[tuple[Outcome, Outcome | None]]
) -> Iterator[Notice]:
    for text in _spread_notes(rows, study.scales, study.repeat):
        yield note("spread", text)
    for _, text in _at_points(study, rows, [row["best"]["doubts"] if row["best"] else () for row in rows]):
        yield note("doubts-at-points", f"{DOUBTED} {text}")
    finer = {best["model"] for own, _ in outcomes if (best := best_of(own.predicted)) and best != own.best}
    if finer and not study.model:
        text = f"The {max(finer)} model has not answered every point, so it does not decide. Ask for it with --model."
        yield note("finer-model", text)
    if marks_alpha_beta(rows):
        text = f"Alpha-beta is over {DOUBT_THRESHOLD:.0%} from the model that follows every message."
        yield note("models-disagree", f"{FAR_FROM_THE_BEST} {text}")
    are_routine = {sentence for own, _ in outcomes for sentence in own.routine}
    for sentence, text in _at_points(study, rows, [own.choices for own, _ in outcomes]):
        yield (routine if sentence in are_routine else note)("choices-at-points", text)
    scales = {(row["byte_factor"], row["time_factor"]) for row in rows if row["byte_factor"] and row["marks"] is None}
    if len(scales) > 1 and study.scales == 1:
        yield note("several-scales", f"The points needed {len(scales)} different scales; {table} has each one's.")
    for row, (own, base) in zip(rows, outcomes, strict=True):
        if own.reason:
            subject = "it" if own.verdict == "failed" else "it is"
            yield note("point-not-valid", f"At {title_of(row, study.keys)}, {subject} {own.verdict}: {own.reason}")
        if base and base.reason:
            yield note("baseline-not-valid", f"The baseline is {base.verdict}: {base.reason}")


def write_findings(
    study: Study, folder: Path, table: str, outcomes: Sequence[tuple[Outcome, Outcome | None]]
) -> Findings:
    """Write the sweep's table and report. `outcomes` holds each point's outcome and its baseline's."""
    from stepwire.monitoring.report.study import study_page

    rows = [row_of(point, *both) for point, both in zip(study.points, outcomes, strict=True)]
    notices = list(dict.fromkeys(_notices(study, table, rows, outcomes)))
    works = [work_of(point.scenario) for point in study.points]
    sentences, fastest = answer(rows, study.keys, works, key_words if study.question else str)
    verdicts = [each.verdict for both in outcomes for each in both if each]
    is_unfinished = bool({INTERRUPTED, NOT_RUN} & set(verdicts))
    if study.threshold and not is_unfinished:
        sentences = [*crossings(rows, study.keys, study.threshold), *sentences]
    model = next((own.model for own, _ in outcomes if own.model), None)
    varied = listed([f"the {key_words(key)}" for key in study.keys])
    summary: SweepSummary = {
        "name": study.name,
        "keys": study.keys,
        "verdict": "failed" if is_unfinished else worst_verdict(verdicts),
        "question": study.question or f"How does the iteration time depend on {varied}?",
        "answer": sentences,
        "basis": list(basis(study, rows, model)),
        "model": model,
        "threshold": study.threshold,
        "fastest": fastest,
        "points": rows,
        "notes": notes_in(notices),
        "table": str(folder / table),
        "report": str(folder / REPORT),
    }
    write_atomically(folder / table, mappings_to_csv(list(map(flat_row, rows))))
    first_values = (setting_of(row, study.keys[0]) for row in rows)
    amounts = {text: magnitude(text) for text in first_values}
    page = study_page(summary, shown_rows(study.keys, rows), study.scales, amounts)
    write_atomically(folder / REPORT, page.html())
    return Findings(summary, notices, page.plots)
