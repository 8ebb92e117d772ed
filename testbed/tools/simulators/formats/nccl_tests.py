"""The output of nccl-tests: for each size, a time in microseconds. Its collective is often not named."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

from stepwire.monitoring.analysis.sizes import bus_factor
from stepwire.testbed.tools.simulators.formats.text import TextFile, without_prefix, words_of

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
SPLIT = ("all_gather", "reduce_scatter", "all_to_all")  # whose rows count one rank's piece
_HOST = re.compile(r"\bon +(\S+) +device\b", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    test: int  # how many tests' headers came before it
    named: str | None
    size_bytes: int
    pieces: float  # size ÷ count, in elements
    reduces: bool | None
    time_s: float
    algbw: float
    busbw: float
    variant: tuple[str, str, str]  # its operator, type and root

    @property
    def is_split(self) -> bool:
        """Whether its count is that of one rank's piece, and not of the whole buffer."""
        return round(self.pieces) > 1


def _without_debugging(file: TextFile) -> Iterator[tuple[int, str]]:
    """Each line with its number. A row that NCCL's own log lines split is put together again."""
    first = 0
    pieces = ""
    for number, line in enumerate(file.lines, 1):
        piece, logged = _DEBUG.subn("", without_prefix(line) if pieces else line)
        if logged and not words_of(pieces + piece):
            continue
        first = first or number
        pieces = pieces + piece
        if not logged or number == len(file.lines):
            yield first, pieces
            first = 0
            pieces = ""


def _rows(file: TextFile, notes: list[str]) -> Iterator[Row]:
    named = None
    columns = None
    test = 0
    for number, line in _without_debugging(file):
        if match := _NAMED.search(line):
            named = match[1].lower().replace("alltoall", "all_to_all")
            columns = None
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
        root = halves.pop(0) if len(halves) % 2 else ""
        columns = columns or len(words)
        if len(halves) not in (8, 16) or len(words) != columns:
            raise file.error(number, "this row is cut short, or has log text in it; repair or remove it")
        if size and count:
            time_us = file.number(number, halves[0], "the time", positive=True)
            algbw, busbw = (file.number(number, word, "a bandwidth") for word in halves[1:3])
            yield Row(
                number,
                test,
                named,
                size,
                size / count / _WIDTHS[words[2]],
                None if redop is None else redop != "none",
                time_us / 1e6,
                algbw,
                busbw,
                (redop or "", words[2], root),
            )
    if re.search(r"Out of bounds values *: *\d+ FAILED", file.text, re.IGNORECASE):
        notes.append("nccl-tests says that its values were wrong (FAILED), so its times may be too.")


def _group_size(groups: Iterable[object]) -> int:
    """The ranks in one communicator, from each listed rank's group. 0 if no rank is listed."""
    return max(Counter(groups).values(), default=0)


class NcclLog(NamedTuple):
    rows: list[Row]  # one for each collective and size
    ranks: int  # in one communicator, or 0 if the log does not list them
    hosts: list[str]  # of each listed rank
    notes: list[str]


def read_log(file: TextFile) -> NcclLog:
    listed = {match[1]: match for line in file.lines if (match := _RANK.match(without_prefix(line)))}
    hosts = [host[1] for match in listed.values() if (host := _HOST.search(match.string))]
    notes: list[str] = []
    rows = list(_one_for_each_size(file, list(_rows(file, notes)), notes))
    return NcclLog(rows, _group_size(match[2] for match in listed.values()), hosts, notes)


