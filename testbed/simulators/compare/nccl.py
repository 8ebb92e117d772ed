"""The output of nccl-tests: for each size, a time in microseconds. Its collective is often not named."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from stepwire.monitoring.analysis.sizes import bus_factor
from stepwire.testbed.simulators.compare.measured import MeasuredCollective, MeasuredRun
from stepwire.testbed.simulators.compare.simulator_result import Pair, SimulatorResult
from stepwire.testbed.simulators.formats.text import TextFile, without_prefix, words_of
from stepwire.units import format_size

SIGNATURE = re.compile(
    r"^.{0,200}?\bsize\W+count\W+type\b.*\balgbw|^[^\n]{0,80}?\d[\s;]+\d+[\s;]+(?:float|half|bfloat16)[\s;]",
    re.I | re.M,
)
_WIDTHS = {
    **dict.fromkeys(("int8", "uint8", "f8e4m3", "f8e5m2"), 1),
    **dict.fromkeys(("half", "bfloat16"), 2),
    **dict.fromkeys(("float", "int32", "uint32"), 4),
    **dict.fromkeys(("double", "int64", "uint64"), 8),
}
_NAMED = re.compile(r"collective test starting: *(\w+?)(?:_perf)?\b", re.IGNORECASE)
# With NCCL_DEBUG, such lines fall between the three pieces in which a row is printed.
_DEBUG = re.compile(r"[A-Za-z][\w.-]*:\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN|TRACE)\b.*")
_RANK = re.compile(r"[#\s]*rank +(\d+) +(?:group +(\d+)|pid)", re.IGNORECASE)
_HEADER = re.compile(r"\bsize\W+count\W+type\b", re.IGNORECASE)
_ALIGNMENT_BYTES = 16  # to which nccl-tests rounds each rank's piece down
_SPLIT = ("all_gather", "reduce_scatter", "all_to_all")


class _Row(NamedTuple):
    line: int
    test: int  # how many tests' headers came before it
    named: str | None
    size_bytes: int
    pieces: float  # size ÷ count, in elements
    reduces: bool | None
    time_s: float
    algbw: float
    busbw: float


def _without_debugging(file: TextFile) -> Iterator[tuple[int, str]]:
    """Each line with its number. A row that NCCL's own log lines split is put together again."""
    first, pieces = 0, ""
    for number, line in enumerate(file.lines, 1):
        piece, logged = _DEBUG.subn("", without_prefix(line) if pieces else line)
        if logged and not words_of(pieces + piece):
            continue
        first, pieces = first or number, pieces + piece
        if not logged or number == len(file.lines):
            yield first, pieces
            first, pieces = 0, ""


def _rows(file: TextFile, notes: list[str]) -> Iterator[_Row]:
    named, columns, test = None, None, 0
    for number, line in _without_debugging(file):
        if match := _NAMED.search(line):
            named, columns = match[1].lower().replace("alltoall", "all_to_all"), None
        if _HEADER.search(line):
            test += 1
        words = [word.lower() for word in words_of(line)]
        if len(words) < 3 or not words[0].isdecimal() or words[2] not in _WIDTHS:
            if number == len(file.lines) and words and words[0].isdecimal():
                raise file.error(number, "this row is cut short; give all of the output")
            continue
        size, count = (file.whole(number, word, "a size or a count") for word in words[:2])
        redop = words.pop(3) if words[3:] and words[3].isalpha() else None
        # Older versions may lack the root, and the halves are alike.
        halves = [word for word in words[3:] if not re.search(r"\d:\d|^\d{4}-\d\d-", word)]
        halves = halves[len(halves) % 2 :]
        if len(halves) not in (8, 16) or len(words) != (columns := columns or len(words)):
            raise file.error(number, "this row is cut short, or has log text in it; repair or remove it")
        if size and count:
            time_us = file.number(number, halves[0], "the time", positive=True)
            rates = (file.number(number, word, "a bandwidth") for word in halves[1:3])
            yield _Row(
                number,
                test,
                named,
                size,
                size / count / _WIDTHS[words[2]],
                None if redop is None else redop != "none",
                time_us / 1e6,
                *rates,
            )
    if re.search(r"Out of bounds values *: *\d+ FAILED", file.text, re.IGNORECASE):
        notes.append("nccl-tests says that its values were wrong (FAILED), so its times may be too.")


def _misfit(row: _Row, ours: MeasuredCollective, listed: int) -> str | None:
    """Why this row cannot belong to that collective, if it cannot."""
    split, ratio = ours.op in _SPLIT, bus_factor(ours.op or "", ours.ranks)
    if row.named not in (None, ours.op) or split != (row.pieces > 1.5):
        return f"this is {row.named or ('a collective that splits' if row.pieces > 1.5 else 'one on whole buffers')}"
    if row.reduces and ours.op not in ("all_reduce", "reduce_scatter"):
        return "this collective reduces"
    if row.reduces is False and ours.op in ("all_reduce", "reduce_scatter"):
        return "this collective does not reduce"
    if (ranks := round(row.pieces) if split else listed or ours.ranks) != ours.ranks:
        return f"this is for {ranks} ranks"
    if not split and abs(row.busbw - ratio * row.algbw) > 0.016 + 1e-3 * row.busbw:  # it prints two decimals
        return f"its busbw is {row.busbw / max(row.algbw, 0.005):.3f} times its algbw, and would be {ratio:.3f}"
    return None


