"""ns-3's fct.txt. Its flows are matched to the run's by their ends and size, in the order of their starts."""

import io
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
from numpy.typing import NDArray

from stepwire.testbed.tools.simulators.compare.measured import MeasuredRun
from stepwire.testbed.tools.simulators.compare.simulator_result import Pair, SimulatorResult, only
from stepwire.testbed.tools.simulators.formats.ns3 import node_numbers
from stepwire.testbed.tools.simulators.formats.text import TextFile, words_of
from stepwire.units import format_time

SIGNATURE = re.compile(r"\b0b[0-9a-f]{6}\W+0b[0-9a-f]{6}\b", re.IGNORECASE)
_ROW = re.compile(
    r"0b([0-9a-f]{4})[0-9a-f]{2} 0b([0-9a-f]{4})[0-9a-f]{2} [0-9]+ [0-9]+" + r" ([0-9]{1,18})" * 4 + r"\s*"
)
_FORM = "src_ip dst_ip src_port dst_port bytes start_ns fct_ns ideal_fct_ns"
_SRC, _DST, _BYTES, _START, _FCT, _IDEAL, _LINE = range(7)
Table = NDArray[np.int64]


def _table(file: TextFile) -> Table:
    values = array("q")
    headed = False
    for number, line in enumerate(io.StringIO(file.text), 1):
        if not (match := _ROW.fullmatch(line)):
            words = words_of(line.lower())
            if not (match := _ROW.fullmatch(" ".join(words))):
                if words and (headed or words[0].startswith("0b")):
                    raise file.error(number, f"this is not {_FORM}; is the file whole?")
                continue
        src, dst, size, start, fct, ideal = match.groups()
        values.extend((int(src, 16), int(dst, 16), int(size), int(start), int(fct), int(ideal), number))
        headed = True
    if not headed:
        raise file.error(1, f"no line is {_FORM}; give ns-3's fct.txt")
    table = np.frombuffer(values, np.int64).reshape(-1, 7)
    return table[np.lexsort(table.T[[_START, _BYTES, _DST, _SRC]])]


def _alike(table: Table, keys: Sequence[tuple[int, int, int]]) -> Iterator[range]:
    """For each sender, receiver and size, the table's matching rows."""
    pairs = table[:, _SRC] << 32 | table[:, _DST]
    sizes = np.ascontiguousarray(table[:, _BYTES])
    for src, dst, size in keys:
        first, stop = np.searchsorted(pairs, [src << 32 | dst, (src << 32 | dst) + 1])
        yield range(*first + np.searchsorted(sizes[first:stop], [size, size + 1]))


def _rates_note(run: MeasuredRun, ideals_s: dict[str, float]) -> str:
    """A note on whether both sides give links the same payload rate, judged from the largest flow's ideal FCT."""
    plan = max(map(run.run.planned.__getitem__, ideals_s), key=lambda plan: plan.bytes)
    delay_s = plan.delay_s or 0.0
    ours_s = plan.ideal_fct_s - delay_s
    if ours_s < 20 * delay_s:
        return "ns-3's rates are line rates, and a scenario's are payload. These flows are too short to check that."
    ratio = ours_s / max(ideals_s[plan.flow_id] - 2 * delay_s, 1e-12)
    if abs(ratio - 1) < 0.01:
        return "ns-3's rates are line rates. Its ideal FCTs show the same payload rate as the run's, within 1%."
    return (
        f"ns-3's rates are line rates, and its ideal FCTs show {ratio:.3f} times the run's payload rate. That is "
        "part of the error: set fabric.efficiency, or import with the --payload that ns-3 had."
    )


def _spans(run: MeasuredRun, passes: Table) -> Pair:
    """The time from the first flow's start to the last flow's end. `passes` has a row of flows for each iteration."""
    each = list(zip(*run.flows.values(), strict=False))
    ours_s = median(max(flow.end_s for flow in flows) - min(flow.start_s for flow in flows) for flows in each)
    delays_s = np.array([run.run.planned[flow_id].delay_s or 0.0 for flow_id in run.flows])
    starts_s = (passes[..., _START] - passes[..., _START].min(axis=1, keepdims=True)) / 1e9
    return Pair(
        "first send to last arrival",
        ours_s,
        float(np.median((starts_s + passes[..., _FCT] / 1e9 - delays_s).max(axis=1))),
    )


def read(file: TextFile, runs: Sequence[MeasuredRun]) -> SimulatorResult:
    run = only(runs)
    table = _table(file)
    result = SimulatorResult("ns3-fct", "ns-3's", on="p99")
    numbers = node_numbers(run.manifest.nodes)
    planned = run.run.planned
    ours = defaultdict(list)
    for plan in map(planned.__getitem__, run.flows):
        ours[numbers[plan.src], numbers[plan.dst], plan.bytes].append(plan.flow_id)
    theirs = list(zip(ours.values(), _alike(table, list(ours)), strict=True))
    # A file may hold several iterations, one after another.
    passes = max(min((len(rows) // len(ids) for ids, rows in theirs), default=1), 1)
    taken = {
        flow_id: rows[n :: len(ids)][:passes] for ids, rows in theirs for n, flow_id in enumerate(ids[: len(rows)])
    }
    surplus = np.ones(len(table), bool)
    for flow_id, rows in taken.items():
        some = slice(rows.start, rows.stop, rows.step)
        surplus[some] = False
        result.flow_lines[flow_id] = int(table[rows.start, _LINE])
        result.flows_s[flow_id] = (table[some, _FCT] / 1e9 - (planned[flow_id].delay_s or 0.0)).clip(0).tolist()
    if not taken:
        first = table[table[:, _LINE].argmin()]
        flow = f"{first[_BYTES]:,} bytes from node {first[_SRC]} to {first[_DST]}"
        raise file.error(int(first[_LINE]), f"the run has no flow of {flow}, nor any other here; run the same flows")
    if len(taken) < len(run.flows) and not surplus.any():
        problem = f"the file ends after {len(taken):,} of the run's {len(run.flows):,} flows"
        raise file.error(int(table[:, _LINE].max()), f"{problem}; give all of it, from a simulation that finished")
    left = table[surplus]
    left = left[np.argsort(left[:, _LINE])][:, [_LINE, _SRC, _DST, _BYTES]]
    result.unmatched = len(left)
    result.list_unmatched = lambda: (
        f"line {line}: node {src} to {dst}, {size} B"
        for at in range(0, len(left), 4096)
        for line, src, dst, size in left[at : at + 4096].tolist()
    )
    if not result.unmatched:
        result.whole = _spans(run, np.stack([table[taken[flow_id]] for flow_id in run.flows], axis=1))
        result.whole_runs.append((run, result.whole))
    delays_s = [planned[flow_id].delay_s for flow_id in taken]
    if None in delays_s:
        result.notes.append("ns-3's FCTs include the returning ACK, and this run does not record its paths' delays.")
    else:
        most = format_time(max(delay_s or 0.0 for delay_s in delays_s))
        result.notes.append(f"ns-3's FCTs include the returning ACK. Each path's delay (at most {most}) is taken off.")
        result.notes.append(
            _rates_note(run, {flow_id: table[rows[0], _IDEAL] / 1e9 for flow_id, rows in taken.items()})
        )
    if passes > 1:
        result.notes.append(f"The file holds the run's flows {passes:,} times, read as iterations.")
    return result
