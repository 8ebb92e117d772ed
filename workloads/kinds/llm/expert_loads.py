"""How unevenly tokens are routed: the `skew` key."""

from functools import cache
from random import Random
from statistics import fmean
from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag

from stepwire.errors import SettingError

Matrix = tuple[tuple[float, ...], ...]
_Weights = tuple[Annotated[float, Field(ge=1e-6, le=1e15)], ...]


def _form(given: Any) -> str:
    if not isinstance(given, list | tuple):
        return "<number>"
    return "<matrix>" if given and isinstance(given[0], list | tuple) else "<list>"


SkewSetting = Annotated[
    Annotated[float, Field(ge=1), Tag("<number>")]
    | Annotated[_Weights, Tag("<list>")]
    | Annotated[tuple[_Weights, ...], Tag("<matrix>")],
    Discriminator(_form),
]


def _with_mean_one(weights: tuple[float, ...]) -> tuple[float, ...]:
    mean = fmean(weights)
    return tuple(weight / mean for weight in weights)


class ExpertLoads:
    """The tokens from each rank of a group of experts to each, as multiples of an even share.

    Layers that have the same loads have the same *variant*.
    """

    def __init__(self, skew: Any, ep: int, seed: int) -> None:
        self._skew = skew
        self._ep = ep
        self._seed = seed
        self.sent = cache(self._sent)
        self.received = cache(self._received)

    @classmethod
    def of(cls, skew: Any, ep: int, seed: int) -> "ExpertLoads | None":
        """None where they are even."""
        if _form(skew) == "<number>":
            if skew > 1 and skew >= ep:
                problem = "it is the busiest rank's share of tokens ÷ the mean"
                raise SettingError("skew", f"{problem}; keep it below parallel.ep")
            return cls(skew, ep, seed) if skew > 1 else None
        rows = skew if _form(skew) == "<matrix>" else (skew,) * ep
        if len(rows) != ep or any(len(row) != ep for row in rows):
            raise SettingError(
                "skew", f"parallel.ep is {ep}; list {ep} loads, or {ep} such lists with one for each sender"
            )
        return cls(rows, ep, seed) if any(len(set(row)) > 1 for row in rows) else None

    def variant(self, layer: int) -> int:
        """With one number, the seed picks each layer's busiest rank."""
        return Random(f"{self._seed} {layer}").randrange(self._ep) if _form(self._skew) == "<number>" else 0

    def _sent(self, variant: int) -> Matrix:
        if _form(self._skew) == "<matrix>":
            return tuple(map(_with_mean_one, self._skew))
        others = (self._ep - self._skew) / (self._ep - 1)
        return (tuple(self._skew if place == variant else others for place in range(self._ep)),) * self._ep

    def _received(self, variant: int) -> tuple[float, ...]:
        return tuple(map(fmean, zip(*self.sent(variant), strict=True)))

    @property
    def least(self) -> float:
        """What the idlest rank receives."""
        return min(self.received(0))
