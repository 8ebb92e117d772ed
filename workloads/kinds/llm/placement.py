"""Which rank has which place in each kind of parallelism, and the groups that follow.

As in Megatron there are two grids over the same ranks: one for the experts, and one for all other parameters.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from math import prod

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.degrees import KINDS, Degrees
from stepwire.workloads.plan.tasks import Cluster, Groups

DATA = ("replica", "in replica")  # together, these are Megatron's data parallelism
# What each kind in `placement` stands for in the two grids. The experts' grid lies within a stage.
_DENSE = {"tp": "tp", "cp": "cp", "ep": "in replica", "dp": "replica", "pp": "pp"}
_EXPERT = {"tp": "etp", "ep": "ep", "dp": "expert data"}


def whole_order(listed: Sequence[str], is_megatrons: bool) -> list[str]:
    """Unless they are listed, `cp` follows `tp`, and with Megatron's degrees `ep` follows `cp`. The rest come last.

    >>> whole_order(["tp", "pp", "dp"], is_megatrons=True)
    ['tp', 'cp', 'ep', 'pp', 'dp']
    """
    follows = {"cp": "tp", "ep": "cp"} if is_megatrons else {"cp": "tp"}
    order = [*listed, *(kind for kind in KINDS if kind not in listed and kind not in follows)]
    for kind, leader in follows.items():
        if kind not in order:
            order.insert(order.index(leader) + 1, kind)
    return order


def _strides(order: Sequence[str], sizes: Mapping[str, int]) -> dict[str, int]:
    return {kind: prod(sizes[each] for each in order[:index]) for index, kind in enumerate(order)}


class Placement:
    """The first kind in `order` changes fastest with the rank. Repeated calls return the same `Groups`."""

    def __init__(self, degrees: Degrees, order: Sequence[str], cluster: Cluster) -> None:
        self.degrees = degrees
        self.ranks = cluster.ranks
        self.site_of = cluster.site_of
        self.server_of = cluster.server_of
        self._sizes: dict[str, int] = {kind: getattr(degrees, kind) for kind in ("tp", "cp", "pp", "ep", "etp")}
        self._sizes |= {"replica": degrees.replicas, "in replica": degrees.in_replica}
        self._sizes["expert data"] = degrees.expert_data
        self._strides = _strides([_DENSE[kind] for kind in order], self._sizes)
        self._strides |= _strides([_EXPERT[kind] for kind in order if kind in _EXPERT], self._sizes)
        self._stages: dict[int, list[int]] = defaultdict(list)
        for rank in range(self.ranks):
            self._stages[self.place(rank, "pp")].append(rank)
        self._made: dict[object, Groups] = {}
        self.whole = self

    def of_replicas(self, replicas: Container[int]) -> "Placement":
        """The placement whose groups have only these replicas. `whole` still has all."""
        part = copy(self)
        part._stages = {
            stage: [rank for rank in ranks if self.place(rank, "replica") in replicas]
            for stage, ranks in self._stages.items()
        }
        part._made = {}
        if any(len(group) < self.degrees.etp * self.degrees.ep for group in part.groups(0, "etp", "ep").members):
            problem = "a group of experts spans replicas that have different GPUs or work"
            raise SettingError("placement", f"{problem}; list ep before dp")
        return part

    def _number_in_stage(self, rank: int) -> int:
        stride = self._strides["pp"]
        return rank % stride + rank // (stride * self.degrees.pp) * stride

    def place(self, rank: int, kind: str) -> int:
        number = self._number_in_stage(rank) if kind in _EXPERT.values() else rank
        return number // self._strides[kind] % self._sizes[kind]

    def groups(self, stage: int, *kinds: str, by_site: bool = False) -> Groups:
        """A stage's ranks, in groups that differ only in these kinds of one grid."""
        key = (stage, kinds, by_site)
        if key not in self._made:
            members: dict[object, list[int]] = defaultdict(list)
            varying = [(self._strides[kind], self._sizes[kind]) for kind in kinds if self._sizes[kind] > 1]
            of_experts = kinds[0] in _EXPERT.values()
            for rank in self._stages[stage]:
                number = self._number_in_stage(rank) if of_experts else rank
                first = number
                for stride, degree in varying:
                    first -= number // stride % degree * stride
                members[first, by_site and self.site_of[rank]].append(rank)
            self._made[key] = Groups(tuple(map(tuple, members.values())))
        return self._made[key]

    def everyone(self, stage: int) -> Groups:
        return self.groups(stage, "tp", "cp", *DATA)

    def shared(self, members: Iterable[Iterable[int]]) -> Groups:
        key = tuple(map(tuple, members))
        return self._made.setdefault(key, Groups(key))

    @cached_property
    def expert_tensor_kind(self) -> str:
        """`tp`, if the experts' tensor groups are the other parameters'."""
        return "tp" if self.groups(0, "etp").members == self.groups(0, "tp").members else "etp"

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

    def with_experts(self, stage: int, places: frozenset[int]) -> Groups:
        """A stage's ranks that have one of these places in their group of experts."""
        key = (stage, places)
        if key not in self._made:
            self._made[key] = Groups((tuple(rank for rank in self._stages[stage] if self.place(rank, "ep") in places),))
        return self._made[key]
