"""DiLoCo's outer optimizer (Douillard et al., arXiv 2311.08105), and its streaming form (arXiv 2501.18512)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

_OUTER_RATE = 0.7
_OUTER_MOMENTUM = 0.9
_KEPT = 0.5  # of the local parameters, where they have moved on while their change was on its way


class Fragment:
    """A set of layers that are synchronised together."""

    def __init__(self, layers: Sequence[nn.Module]) -> None:
        self._parameters = [parameter for layer in layers for parameter in layer.parameters()]
        self._agreed = parameters_to_vector(self._parameters).detach().clone()
        self._velocity = torch.zeros_like(self._agreed)
        self._under_way: tuple[Tensor, Any] | None = None

    @torch.no_grad()
    def send(self) -> None:
        change = self._agreed - parameters_to_vector(self._parameters)
        self._under_way = change, dist.all_reduce(change, async_op=True)

    @torch.no_grad()
    def receive(self, overlapped: bool) -> None:
        """Take a Nesterov step on the mean change, if a change has been sent."""
        if self._under_way is None:
            return
        change, work = self._under_way
        self._under_way = None
        work.wait()
        change /= dist.get_world_size()
        self._velocity.mul_(_OUTER_MOMENTUM).add_(change)
        self._agreed -= _OUTER_RATE * (change + _OUTER_MOMENTUM * self._velocity)
        sizes = [parameter.numel() for parameter in self._parameters]
        for parameter, agreed in zip(self._parameters, self._agreed.split(sizes), strict=True):  # type: ignore[no-untyped-call]
            parameter.lerp_(agreed.view_as(parameter), 1 - _KEPT if overlapped else 1.0)
