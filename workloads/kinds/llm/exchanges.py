"""The collectives of an exchange inside a layer, on one stage's ranks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from statistics import fmean

from stepwire.errors import SettingError
from stepwire.workloads.algorithms import deepep
from stepwire.workloads.algorithms.settings import point_to_point
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.expert_loads import Matrix
from stepwire.workloads.kinds.llm.items import Exchange, Tokens
from stepwire.workloads.plan.tasks import Collective, Groups, Skew, changed
from stepwire.workloads.transformer.routing import share_reached

Lane = list[Collective]  # on different ranks. An exchange's lanes run side by side
Group = tuple[int, ...]
# One leg of DeepEP: its groups, by the copies of a rank's tokens that they exchange and any uneven shares of those.
_Legs = defaultdict[tuple[float, Matrix | None], list[Group]]


def _reached(even: float, load: float) -> float:
    """The chance that a token reaches some experts that are `load` times as popular as usual."""
    return 1 - math.pow(1 - even, load)


class Exchanges:
    def __init__(self, config: TrainingConfig, stage: int) -> None:
        self._config = config
        self._stage = stage
        self._skew = cache(self._made_skew)
        self._deepep_legs = cache(self._find_deepep_legs)

    def lanes(self, exchange: Exchange) -> list[Lane]:
        config = self._config
        groups = config.placement.groups(self._stage, exchange.over)
        tokens = exchange.tokens
        if tokens is None:
            return [[self._collective(exchange, groups, 1, config.algorithm)]]
        if config.dispatch == "deepep":
            return self._deepep(exchange, tokens)
        skew = self._skew(self._loads(tokens.variant), tokens.is_returning)
        top_k = config.shape.num_experts_per_tok or 1
        return [[self._collective(exchange, groups, top_k, point_to_point(config.algorithm), skew)]]

    def _collective(
        self, exchange: Exchange, groups: Groups, copies: float, algorithm: str, skew: Skew | None = None
    ) -> Collective:
        return Collective(
            name="",
            parallelism="tp" if exchange.over == "etp" else exchange.over,
            groups=groups,
            op=exchange.op,
            size_bytes=round(exchange.size_bytes * copies),
            algorithm=algorithm,
            tuning=self._config.tuning,
            calls=exchange.calls,
            skew=skew,
        )

    def _loads(self, variant: int | None) -> Matrix | None:
        loads = self._config.expert_loads
        return None if loads is None or variant is None else loads.sent(variant)

    def _made_skew(self, shares: Matrix | None, is_returning: bool) -> Skew | None:
        if shares is None:
            return None
        return Skew(tuple(zip(*shares, strict=True)) if is_returning else shares)

    def _deepep(self, exchange: Exchange, tokens: Tokens) -> list[Lane]:
        """A token crosses its rail once for each server that it goes to, and NVLink spreads it there.

        The two legs are pipelined a few tokens at a time, so here they run side by side.
        """
        config = self._config
        algorithm = "deepep" if config.is_on_real_gpus else "direct"
        lanes = []
        for name, legs in self._deepep_legs(tokens.variant).items():
            limit = deepep.window(tokens.each_bytes) if config.is_on_real_gpus and name == "on rails" else None
            lane = []
            for (copies, shares), groups in legs.items():
                skew = self._skew(shares, tokens.is_returning)
                like = self._collective(exchange, config.placement.shared(groups), copies, algorithm, skew)
                lane.append(changed(like, name=f" {name}", limit=limit, origin=("dispatch",)))
            lanes.append(lane)
        return lanes

    def _by_server(self, group: Group) -> list[Group]:
        servers = [tuple(ranks) for _, ranks in groupby(group, self._config.placement.server_of.__getitem__)]
        if len(set(map(len, servers))) > 1:
            counts = ", ".join(str(len(ranks)) for ranks in servers[:8])
            problem = f"DeepEP needs as many of a group's GPUs in each of its servers, and one group has {counts}"
            raise SettingError("dispatch", f"{problem}; choose an ep that fits the servers")
        return servers

    def _share_reached(self, blocks: int) -> float:
        shape = self._config.shape
        return share_reached(shape.experts, shape.num_experts_per_tok or 1, shape.family.group_limit, blocks)

    def _find_deepep_legs(self, variant: int | None) -> dict[str, _Legs]:
        loads = self._loads(variant)
        on_rails: _Legs = defaultdict(list)
        in_servers: _Legs = defaultdict(list)
        shares_of = cache(lambda count: self._shares(loads, count))
        for group in self._config.placement.groups(self._stage, "ep").members:
            servers = self._by_server(group)
            rail_shares, server_shares = shares_of(len(servers))
            if len(servers) > 1:
                copies = len(servers) * self._share_reached(len(servers))
                for shares, rail in zip(rail_shares, zip(*servers, strict=True), strict=True):
                    on_rails[copies, shares].append(rail)
            if len(servers) < len(group):
                copies = len(group) * self._share_reached(len(group))
                for shares, server in zip(server_shares, servers, strict=True):
                    in_servers[copies, shares].append(server)
        return {name: legs for name, legs in (("on rails", on_rails), ("in servers", in_servers)) if legs}

    def _shares(self, loads: Matrix | None, count: int) -> tuple[Sequence[Matrix | None], Sequence[Matrix | None]]:
        """For a group on so many servers: the shares on each rail, and those in each server."""
        ep = self._config.batch.ep
        each = ep // count
        if loads is None:
            return [None] * each, [None] * count
        servers = [range(first, first + each) for first in range(0, ep, each)]
        rails = [range(first, ep, each) for first in range(each)]
        of_a_server = self._share_reached(count)
        of_a_rank = self._share_reached(ep)

        def to_server(sender: int, server: range) -> float:
            return _reached(of_a_server, fmean(loads[sender][rank] for rank in server)) / of_a_server

        def from_rail(rail: range, receiver: int) -> float:
            return fmean(_reached(of_a_rank, loads[sender][receiver]) for sender in rail) / of_a_rank

        return (
            [tuple(tuple(to_server(sender, server) for server in servers) for sender in rail) for rail in rails],
            [tuple(tuple(from_rail(rail, receiver) for receiver in server) for rail in rails) for server in servers],
        )
