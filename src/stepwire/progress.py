"""Lets slow library code say what it is doing. The command line listens, and otherwise nobody does."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_ITEMS_A_REPORT = 16
_Item = TypeVar("_Item")
Listener = Callable[[str, float | None], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def report(activity: str, share: float | None = None) -> None:
    """Say what is going on and, if that is known, how much of it is done."""
    if listener := _listener.get():
        listener(activity, share)


def counted(activity: str, items: Collection[_Item]) -> Iterator[_Item]:
    """Report now and then while going through these, so that a small job says nothing."""
    for done, item in enumerate(items):
        if done and done % _ITEMS_A_REPORT == 0:
            report(activity, done / len(items))
        yield item


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
