"""SimAI's EndToEnd.csv: a summary, then a row for each layer. Its times are microseconds."""

import re
from collections.abc import Sequence

from stepwire.tabular import cells_of, column_name, with_decimal_point
from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun
from stepwire.testbed.tools.simulators.compare.simulator_result import Pair, SimulatorResult, only
from stepwire.testbed.tools.simulators.formats.layers import collective_name
from stepwire.testbed.tools.simulators.formats.text import TextFile, without_prefix

SIGNATURE = re.compile(r"fwd exposed comm|expose dp comm", re.IGNORECASE)


def _rows(file: TextFile) -> list[tuple[int, list[str]]]:
    header = next(line for line in file.lines if SIGNATURE.search(line))
    separator = max(",;\t", key=header.count)
    rows = []
    for number, line in enumerate(file.lines, 1):
        cells = cells_of(without_prefix(line)[:10_000].replace("\0", ""), separator)
        if any(cells):
            last = max(index for index, cell in enumerate(cells) if cell)
            try:
                rows.append((number, [_first_number(cell, separator) for cell in cells[: last + 1]]))
            except ValueError as error:
                raise file.error(number, str(error)) from None
    return rows


def _first_number(cell: str, separator: str) -> str:
    """A summary's cell is a time and then its share, such as "8900 (100.00%)"."""
    first, space, rest = cell.partition(" ")
    return with_decimal_point(first, separator) + space + rest


def read(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    run = only(runs)
    rows = _rows(file)
    result = SimulatorResult("simai", "SimAI's")
    names = [list(map(column_name, cells)) for _, cells in rows]
    top, layers = (
        next((i for i, each in enumerate(names) if key in each), None) for key in ("expose_dp_comm", "layer_name")
    )
    if top is None and layers is None:
        problem = "this is ASTRA-sim 1's layout, whose times are sums over a number of passes that it does not give"
        raise file.error(rows[0][0], f"{problem}; give one pass's time as a CSV with the column iteration_time_s")
    if layers is None or layers + 1 == len(rows):
        raise file.error(len(file.lines), "the file ends before its layers; give all of it")
    totals: dict[str, tuple[int, str]] = {}
    if top is not None and top + 1 < layers:
        totals = {name: (rows[top + 1][0], cell) for name, cell in zip(names[top], rows[top + 1][1], strict=False)}
    body = rows[layers + 1 :]
    if "workload_finished_at" in names[layers]:  # from ns-3, with more digits at the end
        if names[-1][-2:-1] != ["total_time"] or len(names[-1]) % 2:
            raise file.error(rows[-1][0], "the file ends before its total time; give all of it")
        line, cells = body.pop()
        exact = {name: (line, cell) for name, cell in zip(names[-1][::2], cells[1::2], strict=False)}
        if "total_time" in totals:
            rough, fine = (
                file.number(at, cell, "total time") for at, cell in (totals["total_time"], exact["total_time"])
            )
            if abs(rough - fine) > 1 + 1e-5 * rough:
                raise file.error(line, f"the total time is {fine:g} here and {rough:g} above; give all of the file")
        totals = exact

    def total_s(name: str) -> float:
        if name not in totals:
            raise file.error(rows[0][0], f"the summary has no {name.replace('_', ' ')}; give all of the file")
        line, cell = totals[name]
        return file.number(line, cell.partition(" ")[0], name, positive=name == "total_time") / 1e6

    result.set_iteration(run, total_s("total_time"))
    result.compute(run, total_s("total_comp"))
    unmatched = []
    known = {name.lower(): each for name, each in run.collectives.items()}
    for index, (line, cells) in enumerate(row for row in body if row[1][0].upper() != "SUM"):
        if len(cells) < len(names[layers]):
            raise file.error(
                line, f"{len(cells)} values stand under {len(names[layers])} columns; give all of the file"
            )
        row = dict(zip(names[layers], cells, strict=False))
        for part in ("fwd", "ig", "wg"):
            name = collective_name(index, cells[0], part)
            cell = row.get(f"{part}_total_comm", "")
            if cell.lower() not in ("nan", "-nan", "none") and (time_us := file.number(line, cell, "a time")):
                if ours := known.get(name.lower()):
                    result.collectives.append(Pair(ours.name, ours.time_s, time_us / 1e6))
                else:
                    unmatched.append(f"line {line}: {name}")
    result.not_in_run(unmatched)
    result.notes.append(
        "SimAI's times are read as microseconds. They include its send latency (AS_SEND_LAT), whose default differs "
        "greatly between versions, so check which version wrote them."
    )
    return result
