"""Best-effort delivery's adaptive time-outs, after OptiNIC (arXiv 2512.22743). docs/roce.md says what differs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from statistics import median
from typing import NamedTuple

_FIRST_MARGIN = 1.25
_FIRST_SLACK_S = 50e-6
_GAIN = 0.2


class Outcome(NamedTuple):
    kind: Hashable  # messages of one kind share a time-out
    receiver: int
    elapsed_s: float
    arrived_share: float


class TimeLimits:
    def __init__(self) -> None:
        self._limits_s: dict[Hashable, float] = {}

    def limit_s(self, kind: Hashable) -> float | None:
        return self._limits_s.get(kind)

    def update(self, outcomes: Iterable[Outcome], warming_up: bool) -> None:
        """After an iteration, each receiver proposes the time that its slowest message would have needed in full."""
        proposals: dict[Hashable, dict[int, float]] = defaultdict(dict)
        for kind, receiver, elapsed_s, share in outcomes:
            if share:
                proposals[kind][receiver] = max(proposals[kind].get(receiver, 0.0), elapsed_s / share)
        for kind, by_receiver in proposals.items():
            if warming_up or kind not in self._limits_s:
                self._limits_s[kind] = _FIRST_MARGIN * max(by_receiver.values()) + _FIRST_SLACK_S
            else:
                self._limits_s[kind] += _GAIN * (median(by_receiver.values()) - self._limits_s[kind])
