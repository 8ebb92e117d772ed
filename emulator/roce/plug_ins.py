"""Calls a user's own congestion control or path selection, and turns its faults into errors that name their place."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Literal

from stepwire.errors import RunError
from stepwire.users_code import failure_in, load_named

Key = Literal["congestion_control", "routing"]
LONGEST_CALL_S = 5.0  # of processor time


class SchemeError(RunError):
    """`key` is the setting that names the scheme."""

    def __init__(self, key: Key, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class PlugIn:
    """Loading one runs its file afresh, so nothing that the file keeps passes from one simulation to the next."""

    def __init__(self, key: Key, reference: str) -> None:
        self.key = key
        self.reference = reference
        self.calls = 0
        self.named = self.call(load_named, reference)

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        self.calls += 1
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            raise SchemeError(self.key, failure_in(self.reference, error)) from None

    def error(self, problem: str) -> SchemeError:
        return SchemeError(self.key, f"{self.reference} {problem}")


def _call_in_progress(frame: FrameType | None) -> tuple[int, int] | None:
    while frame is not None:
        if frame.f_code is PlugIn.call.__code__:
            plug_in = frame.f_locals["self"]
            return id(plug_in), plug_in.calls
        frame = frame.f_back
    return None


@contextmanager
def ending_endless_calls() -> Iterator[None]:
    """Raise an error inside any call of a plug-in that computes for too long. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    seen = None

    def look(_: int, frame: FrameType | None) -> None:
        nonlocal seen
        call = _call_in_progress(frame)
        if call and call == seen:
            raise TimeoutError(f"one call has not returned after {LONGEST_CALL_S:g} s")
        seen = call

    before = signal.signal(signal.SIGVTALRM, look)
    signal.setitimer(signal.ITIMER_VIRTUAL, LONGEST_CALL_S, LONGEST_CALL_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
