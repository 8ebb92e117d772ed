"""Which rank has which place in each kind of parallelism, and the groups that follow."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from copy import copy
from math import prod

from stepwire.errors import SettingError
from stepwire.settings import Count, Settings
from stepwire.workloads.plan.tasks import Groups
from stepwire.workloads.transformer.shape import Shape

KINDS = ("tp", "cp", "ep", "dp", "pp")


def divisors(*numbers: int) -> list[int]:
    return [d for d in range(1, min(numbers) + 1) if all(number % d == 0 for number in numbers)]


class ParallelSettings(Settings):
    dp: Count = 1
    tp: Count = 1
    pp: Count = 1
    cp: Count = 1
    ep: Count = 1
    sharded: bool = False

    def check(self, shape: Shape, ranks: int) -> None:
        heads = shape.num_attention_heads
        layers = shape.num_hidden_layers
        kv_heads = shape.num_key_value_heads or heads
        all_heads = f"{heads} heads" if kv_heads == heads else f"{heads} heads and {kv_heads} key-value heads"
        limits = {
            "tp": (all_heads, (heads, kv_heads)),
            "ep": (f"{shape.experts} experts" if shape.experts > 1 else "1 expert", (shape.experts,)),
        }
        for kind, (what, numbers) in limits.items():
            if getattr(self, kind) not in divisors(*numbers):
                working = ", ".join(map(str, divisors(*numbers, ranks)))
                problem = f"{getattr(self, kind)} does not divide the model's {what}; use one of: {working}"
                raise SettingError(("parallel", kind), problem)
        if self.pp > layers + 2:
            problem = f"{layers} layers, the embedding and the head cannot fill {self.pp} stages"
            raise SettingError(("parallel", "pp"), f"{problem}; use {layers + 2} or fewer")
        others = self.tp * self.pp * self.cp * self.ep
        if self.dp * others != ranks:
            fix = f"set dp: {ranks // others}"
            if ranks % others:
                tps = divisors(*limits["tp"][1], ranks)
                eps = divisors(*limits["ep"][1], ranks)
                pps = divisors(layers, ranks)
                options = [(tp, pp, ep) for tp in tps for pp in pps for ep in eps if ranks % (tp * pp * ep) == 0]
                options.sort(key=lambda o: sum(abs(a - b) for a, b in zip(o, (self.tp, self.pp, self.ep), strict=True)))
                shown = ("{{dp: {}, tp: {}, pp: {}, ep: {}}}".format(ranks // prod(o), *o) for o in options[:3])
                fix = f"these would work: {', '.join(shown)}"
            problem = f"the degrees multiply to {self.dp * others}, but the fabric has {ranks} GPUs; {fix}"
            raise SettingError(("parallel", "dp"), problem)


class Placement:
    """Maps ranks to their places.

    The first kind in `order` changes fastest. Unless it is listed, `cp` comes just after `tp`.
    Repeated calls return the same `Groups`.
    """

    def __init__(self, degrees: Mapping[str, int], order: Sequence[str], site_of: Sequence[int]) -> None:
        order = [*order, *(kind for kind in KINDS if kind not in (*order, "cp"))]
        if "cp" not in order:
            order.insert(order.index("tp") + 1, "cp")
        self.degrees = degrees
        self.ranks = prod(degrees.values())
        self.site_of = site_of
        self._strides = {kind: prod(degrees[each] for each in order[:index]) for index, kind in enumerate(order)}
        self._stages: dict[int, list[int]] = defaultdict(list)
        for rank in range(self.ranks):
            self._stages[self.place(rank, "pp")].append(rank)
        self._made: dict[object, Groups] = {}
        self.whole = self

    def of_replicas(self, replicas: Container[int]) -> "Placement":
        """The placement whose groups have only these data-parallel places. `whole` still has all."""
        part = copy(self)
        part._stages = {n: [r for r in ranks if self.place(r, "dp") in replicas] for n, ranks in self._stages.items()}
        part._made = {}
        return part

    def place(self, rank: int, kind: str) -> int:
        return rank // self._strides[kind] % self.degrees[kind]

    def groups(self, stage: int, *kinds: str, by_site: bool = False) -> Groups:
        """A stage's ranks, in groups that differ only in these kinds."""
        key = (stage, kinds, by_site)
        if key not in self._made:
            members: dict[object, list[int]] = defaultdict(list)
            varying = [(self._strides[kind], self.degrees[kind]) for kind in kinds if self.degrees[kind] > 1]
            for rank in self._stages[stage]:
                first = rank
                for stride, degree in varying:
                    first -= rank // stride % degree * stride
                members[first, by_site and self.site_of[rank]].append(rank)
            self._made[key] = Groups(tuple(map(tuple, members.values())))
        return self._made[key]

    def shard_groups(self, groups: Groups, size: int) -> tuple[Groups, Groups]:
        """Cut each group into runs of `size` ranks. Also returns the groups that have one place in the runs."""
        if size >= groups.largest:
            return groups, Groups(tuple((rank,) for rank in groups.place))
        runs = (group[first : first + size] for group in groups.members for first in range(0, len(group), size))
        return Groups(tuple(runs)), Groups(tuple(group[at::size] for group in groups.members for at in range(size)))

    def across_sites(self, stage: int, *kinds: str) -> Groups:
        """Groups of the ranks that hold the same share of the model at each site."""
        members: list[tuple[int, ...]] = []
        for group in self.groups(stage, *kinds).members:
            parts: dict[int, list[int]] = defaultdict(list)
            for rank in group:
                parts[self.site_of[rank]].append(rank)
            if len(parts) < 2 or len(set(map(len, parts.values()))) > 1:
                fix = "use equal sites, and put dp last in placement"
                raise SettingError("sync_every", f"each site needs the same number of whole copies of the model; {fix}")
            members += zip(*parts.values(), strict=True)
        return Groups(tuple(members))

    def onward(self, stage: int, by: int) -> Groups:
        """Pairs of each rank of a stage and its counterpart `by` stages further on."""
        key = (stage, by)
        if key not in self._made:
            self._made[key] = Groups(tuple((rank, rank + by * self._strides["pp"]) for rank in self._stages[stage]))
        return self._made[key]

    def with_expert(self, stage: int, place: int, having: bool) -> Groups:
        """A stage's ranks that have this expert-parallel place, or with `having` false all its other ranks."""
        key = (stage, "ep", place, having)
        if key not in self._made:
            ranks = (rank for rank in self._stages[stage] if (self.place(rank, "ep") == place) == having)
            self._made[key] = Groups((tuple(ranks),))
        return self._made[key]