def _group_size(groups: Iterable[object]) -> int:
    """The ranks in one communicator, from each listed rank's group. 0 if no rank is listed."""
    return max(Counter(groups).values(), default=0)


def read(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    ranks = {match[1]: match[2] for line in file.lines if (match := _RANK.match(without_prefix(line)))}
    notes: list[str] = []
    return _matched(file, list(_rows(file, notes)), _group_size(ranks.values()), runs, notes)


def read_json(file: TextFile, data: Mapping[str, Any], runs: Sequence[MeasuredRun]) -> SimulatorResult:
    """The file that the option -J writes."""
    line, rows = file.line_of('"results"'), []
    try:
        program = re.search(r"(\w+?)_perf", " ".join(data.get("args", ())[:1]))
        named = program[1].replace("alltoall", "all_to_all") if program else None
        ranks = _group_size(each.get("group") for each in data.get("config", {}).get("devices", ()))
        for each in data["results"]:
            size, count = (file.whole(line, each[key], key) for key in ("size", "count"))
            if size and count:
                timed = each["out_of_place"] or each["in_place"]
                time_us = file.number(line, timed["time"], "the time", positive=True)
                rates = (file.number(line, timed[key], "a bandwidth") for key in ("alg_bw", "bus_bw"))
                pieces, reduces = size / count / _WIDTHS[each["type"]], each["redop"] != "none"
                rows.append(_Row(line, 0, named, size, pieces, reduces, time_us / 1e6, *rates))
    except (AttributeError, LookupError, TypeError) as error:
        problem = f"this is not as nccl-tests writes its JSON ({type(error).__name__}: {error})"
        raise file.error(line, f"{problem}; give all of it, or the table that it prints") from None
    return _matched(file, rows, ranks, runs, [])


def _one_for_each_size(file: TextFile, rows: Sequence[_Row], notes: list[str]) -> Iterator[_Row]:
    """The option -N repeats each size within one test. The median stands for the repeats."""
    repeats: dict[tuple[str | None, int], list[_Row]] = defaultdict(list)
    for row in rows:
        same = repeats[row.named, row.size_bytes]
        if same and same[0].test != row.test:
            raise file.error(
                row.line, f"this size is on line {same[0].line} too, so this holds several tests; keep one"
            )
        same.append(row)
    if len(repeats) < len(rows):
        notes.append("Sizes are repeated, and the median of each one's times is used.")
    return (same[0]._replace(time_s=median(row.time_s for row in same)) for same in repeats.values())


def _same_size(row: _Row, ours: MeasuredCollective) -> bool:
    unit_bytes = ours.ranks * _ALIGNMENT_BYTES
    return row.size_bytes == ours.size_bytes or (
        ours.op in _SPLIT and row.size_bytes == ours.size_bytes // unit_bytes * unit_bytes
    )


def _matched(
    file: TextFile, rows: Sequence[_Row], listed: int, runs: Sequence[MeasuredRun], notes: list[str]
) -> SimulatorResult:
    result, unmatched = SimulatorResult("nccl-tests", "nccl-tests'", on="collectives", notes=notes), []
    ours = [each for run in runs for each in run.collectives.values() if each.op not in (None, "send")]
    several = len({row.named for row in rows}) > 1
    for row in _one_for_each_size(file, rows, notes):
        alike = [each for each in ours if _same_size(row, each) and (not several or each.op == row.named)]
        if not (fitting := [each for each in alike if not _misfit(row, each, listed)]) and alike:
            problem = f"{_misfit(row, alike[0], listed)}; the run has {alike[0].op} on {alike[0].ranks} ranks"
            raise file.error(row.line, f"{problem}, so give the output of that")
        for each in fitting:
            result.collectives.append(Pair(f"{each.op} {format_size(each.size_bytes)}", each.time_s, row.time_s))
            if len(each.run.manifest.tasks) == 1:
                result.alone.append((each.run, result.collectives[-1]))
        if not fitting:
            unmatched.append(f"line {row.line}: {format_size(row.size_bytes)}")
    if not result.collectives:
        sizes = ", ".join(str(row.size_bytes) for row in rows[-3:]) or "none"
        raise file.error(
            len(file.lines), f"no row has a size that the run has (its last are: {sizes}); run some of them"
        )
    result.not_in_run(unmatched)
    result.notes.append(
        "nccl-tests' out-of-place times are used. They include NCCL's own latency, which is not emulated."
    )
    if not any(row.named for row in rows):
        result.notes.append(
            "The output does not name its collective. Its columns fit the run's, so it is taken as that."
        )
    return result
