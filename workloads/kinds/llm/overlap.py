"""A forward and a backward pass that run together. Each one's expert traffic runs beside the other's compute.

The weights' gradients, which nothing waits for, go wherever they are needed most. That is what DualPipe's authors
arrange by hand for their model. So a pair takes the longer of its compute and its expert traffic, as far as each
pass has enough of the other's compute to hide behind.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stepwire.workloads.kinds.llm.items import Exchange, Item, Kernels, UnevenExperts

_ROUNDING = 1e-9


class Hiding(NamedTuple):
    """What overlap makes of one pass of a pair."""

    beside_byte_s: float  # the compute beside each byte of its expert traffic
    exposed: float  # the share of its own compute that runs beside nothing
    least_load: float

    def applied(self, items: Sequence[Item]) -> Iterator[Item]:
        for item in items:
            movable_s = _movable_s(item, self.least_load)
            if isinstance(item, Kernels):
                yield Kernels(self.exposed * movable_s)
            elif isinstance(item, UnevenExperts):
                yield item._replace(hidden_s=item.hidden_s + (1 - self.exposed) * movable_s)
            elif item.tokens:
                yield Kernels(self.exposed * movable_s)
                yield item._replace(compute_s=self.beside_byte_s * item.size_bytes)
            else:
                yield item


def _movable_s(item: Item, least_load: float) -> float:
    """The compute that every rank has, unless it already runs beside another kind of collective."""
    if isinstance(item, UnevenExperts):
        return item.even_s * least_load - item.hidden_s
    return item.compute_s if isinstance(item, Kernels) or item.tokens else 0.0


def _expert_bytes(items: Sequence[Item]) -> int:
    return sum(item.size_bytes for item in items if isinstance(item, Exchange) and item.tokens)


def hidings(
    forward: Sequence[Item], backward: Sequence[Item], weights: Sequence[Item], least_load: float
) -> tuple[Hiding, Hiding] | None:
    """For the two passes, or None if neither has expert traffic. `weights` is that half of the backward pass."""
    forward_bytes = _expert_bytes(forward)
    backward_bytes = _expert_bytes(backward)
    if not forward_bytes + backward_bytes:
        return None
    forward_s, backward_s, weights_s = (
        sum(_movable_s(item, least_load) for item in items) for items in (forward, backward, weights)
    )
    total_s = forward_s + backward_s
    most_for_forward_s = backward_s if forward_bytes else 0.0
    most_for_backward_s = forward_s + min(weights_s, backward_s) if backward_bytes else 0.0
    even_share_s = total_s * forward_bytes / (forward_bytes + backward_bytes)
    beside_backward_s = min(total_s - min(even_share_s, most_for_forward_s), most_for_backward_s)
    beside_forward_s = min(total_s - beside_backward_s, most_for_forward_s)
    left_of_forward_s = max(forward_s - beside_backward_s, 0.0)
    left_of_backward_s = max(total_s - beside_forward_s - beside_backward_s - left_of_forward_s, 0.0)

    def hiding(beside_s: float, size_bytes: int, left_s: float, own_s: float) -> Hiding:
        is_left = left_s > _ROUNDING * total_s
        return Hiding(beside_s / max(size_bytes, 1), left_s / own_s if is_left else 0.0, least_load)

    return (
        hiding(beside_forward_s, forward_bytes, left_of_forward_s, forward_s),
        hiding(beside_backward_s, backward_bytes, left_of_backward_s, backward_s),
    )
