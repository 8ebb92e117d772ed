"""Lets slow library code say what it is doing. The command line listens, and otherwise nobody does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(activity: str, share: float | None = None) -> None:
    """Say what is going on and, if that is known, how much of it is done."""
    if listener := _listener.get():
        listener(activity, share)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
