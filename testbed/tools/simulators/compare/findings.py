"""The comparison itself: errors, the distance between FCT distributions, and whether the tolerance is met."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from stepwire.errors import InputError
from stepwire.monitoring.analysis.statistics import percentile
from stepwire.monitoring.analysis.tables import to_csv
from stepwire.monitoring.run_folder.files import REPORT, write_atomically
from stepwire.monitoring.run_folder.outputs import PAGE_MARK, check_named_page, check_unnamed
from stepwire.results.comparison import Compared, ComparisonSummary, FctComparison
from stepwire.rows import Rows
from stepwire.testbed.run.runner import Result
from stepwire.testbed.tools.simulators.compare.bounds import beats_the_run, bound_violations
from stepwire.testbed.tools.simulators.compare.detection import read_result
from stepwire.testbed.tools.simulators.compare.measured import measured_in
from stepwire.testbed.tools.simulators.compare.simulator_result import MEAN_ITERATION, MEDIAN_ITERATION, Pair
from stepwire.units import format_time, share_of

if TYPE_CHECKING:
    from stepwire.monitoring.report.drawing import Plot

_LISTED = 20
Times = NDArray[np.float64]


def distances(a: Times, b: Times) -> tuple[float, float]:
    """The Wasserstein and Kolmogorov-Smirnov distances between two sorted samples.

    >>> distances(np.array([1.0, 2.0]), np.array([2.0, 5.0]))
    (2.0, 0.5)
    """
    points = np.sort(np.concatenate([a, b]))
    gaps = abs(np.searchsorted(a, points, "right") / len(a) - np.searchsorted(b, points, "right") / len(b))
    return float(gaps[:-1] @ np.diff(points)), float(gaps.max())


def _share(percentile_name: str) -> float:
    return 1.0 if percentile_name == "max" else float(percentile_name[1:]) / 100


class Comparison:
    def __init__(self, folder: Path, against: Path) -> None:
        self._folder = folder
        self._against = against
        self._runs = measured_in(folder)
        result = read_result(against, self._runs)
        run = self._runs[0]
        self._result = result
        self._run = run
        ours = {flow_id: [flow.fct_s for flow in run.flows[flow_id]] for flow_id in result.flows_s}
        self._flows = [Pair(name, median(ours[name]), median(each)) for name, each in result.flows_s.items()]
        self._samples = [np.sort(np.fromiter(chain(*each.values()), float)) for each in (ours, result.flows_s)]
        self._unpredicted = [flow_id for flow_id in run.flows if flow_id not in ours] if ours else []
        self._iterations = [
            Pair(f"iteration {number}", time_s, result.iterations_s.get(number, result.whole.predicted_s))
            for number, time_s in run.iterations_s.items()
            if result.whole and result.whole.name in (MEDIAN_ITERATION, MEAN_ITERATION)
            if number in result.iterations_s or not result.iterations_s
        ]

    def _percentile(self, name: str) -> Pair:
        return Pair(f"FCT {name}", *(float(percentile(each, _share(name))) for each in self._samples))

    def _deciding(self, on: str) -> Pair:
        result = self._result
        if on not in ("iteration", "collectives", "max") and not re.fullmatch(r"p[0-9]{1,2}(\.[0-9]+)?", on):
            raise InputError(f'--on: "{on}" is not a choice; use iteration, collectives, max, or a percentile like p99')
        able = {"iteration": result.whole, "collectives": result.collectives, "p99": self._flows}
        if not able.get(on, self._flows):
            others = ", ".join(name for name, there in able.items() if there) or "another prediction"
            raise InputError(f"--on: {self._against} has nothing for {on} that the run has too; use {others}")
        if on == "iteration" and result.whole:
            return result.whole
        return (
            max(result.collectives, key=lambda pair: abs(pair.error)) if on == "collectives" else self._percentile(on)
        )

    def _described(self, flow: Pair) -> Compared:
        plan = self._run.run.planned[flow.name]
        text = f"from rank {plan.src} to rank {plan.dst}, of {plan.bytes:,} bytes"
        if line := self._result.flow_lines.get(flow.name):
            text += f", on line {line:,} of {self._against.name}"
        return {**flow.as_json(), "described": text}

    def _fct(self) -> FctComparison | None:
        if not self._flows:
            return None
        area_s, gap = distances(*self._samples)
        errors = [abs(pair.error) for pair in self._flows]
        return {
            "matched": len(self._flows),
            "percentiles": [self._percentile(name).as_json() for name in ("p50", "p99", "max")],
            "median_absolute_error": median(errors),
            "worst": [
                self._described(pair) for pair in sorted(self._flows, key=lambda pair: -abs(pair.error))[:_LISTED]
            ],
            "wasserstein_s": area_s,
            "wasserstein": area_s / float(self._samples[0].mean()),
            "kolmogorov_smirnov": gap,
        }

    def _too_little(self, on: str, deciding: Pair, tolerance: float) -> list[str]:
        """A note, if the figure that decides covers too little of the run to pass it."""
        if on == "iteration":
            return []
        what = "flows"
        matched = len(self._flows)
        whole = len(self._run.flows)
        if on == "collectives":
            ours = [each for run in self._runs for each in run.collectives.values()]
            if self._result.format == "nccl-tests":  # which times one operation
                timed = {pair.name.partition(" ")[0] for pair in self._result.collectives}
                ours = [each for each in ours if each.op in timed]
            what = "collectives"
            matched = len(self._result.collectives)
            whole = len(ours)
        only = f"Only {matched:,} of the run's {whole:,} {what} are matched"
        if 2 * matched <= whole:
            return [f"{only}, which is too few to pass. Give them all."]
        if on != "collectives":
            every_s = percentile([flow.fct_s for flows in self._run.flows.values() for flow in flows], _share(on))
            if abs(deciding.measured_s / every_s - 1) > tolerance:
                return [f"{only}, and their {on} is not that of all the flows, {format_time(every_s)}. Give them all."]
        return []

    def findings(self, on: str | None, tolerance: float) -> ComparisonSummary:
        result = self._result
        on = (on or result.on or "iteration").lower()
        deciding = self._deciding(on)
        unsound = [run.summary for run in self._runs if run.summary["verdict"] != "valid"]
        notes = result.notes + [f"The run is {each['verdict']}: {each['reasons'][0]}" for each in unsound]
        scales = [run.manifest.scale for run in self._runs]
        whole = on in ("iteration", "collectives")
        coarse = max(each.iteration_distortion if whole else each.fct_distortion for each in scales)
        if coarse > tolerance / 2:
            notes.append(
                f"The run's scale may lengthen this by {coarse:.1%}. Lower scale.distortion for this tolerance."
            )
        if (result.unmatched and self._flows) or self._unpredicted:
            notes.append("FCTs are compared over the flows that both have.")
        impossible = list(bound_violations(result, self._run))
        unjudged = self._too_little(on, deciding, tolerance)
        if result.format == "nccl-tests":  # what was measured is possible
            notes = [*map(beats_the_run, impossible[-1:]), *notes]
            impossible = []
        verdict = "within" if abs(deciding.error) <= tolerance and not impossible else "outside"
        if unsound or not result.is_sound or (unjudged and verdict == "within"):
            verdict = "inconclusive"
        return {
            "run": str(self._folder),
            "against": str(self._against),
            "format": result.format,
            "verdict": verdict,
            "on": on,
            "tolerance": tolerance,
            **deciding.as_json(),
            "whole": result.whole.as_json() if result.whole else None,
            "parts": [pair.as_json() for pair in result.parts],
            "iterations": [pair.as_json() for pair in self._iterations],
            "ranks": [pair.as_json() for pair in result.ranks],
            "collectives": [pair.as_json() for pair in result.collectives],
            "fct": self._fct(),
            "only_predicted": {"count": result.unmatched, "first": list(islice(result.list_unmatched(), _LISTED))},
            "only_measured": {"count": len(self._unpredicted), "first": self._unpredicted[:_LISTED]},
            "impossible": impossible,
            "why": result.why,
            "notes": [*unjudged, *notes],
        }

    def _tables(self) -> dict[str, list[Pair]]:
        result = self._result
        return {
            "parts": result.parts,
            "iterations": self._iterations,
            "ranks": result.ranks,
            "collectives": result.collectives,
            "flows": self._flows,
        }

    def rows(self) -> Iterator[Sequence[object]]:
        yield "kind", "name", "measured_s", "predicted_s", "error"
        for kind, pairs in ({"whole": [self._result.whole] if self._result.whole else []} | self._tables()).items():
            yield from ((kind, *pair, pair.error) for pair in pairs)
        yield from (("only_measured", name, None, None, None) for name in self._unpredicted)
        yield from (("only_predicted", name, None, None, None) for name in self._result.list_unmatched())

    def check_outputs(self, page: Path, is_named: bool) -> None:
        fix = "give the page another name with --output"
        check_named_page(page, "--output")
        table = page.with_suffix(".csv")
        if self._against.resolve() in (page.resolve(), table.resolve()):
            raise InputError(f"--output: {page} and its CSV would replace a file that is needed; choose another name")
        if not is_named:
            check_unnamed(page, PAGE_MARK, fix)
        check_unnamed(table, to_csv(islice(self.rows(), 1)).strip().encode(), fix)
        if table.exists() and not page.exists():
            raise InputError(f"{table} belongs to no page here, and would be replaced; {fix}")

    def write(self, findings: ComparisonSummary, page: Path) -> Sequence["Plot"]:
        """Write the page, and beside it every figure as CSV. Returns the page's plots."""
        from stepwire.monitoring.report.compare import comparison_page

        flows_s = np.array([pair[1:] for pair in self._flows])
        write_atomically(page.with_suffix(".csv"), to_csv(self.rows()))
        report = self._folder.resolve() / REPORT
        address = quote(os.fsencode(os.path.relpath(report, page.resolve().parent))) if report.exists() else None
        content = comparison_page(findings, self._samples, flows_s, address)
        write_atomically(page, content.html())
        return content.plots


def compare(
    run: Result | str | os.PathLike[str],
    against: Result | str | os.PathLike[str],
    *,
    tolerance: str | float = "5%",
    on: str | None = None,
) -> Rows[ComparisonSummary]:
    """Set a simulator's output, or another run, beside a run. There is a row for each figure. Nothing is written."""
    comparison = Comparison(*(each.folder if isinstance(each, Result) else Path(each) for each in (run, against)))
    findings = comparison.findings(on, share_of(tolerance, "tolerance"))
    titles, *rows = comparison.rows()
    return Rows((dict(zip(map(str, titles), row, strict=True)) for row in rows), findings)
