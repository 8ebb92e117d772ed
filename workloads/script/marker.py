"""The one call that a script may make to stepwire."""

from collections.abc import Callable
from typing import SupportsFloat

listeners: list[Callable[[float | None], None]] = []


def step(loss: SupportsFloat | None = None) -> None:
    """End an iteration, in place of the optimizer's step, and record its loss. Outside stepwire it does nothing."""
    for listener in listeners:
        listener(None if loss is None else float(loss.detach() if hasattr(loss, "detach") else loss))
