"""Follows the newest runs under a folder as their records are written."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from stepwire.errors import InputError
from stepwire.monitoring.analysis.summary import summarise
from stepwire.monitoring.run_folder.files import MANIFEST, POINTS, RECORDS
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.run_folder.schema import Iteration, Stage, Verdict

MAX_RUNS = 50
_SILENT_S = 300  # after which a run without an end is taken to have been killed


class WatchedRun:
    """A run that is being followed. Figures derived from it are cached until it has a new iteration or a verdict."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name = name
        self.run = Run(folder)
        self._seen: tuple[int, int] | None = None
        self.derived: dict[str, Any] = {}

    def refresh(self) -> None:
        self.run.refresh()
        seen = (len(self.run.records(Iteration)), len(self.run.records(Verdict)))
        if seen != self._seen:
            self._seen = seen
            self.summary = summarise(self.run)
            self.derived = {}

    @property
    def title(self) -> str:
        """Its folder, or for a sweep's point the sweep and the point's settings."""
        label = self.run.manifest.label
        return f"{self.name.partition(f'/{POINTS}/')[0]}: {label}" if label else self.name

    @property
    def started_s(self) -> float:
        """When the run started, in Unix time."""
        return datetime.fromisoformat(self.run.manifest.created).timestamp()

    @property
    def changed_s(self) -> float:
        """When the run last wrote anything, in Unix time."""
        paths = (self.run.folder / name for name in (RECORDS, MANIFEST))
        return max((path.stat().st_mtime for path in paths if path.exists()), default=0.0)

    @property
    def state(self) -> str:
        """A verdict, or "running"."""
        going = self.run.last(Verdict) is None and time.time() - self.changed_s < _SILENT_S
        return "running" if going else self.summary["verdict"]

    @property
    def stage(self) -> str:
        stage = self.run.last(Stage)
        return stage.name if stage else "starting the engine"


class RunWatcher:
    """Finds the runs in `root` and in its sweeps, or with `only` just one of them."""

    def __init__(self, root: Path, only: str | None = None) -> None:
        self._root = root
        self._only = only
        self.folder = (root / (only or "")).resolve()
        self._lock = threading.Lock()
        self._known: dict[tuple[Path, int], WatchedRun] = {}

    def _manifests(self) -> Iterator[tuple[int, Path]]:
        own = (MANIFEST, f"{POINTS}/*/{MANIFEST}")
        found: list[Path] = []
        for pattern in own if self._only else (*own, *(f"*/{each}" for each in own)):
            found += (self._root / (self._only or "")).glob(pattern)
        for path in found:
            with suppress(OSError):
                yield path.stat().st_mtime_ns, path.parent

    @contextmanager
    def runs(self) -> Iterator[list[WatchedRun]]:
        """The runs, newest first. A folder that cannot be read at the moment is left out."""
        with self._lock:
            known = self._known
            self._known = {}
            for written_ns, folder in sorted(self._manifests(), reverse=True)[:MAX_RUNS]:
                with suppress(InputError, OSError):
                    name = str(folder.relative_to(self._root)) if folder != self._root else folder.resolve().name
                    watched = known.get((folder, written_ns)) or WatchedRun(
                        name.encode(errors="replace").decode(), folder
                    )
                    watched.refresh()
                    self._known[folder, written_ns] = watched  # another attempt has another manifest
            yield list(self._known.values())
