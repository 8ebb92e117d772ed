"""The output of nccl-tests: for each size, a time in microseconds. Its collective is often not named."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
_SPLIT = ("all_gather", "reduce_scatter", "all_to_all")


class _Row(NamedTuple):
    line: int
    named: str | None
    size_bytes: int
    pieces: float  # size ÷ count, in elements
    reduces: bool | None
    time_s: float
    algbw: float
    busbw: float


def _rows(file: TextFile, notes: list[str]) -> Iterator[_Row]:
    named, columns = None, None
    for number, line in enumerate(file.lines, 1):
        if match := _NAMED.search(line):
            named, columns = match[1].lower().replace("alltoall", "all_to_all"), None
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


def read(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    result, seen, unmatched = SimulatorResult("nccl-tests", "nccl-tests'", on="collectives"), dict[object, int](), []
    ours = [each for run in runs for each in run.collectives.values() if each.op not in (None, "send")]
    listed = len(
        {
            m[1]
            for line in file.lines
            if (m := re.match(r"[#\s]*rank +(\d+) +(?:group|pid)", without_prefix(line), re.I))
        }
    )
    rows = list(_rows(file, result.notes))
    several = len({row.named for row in rows}) > 1
    for row in rows:
        if (first := seen.setdefault((row.named, row.size_bytes), row.line)) != row.line:
            raise file.error(row.line, f"this size is on line {first} too, so this holds several tests; keep one")
        alike = [each for each in ours if each.size_bytes == row.size_bytes and (not several or each.op == row.named)]
        if not (fitting := [each for each in alike if not _misfit(row, each, listed)]) and alike:
            problem = f"{_misfit(row, alike[0], listed)}; the run has {alike[0].op} on {alike[0].ranks} ranks"
            raise file.error(row.line, f"{problem}, so give the output of that")
        for each in fitting:
            result.collectives.append(Pair(f"{each.op} {format_size(row.size_bytes)}", each.time_s, row.time_s))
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
