"""Reading a run folder, whether its run has finished, is going on or was killed."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import TypeAdapter, ValidationError

from stepwire.errors import InputError
from stepwire.monitoring.run_folder.files import MANIFEST, PLAN, POINTS, RECORDS, SCENARIO
from stepwire.monitoring.run_folder.schema import (
    FORMAT_VERSION,
    PREDICTION,
    Background,
    Flow,
    Incident,
    Iteration,
    Manifest,
    PlannedFlow,
    Record,
    Span,
    Verdict,
)
from stepwire.notices import Notice

_Kind = TypeVar("_Kind")
_ADAPTERS: dict[str, TypeAdapter[Record]] = {kind.__name__: TypeAdapter(kind) for kind in get_args(Record)}


def _damaged(place: object, error: Exception) -> InputError:
    first = error.errors()[0] if isinstance(error, ValidationError) else None
    why = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip() if first else str(error)
    return InputError(f"{place}: this is not as stepwire wrote it ({why}); restore the file from a copy")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {MANIFEST}; name a folder that `stepwire run` made")
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: format {data['format_version']} is newer than this stepwire; upgrade stepwire")
        return TypeAdapter(Manifest).validate_python(data)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, error) from None


def notices_of(stored: Manifest | Verdict) -> list[Notice]:
    """The earliest run folders have only the text."""
    return stored.notices or list(map(Notice.of_sentence, stored.notes))


def _read_plan(folder: Path) -> dict[str, PlannedFlow]:
    adapter = TypeAdapter(PlannedFlow)
    try:
        lines = (folder / PLAN).read_text(encoding="utf-8-sig").splitlines()
        return {flow.flow_id: flow for flow in map(adapter.validate_json, filter(str.strip, lines))}
    except (OSError, ValueError) as error:
        raise _damaged(folder / PLAN, error) from None


def _read_scenario(folder: Path) -> str:
    path = folder / SCENARIO
    return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""


class Run:
    """A run folder's contents. `refresh` reads whatever has been recorded since."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.planned = _read_plan(folder)
        self.scenario_text: Callable[[], str] = partial(_read_scenario, folder)
        self._records: dict[type, list[Any]] = defaultdict(list)
        self._offset = 0
        self._line = 0
        self._cut_line: int | None = None
        self.refresh()

    @classmethod
    def in_memory(
        cls,
        manifest: Manifest,
        planned: dict[str, PlannedFlow],
        records: Iterable[Record],
        scenario_text: Callable[[], str],
    ) -> "Run":
        """A prediction in the form of a run. It has no folder, and is never refreshed."""
        run = cls.__new__(cls)
        run.folder = Path(manifest.name)
        run.manifest = manifest
        run.planned = planned
        run.scenario_text = scenario_text
        run._records = defaultdict(list)
        for record in records:
            run._records[type(record)].append(record)
        return run

    @property
    def is_predicted(self) -> bool:
        return self.manifest.engine == PREDICTION

    @property
    def source(self) -> str:
        """What to call its figures."""
        return "predicted" if self.is_predicted else "measured"

    def refresh(self) -> None:
        for record in self._new_records():
            self._records[type(record)].append(record)

    def _new_records(self) -> Iterator[Record]:
        path = self.folder / RECORDS
        if not path.exists():
            return
        with path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                try:
                    data = json.loads(line) if line.strip() else None
                except ValueError:
                    if not line.endswith(b"\n"):  # it is being written, or never will be
                        return
                    data = None
                    self._cut_line = self._cut_line or self._line + 1
                self._offset = self._offset + len(line)
                self._line = self._line + line.count(b"\n")
                if data is not None:
                    yield self._record(data, path)

    def _record(self, data: Any, path: Path) -> Record:
        try:
            record = _ADAPTERS[data["type"]].validate_python(data)
            if isinstance(record, Flow):
                self.planned[record.flow_id]
            elif isinstance(record, Incident | Background):
                self.manifest.effects[record.effect]
        except (ValueError, LookupError, TypeError) as error:
            raise _damaged(f"{path}:{self._line}", error) from None
        # Only the verdict on a failed run can follow a record that was cut short.
        if self._cut_line and not (isinstance(record, Verdict) and record.verdict == "failed"):
            raise _damaged(f"{path}:{self._cut_line}", ValueError("not JSON"))
        return record

    def records(self, kind: type[_Kind]) -> list[_Kind]:
        """All records of one kind, warm-up included, in the order written."""
        return self._records[kind]

    def last(self, kind: type[_Kind]) -> _Kind | None:
        return self._records[kind][-1] if self._records[kind] else None

    @property
    def iterations(self) -> list[Iteration]:
        """The finished iterations after warm-up."""
        return [record for record in self.records(Iteration) if record.iteration >= 0]

    @property
    def flows(self) -> list[Flow]:
        """The flows after warm-up, including those of an unfinished iteration."""
        return [record for record in self.records(Flow) if record.iteration >= 0]

    @property
    def spans(self) -> list[Span]:
        return [record for record in self.records(Span) if record.iteration >= 0]

    @property
    def notices(self) -> list[Notice]:
        verdict = self.last(Verdict)
        return notices_of(self.manifest) + (notices_of(verdict) if verdict else [])

    def whole_rank(self, rank: int) -> int:
        """Its number in the whole job, where this one is folded."""
        return self.manifest.folded["kept"][rank] if self.manifest.folded else rank

    def hop_ends(self, hop: int) -> tuple[str, str]:
        link = self.manifest.links[hop // 2]
        names = self.manifest.nodes
        return (names[link.b], names[link.a]) if hop % 2 else (names[link.a], names[link.b])


def runs_in(folder: Path) -> list[Run]:
    """The folder's own run, or for a collective with several sizes the run of each size."""
    sizes = [path.parent for path in folder.glob(f"{POINTS}/size-*/{MANIFEST}")]
    if (folder / MANIFEST).is_file() or not sizes:
        return [Run(folder)]
    return [Run(each) for each in sorted(sizes, key=lambda path: (len(path.name), path.name))]
