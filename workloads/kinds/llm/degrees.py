"""The `parallel` key, and the degrees that it stands for on a cluster."""

from math import lcm, prod
from typing import NamedTuple

from stepwire.errors import SettingError
from stepwire.settings import Count, Settings
from stepwire.workloads.transformer.shape import Shape

KINDS = ("tp", "cp", "ep", "dp", "pp")
_SUGGESTED = 3


def divisors(*numbers: int) -> list[int]:
    return [d for d in range(1, min(numbers) + 1) if all(number % d == 0 for number in numbers)]


def tensor_degrees(shape: Shape) -> list[int]:
    """As in Megatron, each rank has whole key-value heads, or shares one with others."""
    heads = shape.key_value_heads
    return [tp for tp in divisors(shape.num_attention_heads) if heads % tp == 0 or tp % heads == 0]


class Degrees(NamedTuple):
    """A *replica* is the least that holds the whole model: no group of experts reaches beyond it."""

    tp: int
    cp: int
    pp: int
    ep: int
    etp: int
    replicas: int
    in_replica: int  # data-parallel ranks
    is_megatrons: bool  # the way in which they were written

    @property
    def data(self) -> int:
        """Megatron's data-parallel size: how many micro-batches are under way side by side."""
        return self.replicas * self.in_replica

    @property
    def expert_data(self) -> int:
        """The ranks that hold the same part of the same experts."""
        return self.tp * self.cp * self.data // (self.etp * self.ep)

    @property
    def experts_apart(self) -> bool:
        """Whether experts are split in another way than the other parameters."""
        return self.ep > 1 or self.etp != self.tp


class ParallelSettings(Settings):
    dp: Count | None = None
    tp: Count = 1
    pp: Count = 1
    cp: Count = 1
    ep: Count = 1
    etp: Count | None = None
    sharded: bool = False

    def degrees(self, shape: Shape, ranks: int) -> Degrees:
        """If the degrees multiply to the GPU count, `dp` counts groups of `ep` ranks. Otherwise it is Megatron's."""
        self._check_against(shape, ranks)
        etp = self.etp or self.tp
        dense = self.tp * self.cp
        in_replica = self.ep
        is_megatrons = (self.dp or 1) * self.ep * dense * self.pp != ranks
        if is_megatrons:
            in_replica = lcm(dense, etp * self.ep) // dense
            if ranks % (dense * self.pp) or self.dp not in (None, ranks // (dense * self.pp)):
                raise self._misfit(shape, ranks)
        if ranks % (etp * self.ep * self.pp):
            problem = f"etp x ep x pp is {etp * self.ep * self.pp}, which does not divide the {ranks} GPUs"
            fitting = divisors(max(ranks // (etp * self.pp), 1), shape.experts)
            fix = f"use one of: {', '.join(map(str, fitting))}" + (", or set etp: 1" if etp > 1 else "")
            raise SettingError(("parallel", "ep"), f"{problem}; {fix}")
        replicas = ranks // (dense * self.pp * in_replica)
        return Degrees(self.tp, self.cp, self.pp, self.ep, etp, replicas, in_replica, is_megatrons)

    def _check_against(self, shape: Shape, ranks: int) -> None:
        heads = shape.num_attention_heads
        layers = shape.num_hidden_layers
        shared = "" if shape.key_value_heads == heads else f" and {shape.key_value_heads} key-value heads"
        limits = {
            "tp": (f"{heads} heads{shared}", tensor_degrees(shape)),
            "ep": (f"{shape.experts} experts" if shape.experts > 1 else "1 expert", divisors(shape.experts)),
        }
        for kind, (what, allowed) in limits.items():
            if getattr(self, kind) not in allowed:
                working = ", ".join(str(each) for each in allowed if ranks % each == 0)
                problem = f"{getattr(self, kind)} does not divide the model's {what}; use one of: {working}"
                raise SettingError(("parallel", kind), problem)
        if self.etp not in (None, self.tp) and shape.experts == 1:
            raise SettingError(
                ("parallel", "etp"), "it is the experts' tensor degree, and this model has none; remove it"
            )
        if self.etp and shape.experts > 1 and shape.family.expert_width % self.etp:
            problem = f"{self.etp} does not divide an expert's width of {shape.family.expert_width}"
            raise SettingError(("parallel", "etp"), f"{problem}; use one that does")
        if self.pp > layers + 2:
            problem = f"{layers} layers, the embedding and the head cannot fill {self.pp} stages"
            raise SettingError(("parallel", "pp"), f"{problem}; use {layers + 2} or fewer")

    def _misfit(self, shape: Shape, ranks: int) -> SettingError:
        dense = self.tp * self.cp * self.pp
        if ranks % dense:
            fix = f"these would work: {', '.join(self._nearest(shape, ranks))}"
        elif self.ep > 1:
            fix = f"leave dp out, or set Megatron's dp: {ranks // dense}"
        else:
            fix = f"set dp: {ranks // dense}"
        problem = f"the degrees multiply to {(self.dp or 1) * dense * self.ep}, but the fabric has {ranks} GPUs"
        return SettingError(("parallel", "dp"), f"{problem}; {fix}")

    def _nearest(self, shape: Shape, ranks: int) -> list[str]:
        given = self.tp, self.pp, self.ep
        options = [
            (tp, pp, ep)
            for tp in tensor_degrees(shape)
            for pp in divisors(shape.num_hidden_layers, ranks)
            for ep in divisors(shape.experts, ranks)
            if ranks % (tp * pp * ep) == 0
        ]
        options.sort(key=lambda option: sum(abs(a - b) for a, b in zip(option, given, strict=True)))
        return [
            "{{dp: {}, tp: {}, pp: {}, ep: {}}}".format(ranks // prod(each), *each) for each in options[:_SUGGESTED]
        ]