def read_json_log(file: TextFile, data: Mapping[str, Any]) -> NcclLog:
    """The file that the option -J writes."""
    line = file.line_of('"results"')
    rows = []
    try:
        program = re.search(r"(\w+?)_perf", " ".join(data.get("args", ())[:1]))
        named = program[1].replace("alltoall", "all_to_all") if program else None
        devices = data.get("config", {}).get("devices", ())
        ranks = _group_size(each.get("group") for each in devices)
        hosts = [each.get("hostname") for each in devices]
        for each in data["results"]:
            size = file.whole(line, each["size"], "size")
            count = file.whole(line, each["count"], "count")
            if size and count:
                timed = each["out_of_place"] or each["in_place"]
                time_us = file.number(line, timed["time"], "the time", positive=True)
                variant = str(each["redop"]), str(each["type"]), str(each.get("root", ""))
                algbw = file.number(line, timed["alg_bw"], "a bandwidth")
                busbw = file.number(line, timed["bus_bw"], "a bandwidth")
                pieces = size / count / _WIDTHS[each["type"]]
                reduces = each["redop"] != "none"
                rows.append(Row(line, 0, named, size, pieces, reduces, time_us / 1e6, algbw, busbw, variant))
    except (AttributeError, LookupError, TypeError) as error:
        problem = f"this is not as nccl-tests writes its JSON ({type(error).__name__}: {error})"
        raise file.error(line, f"{problem}; give all of it, or the table that it prints") from None
    notes: list[str] = []
    return NcclLog(list(_one_for_each_size(file, rows, notes)), ranks, [str(host) for host in hosts if host], notes)


def _one_variant(rows: Sequence[Row], notes: list[str]) -> list[Row]:
    """Rows that differ in operator, type or root are no repeats. Training sums floating-point numbers."""

    def unusual(variant: tuple[str, str, str]) -> tuple[bool, bool]:
        return variant[0] != "sum", variant[1] not in ("float", "bfloat16", "half")

    chosen = {}
    for named in dict.fromkeys(row.named for row in rows):
        variants = list(dict.fromkeys(row.variant for row in rows if row.named == named))
        chosen[named] = min(variants, key=unusual)
        if len(variants) > 1:
            differing = (own for own, *others in zip(chosen[named], *variants, strict=True) if len(set(others)) > 1)
            notes.append(f"Rows differ in operator, type or root. Only those with {' and '.join(differing)} are used.")
    return [row for row in rows if row.variant == chosen[row.named]]


def _one_for_each_size(file: TextFile, rows: Sequence[Row], notes: list[str]) -> Iterator[Row]:
    """The option -N repeats each size within one test. The median stands for the repeats."""
    repeats: dict[tuple[str | None, int], list[Row]] = defaultdict(list)
    firsts: dict[tuple[str | None, int], Row] = {}
    for row in rows:
        first = firsts.setdefault((row.named, row.size_bytes), row)
        if first.test != row.test:
            raise file.error(row.line, f"this size is on line {first.line} too, so this holds several tests; keep one")
    rows = _one_variant(rows, notes)
    for row in rows:
        repeats[row.named, row.size_bytes].append(row)
    if len(repeats) < len(rows):
        notes.append("Sizes are repeated, and the median of each one's times is used.")
    return (same[0]._replace(time_s=median(row.time_s for row in same)) for same in repeats.values())


def misfit(row: Row, op: str, ranks: int, listed: int) -> str | None:
    """Why this row cannot belong to that collective, if it cannot."""
    split = op in SPLIT
    ratio = bus_factor(op, ranks)
    if row.named not in (None, op) or split != row.is_split:
        return f"this is {row.named or ('a collective that splits' if row.is_split else 'one on whole buffers')}"
    if row.reduces and op not in ("all_reduce", "reduce_scatter"):
        return "this collective reduces"
    if row.reduces is False and op in ("all_reduce", "reduce_scatter"):
        return "this collective does not reduce"
    its = round(row.pieces) if split else listed or ranks
    if its != ranks:
        return f"this is for {its} ranks"
    if not split and abs(row.busbw - ratio * row.algbw) > 0.016 + 1e-3 * row.busbw:  # it prints two decimals
        return f"its busbw is {row.busbw / max(row.algbw, 0.005):.3f} times its algbw, and would be {ratio:.3f}"
    return None
