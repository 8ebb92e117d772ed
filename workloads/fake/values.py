"""Which tensors are fake, and the stand-in values that a script gets when it reads one.

Integers and single numbers stay real while they come from real ones: tokens, shapes, counts and a mesh's ranks.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
)
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from stepwire.workloads.script.hook import tensors

_aten = torch.ops.aten
_MOST_REAL_INTEGER_BYTES = 2**26
_MOST_REAL_FLOAT_BYTES = 2**24
_TAKES_ONLY_A_SHAPE = {
    *(_aten.zeros_like, _aten.ones_like, _aten.full_like, _aten.empty_like),
    *(_aten.new_zeros, _aten.new_ones, _aten.new_full, _aten.new_empty),
}
_MOST_READS = 20_000
_KEEPS_ITS_TRUTH = {_aten.any, _aten.all, _aten._to_copy, _aten.clone, _aten.sum, _aten.max, _aten.stack}
_STAND_IN = "stepwire_stand_in"  # an attribute of a fake tensor: the value of each of its elements, unless that is 1
ALL_ONES = "a value that the script reads from a fake tensor, such as its loss, is 1"
EVEN_ROUTING = "`topk` picks every choice equally often, so experts get even loads"
MASK_OF_ONE_VALUE = "a mask that is computed from fake tensors keeps all of its elements, or none"


def is_fake(tensor: torch.Tensor) -> bool:
    return type(tensor) is FakeTensor


def _may_be_real(tensor: torch.Tensor, from_real_floats: bool) -> bool:
    size_bytes = tensor.numel() * tensor.element_size()
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return size_bytes <= _MOST_REAL_INTEGER_BYTES
    return tensor.numel() <= 1 or (from_real_floats and size_bytes <= _MOST_REAL_FLOAT_BYTES)


def _value(tensor: torch.Tensor) -> Any:
    return getattr(tensor, _STAND_IN, 1)


def _one_element(tensor: torch.Tensor) -> torch.Tensor:
    if is_fake(tensor) or tensor.numel() != 1:
        return torch.full((1,) * tensor.dim(), _value(tensor), dtype=tensor.dtype)
    return tensor


class Values:
    """It is called while no dispatch mode is on."""

    def __init__(self) -> None:
        self._mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.reads = 0  # in the present step
        self.stand_ins: dict[str, None] = {}  # that were used

    def install(self) -> None:
        """These read a tensor through no operator."""
        fake_class: Any = FakeTensor
        fake_class.__format__ = lambda tensor, spec: format(self._stand_in(tensor), spec)
        fake_class.tolist = lambda tensor: self._stand_in(tensor).tolist()
        fake_class.numpy = lambda tensor, **_: self._stand_in(tensor).numpy()

    def _stand_in(self, tensor: torch.Tensor) -> torch.Tensor:
        self.stand_ins[ALL_ONES] = None
        with _disable_current_modes():
            return torch.full((), _value(tensor), dtype=tensor.dtype).expand(tensor.shape)

    def _faked(self, func: Any, args: Any, named: Any) -> Any:
        return self._mode.dispatch(func, (FakeTensor,), args, named)

    def shaped_like_the_result(self, func: Any, args: Any, named: Any) -> Any:
        """For a collective: fake if its input is, and otherwise zeros."""
        is_real = not any(map(is_fake, tensors(args)))
        if is_real and func._schema.is_mutable:
            return args[0]
        result = self._faked(func, args, named)
        return (
            tree_map_only(torch.Tensor, lambda each: torch.zeros(each.shape, dtype=each.dtype), result)
            if is_real
            else result
        )

    def run(self, func: Any, args: Any, named: Any, inputs: Sequence[torch.Tensor]) -> Any:
        """The operator's result, real or fake."""
        if named.get("device") is not None and named["device"].type != "meta":
            named = named | {"device": torch.device("cpu")}  # to a fake tensor, cpu:0 would be another device
        if any(map(is_fake, inputs)):
            return self._on_fakes(func, args, named, inputs)
        if func is _aten.histc.default and not args[0].is_floating_point():  # only CUDA's takes integers
            return func(args[0].double(), *args[1:], **named).to(args[0].dtype)
        is_meta = str(named.get("device") or (inputs[0].device if inputs else "")) == "meta"
        if is_meta or func.is_view or func._schema.is_mutable or func.namespace != "aten":
            return func(*args, **named)
        try:
            result = self._faked(func, args, named)
        except (DataDependentOutputException, DynamicOutputShapeException):
            return func(*args, **named)
        has_data = bool(inputs) and not inputs[0].is_meta and func.overloadpacket not in _TAKES_ONLY_A_SHAPE
        return func(*args, **named) if all(_may_be_real(each, has_data) for each in tensors(result)) else result

    def _on_fakes(self, func: Any, args: Any, named: Any, inputs: Sequence[torch.Tensor]) -> Any:
        op = func.overloadpacket
        if op is _aten._local_scalar_dense:
            self.stand_ins[ALL_ONES] = None
            self.reads += 1
            if self.reads > _MOST_READS:
                raise RuntimeError(
                    f"it has read {_MOST_READS:,} stand-in values in one step, and may be waiting for another"
                )
            return _one_element(args[0]).item()
        if op in (_aten.equal, _aten.allclose):
            return True
        if func is _aten.index.Tensor:
            args = args[0], [each for index in args[1] for each in self._as_positions(index)]
        try:
            result = self._faked(func, args, named)
        except DynamicOutputShapeException:
            if op is not _aten.nonzero:
                raise
            return self._as_real_mask(args[0]).nonzero()
        if op in _TAKES_ONLY_A_SHAPE and not result.is_floating_point() and _may_be_real(result, False):
            return func(_one_element(args[0]).expand(args[0].shape), *args[1:], **named)
        if op is _aten.topk:
            return result[0], self._even_choices(args[0], result[1], *args[2:3])
        if func._schema.is_mutable and isinstance(result, torch.Tensor) and inputs and not is_fake(inputs[0]):
            return inputs[0]
        if op is _aten.normal_:  # its mean, which ends the redrawing in `trunc_normal_`
            setattr(result, _STAND_IN, args[1] if args[1:] else 0.0)
        elif isinstance(result, FakeTensor) and torch.bool in (result.dtype, inputs[0].dtype):
            self._pass_on_its_value(func, args, named, inputs[0], result)
        return result

    def _pass_on_its_value(self, func: Any, args: Any, named: Any, first: torch.Tensor, result: torch.Tensor) -> None:
        """So that `isnan(loss)` is false, and `isfinite(gradient).all()` is true."""
        if func.is_view or func.overloadpacket in _KEEPS_ITS_TRUTH:
            setattr(result, _STAND_IN, _value(first))
        elif torch.Tag.pointwise in func.tags:
            with suppress(RuntimeError):
                small_args, small_named = tree_map_only(torch.Tensor, _one_element, (args, named))
                setattr(result, _STAND_IN, func(*small_args, **small_named).item())

    def _as_positions(self, index: torch.Tensor | None) -> Sequence[torch.Tensor | None]:
        """A mask picks a number of elements that fake tensors cannot tell, and a list of positions does not."""
        if index is None or index.dtype is not torch.bool:
            return [index]
        return self._as_real_mask(index).nonzero().unbind(1)

    def _as_real_mask(self, mask: torch.Tensor) -> torch.Tensor:
        if not is_fake(mask):
            return mask
        self.stand_ins[MASK_OF_ONE_VALUE] = None
        return torch.full(mask.shape, bool(_value(mask)))

    def _even_choices(self, scores: torch.Tensor, picked: torch.Tensor, dim: int = -1) -> torch.Tensor:
        self.stand_ins[EVEN_ROUTING] = None
        shape = list(picked.shape)
        shape.append(shape.pop(dim))
        return (torch.arange(picked.numel()) % scores.shape[dim]).view(shape).movedim(-1, dim)
