"""Shows progress on standard error: a bar on a terminal, and elsewhere lines."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic

from stepwire.progress import listening

_QUIET_S = 2.0  # the longest silence
_LONG_RUN_S = 30  # after which lines come less often
_LONG_QUIET_S = 8.0
_REFRESH_S = 0.25


class _Display:
    """A command names its stages. Library code may add what it is doing within one, through `stepwire.progress`."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._share = 0.0
        self._activity = ""
        self._start_s = monotonic()
        self._printed_s = self._start_s
        self._printed: tuple[str, int] | None = None
        self._staged = False
        self._terminal = sys.stderr.isatty()

    def show(self, stage: str, share: float) -> None:
        self._stage = stage
        self._share = share
        self._activity = ""
        self._staged = True
        if (stage, int(share * 10)) != self._printed and not self._terminal:
            self._printed = stage, int(share * 10)
            self._print(stage)

    def hear(self, activity: str, share: float | None) -> None:
        self._activity = activity if share is None or not self._staged else f"{activity}, {share:.0%}"
        if not self._staged:
            self._share = share or 0.0

    def _description(self) -> str:
        return ": ".join(filter(None, (self._stage, self._activity)))

    def _print(self, text: str) -> None:
        self._printed_s = monotonic()
        print(f"[{self._share:4.0%}] {text}", file=sys.stderr, flush=True)

    def follow(self, ended: threading.Event) -> None:
        while not ended.wait(_REFRESH_S):
            elapsed_s = monotonic() - self._start_s
            quiet_s = monotonic() - self._printed_s
            if self._terminal and (self._staged or elapsed_s > _QUIET_S):
                self._draw_bar(ended)
            elif quiet_s > (_QUIET_S if elapsed_s < _LONG_RUN_S else _LONG_QUIET_S):
                self._print(f"{self._description()} ({elapsed_s:.0f} s)")

    def _draw_bar(self, ended: threading.Event) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        console = Console(stderr=True)
        with Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task(self._description(), total=1)
            while not ended.wait(_REFRESH_S):
                bar.update(task, description=self._description(), completed=self._share, refresh=True)


@contextmanager
def progress(stage: str) -> Iterator[Callable[[str, float], None]]:
    """Give a function that shows each later stage and the share done. A quick block with no stages shows nothing."""
    display = _Display(stage)
    ended = threading.Event()
    thread = threading.Thread(target=display.follow, args=(ended,), daemon=True)
    with ExitStack() as stack:
        stack.enter_context(listening(display.hear))
        thread.start()
        stack.callback(thread.join)
        stack.callback(ended.set)
        yield display.show
