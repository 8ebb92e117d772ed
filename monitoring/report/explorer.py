"""The data of the report's interactive timeline and fabric, which explorer.js draws with BokehJS."""

import gzip
from base64 import b64encode
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.metadata import distribution
from itertools import accumulate
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from stepwire.monitoring.analysis.activities import NONE, Activities, Activity, State
from stepwire.monitoring.analysis.critical_chain import critical_chain
from stepwire.monitoring.analysis.fabric_states import Condition, link_loads, marks_in
from stepwire.monitoring.analysis.iteration_records import IterationRecords, each_iteration, shown_iteration
from stepwire.monitoring.report.drawing import CONDITION_COLOURS, time_unit
from stepwire.monitoring.report.timelines import KINDS, kind_of
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Incident
from stepwire.monitoring.views.causes import CAUSE_TITLES
from stepwire.monitoring.views.topology import places
from stepwire.results.critical_path import CAUSES
from stepwire.units import format_size, rounded

_BOKEH_FILES = ("bokeh.min.js", "bokeh-api.min.js")
_LOAD_SOURCES = {
    "counters": "Loads are counted on the links, between two samples.",
    "flows": "Loads are estimated, with each flow's bytes spread evenly over its time.",
    "mean": "This run recorded only each link's mean load over the iteration.",
}
Json = dict[str, object]


def _packed(data: bytes) -> str:
    return b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()


@cache
def packed_bokeh() -> str:
    """Compressed, since every run's folder holds a copy. Each file begins with its licence."""
    bokeh = distribution("bokeh")
    scripts = (Path(str(bokeh.locate_file(f"bokeh/server/static/js/{name}"))).read_bytes() for name in _BOKEH_FILES)
    return _packed(b";\n".join(scripts))


def _array(values: ArrayLike, kind: str) -> Json:
    """`kind` names a JavaScript typed array."""
    return {
        "array": f"{kind}Array",
        "data": _packed(np.asarray(values, np.dtype(kind.lower()).newbyteorder("<")).tobytes()),
    }


def _lane(records: IterationRecords, by_rank: Iterable[Sequence[Activity]]) -> Json:
    """Rank r's bars are those from `first[r]` to `first[r + 1]`."""
    ranks = list(by_rank)
    bars = [bar for own in ranks for bar in own]
    origin_s = records.record.start_s
    states = {state: number for number, state in enumerate(get_args(State))}
    kinds = {kind: number for number, kind in enumerate(KINDS)}
    return {
        "first": _array(list(accumulate(map(len, ranks), initial=0)), "Int32"),
        "start": _array([bar.start_s - origin_s for bar in bars], "Float32"),
        "end": _array([bar.end_s - origin_s for bar in bars], "Float32"),
        "state": _array([states[bar.state] for bar in bars], "Uint8"),
        "kind": _array([kinds[kind_of(bar, records.tasks)] for bar in bars], "Uint8"),
        "task": _array([bar.task for bar in bars], "Int32"),
        # As a distance it is the same for alike ranks, and so compresses well.
        "toPeer": _array(
            [0 if bar.peer == NONE else bar.peer - rank for rank, own in enumerate(ranks) for bar in own], "Int32"
        ),
    }


def _path(records: IterationRecords) -> Json:
    ranks = records.run.manifest.ranks
    pieces = [piece for piece in critical_chain(records) if piece.rank < ranks]  # not a switch that reduces
    origin_s = records.record.start_s
    return {
        "start": _array([piece.start_s - origin_s for piece in pieces], "Float32"),
        "end": _array([piece.end_s - origin_s for piece in pieces], "Float32"),
        "rank": _array([piece.rank for piece in pieces], "Int32"),
        "cause": _array([CAUSES.index(piece.cause) for piece in pieces], "Uint8"),
        "causes": [CAUSE_TITLES[cause] for cause in CAUSES],
    }


def _fabric(records: IterationRecords) -> Json:
    manifest = records.run.manifest
    loads = link_loads(records)
    marks = marks_in(records.run, records.record)
    conditions = get_args(Condition)
    return {
        "names": manifest.nodes,
        "places": places(manifest),
        "ends": _array([end for link in manifest.links for end in (link.a, link.b)], "Int32"),
        "source": _LOAD_SOURCES[loads.source],
        "edges": loads.edges_s.tolist(),
        "hops": _array(loads.hops, "Int32"),
        "percents": _array(np.round(100 * loads.shares.clip(0, 1)), "Uint8"),
        "conditions": [(condition, CONDITION_COLOURS[condition]) for condition in conditions],
        "marks": {
            "condition": _array([conditions.index(mark.condition) for mark in marks], "Uint8"),
            "ends": _array([end for mark in marks for end in mark.ends], "Int32"),
            "start": _array([mark.start_s for mark in marks], "Float32"),
            "end": _array([mark.end_s for mark in marks], "Float32"),
        },
    }


def explorer_data(run: Run) -> Json:
    shown = shown_iteration(run)
    (records,) = each_iteration(run, [shown])
    activities = Activities(records)
    ranks = range(run.manifest.ranks)
    events = (each for each in run.records(Incident) if each.iteration == shown.iteration and each.began)
    return {
        "iteration": shown.iteration,
        "duration": shown.time_s,
        "unit": time_unit(shown.time_s),
        "ranks": [run.whole_rank(rank) for rank in ranks],
        "order": activities.rank_order(),
        "tasks": [
            f"{task.name} ({format_size(rounded(task.size_bytes, 3))})" if task.size_bytes else task.name
            for task in records.tasks
        ],
        "states": get_args(State),
        "kinds": list(KINDS.values()),
        "lanes": [
            _lane(records, map(activities.states, ranks)),
            _lane(records, (list(activities.transfers(rank)) for rank in ranks)),
        ],
        "path": _path(records),
        "events": [each.at_s - shown.start_s for each in events],
        "fabric": _fabric(records),
    }
