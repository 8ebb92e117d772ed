"""Alpha-beta on circuits. A round costs what its most loaded circuit takes, after any wait for that circuit."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stepwire.emulator.circuits.rotor import sending_s
from stepwire.emulator.circuits.timetable import PortAssignment
from stepwire.emulator.graph.hop_arrays import Indices
from stepwire.emulator.graph.trunk import PortId, Trunk
from stepwire.testbed.predict.solvers.alpha_beta import (
    AlphaBeta,
    Finish,
    PricedRounds,
    RoundCost,
    declared_s,
    is_pipelined,
    pipelined_s,
    rounds_time_s,
)
from stepwire.testbed.predict.solvers.round_prices import Group, RoundPrice
from stepwire.testbed.scenario.messages.circuit_paths import CircuitPaths
from stepwire.workloads.actions.expansion import is_native, rounds_of
from stepwire.workloads.plan.schedule import Rounds
from stepwire.workloads.plan.tasks import Collective, Plan, Task

_STEPS_A_SWITCHING = 4  # asking, going dark, connecting and being told


class CircuitAlphaBeta(AlphaBeta):
    def __init__(self, paths: CircuitPaths) -> None:
        super().__init__(paths)
        self._circuits = paths
        self._switches = paths.switches
        self._timetable = paths.circuit_plan.timetable
        self._parts: dict[tuple[int, Group], list[list[RoundPrice]]] = {}

    def ends_s(self, plan: Plan, cost: RoundCost = rounds_time_s) -> list[float]:
        """When each rank ends the median iteration."""
        self._ports_held = PortAssignment()
        self._idle_s: dict[PortId, float] = defaultdict(float)
        self._up_s: dict[Trunk, float] = {}
        self._origin_s = 0.0
        measured = []
        finish = {"fixed": self._back_to_back, "cycle": self._in_slots}.get(self._timetable.mode, self._in_stages)
        for number in self._circuits.iterations:
            ends_s = self.longest_paths(plan, cost, declared_s, finish)
            self._origin_s += max(ends_s)
            if number >= 0:
                measured.append(ends_s)
        return sorted(measured, key=max)[(len(measured) - 1) // 2]

    def dependent_steps(self, plan: Plan) -> int:
        if self._timetable.mode == "fixed":
            return super().dependent_steps(plan)
        stages: dict[int, int] = defaultdict(int)
        for rank in (rank for stage in self._timetable.stages for rank in stage.group):
            stages[rank] += 1
        return super().dependent_steps(plan) + _STEPS_A_SWITCHING * max(stages.values(), default=0)

    def longest_paths(
        self, plan: Plan, cost: RoundCost, compute_cost: Callable[[Task], float], finish: Finish | None = None
    ) -> list[float]:
        """Similar tasks may have different circuits, so their durations are not shared."""
        return super().longest_paths(plan, cost, compute_cost, finish or self._back_to_back)

    def _in_stages(self, ready_s: float, priced: PricedRounds, cost: RoundCost) -> float:
        ready_s += self._origin_s
        now_s = ready_s
        whole_s = None
        stages = {price.stage for _, prices in priced for price in prices if price.stage is not None}
        if is_pipelined(priced) and len(stages) <= 1:  # the pipeline runs whole, once its circuits are up
            whole = [RoundPrice(0, 0, 0, next(iter(stages), None))]
            whole_s = pipelined_s(priced, cost)
            priced = [(priced[0][0], whole)]
        for rounds, prices in priced:
            ends_s = [now_s]
            for price in prices:
                trunks = () if price.stage is None else self._timetable.stages[price.stage].trunks
                start_s = max(now_s, self._bring_up(trunks, ready_s))
                ends_s.append(start_s + (cost(rounds, price) if whole_s is None else whole_s))
                for port in (port for trunk in trunks for port in trunk.ports):
                    self._idle_s[port] = max(self._idle_s[port], ends_s[-1] + self._switches.ack_s)
            now_s = max(ends_s)
        return now_s - self._origin_s

    def _bring_up(self, trunks: Sequence[Trunk], asked_s: float) -> float:
        old, new = self._ports_held.changes(trunks)
        if new:
            start_s = max(self._idle_s[port] for trunk in new for port in trunk.ports)
            start_s = start_s if self._timetable.mode == "provisioned" else max(start_s, asked_s)
            self._ports_held.change(old, new)
            self._up_s |= dict.fromkeys(new, start_s + self._switches.dark_s)
        return max((self._up_s[trunk] for trunk in trunks), default=0.0)

    def _in_slots(self, ready_s: float, priced: PricedRounds, cost: RoundCost) -> float:
        now_s = ready_s + self._origin_s
        for rounds, prices in priced:
            # Rounds that wait for each other may each wait for their slot.
            times, one = (rounds.count, replace(rounds, count=1)) if rounds.window == 1 else (1, rounds)
            for _ in range(times):
                now_s = max(self._carried_s(now_s, price, cost(one, price)) for price in prices)
        return now_s - self._origin_s

    def _carried_s(self, now_s: float, price: RoundPrice, busy_s: float) -> float:
        """When traffic that needs its rotor slot for `busy_s` has all arrived."""
        if price.stage is None:
            return now_s + busy_s
        period_s = self._switches.dark_s + self._switches.slot_s
        window_s = sending_s(self._switches)
        cycle_s = period_s * len(self._timetable.stages)
        opens_s = price.stage * period_s + self._switches.dark_s
        cycles, into_s = divmod(now_s - opens_s, cycle_s)
        more, rest_s = divmod(min(into_s, window_s) + max(busy_s - price.alpha_s, 1e-15), window_s)
        return opens_s + (cycles + more) * cycle_s + rest_s + price.alpha_s

    def priced_kinds(self, index: int, task: Collective) -> tuple[list[PricedRounds], Indices]:
        result = []
        for group in task.groups.members:
            each = rounds_of(task, group)
            if (index, group) not in self._parts:
                numbers = [0] * len(each) if is_native(task) else range(len(each))
                self._parts[index, group] = [
                    self._split(index, task.nodes(group), *both) for both in zip(numbers, each, strict=True)
                ]
            result.append(list(zip(each, self._parts[index, group], strict=True)))
        return result, np.arange(len(result))

    def _split(self, task: int, group: Group, number: int, rounds: Rounds) -> list[RoundPrice]:
        """A round's price in each circuit set that serves part of it."""
        loads: dict[int | None, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        prices: dict[int | None, RoundPrice] = {}
        for src, dst, share in ((r, group[q], share) for p, r in enumerate(group) for q, share in rounds.messages(p)):
            assignment = next(
                assignment
                for n, _, assignment in self._circuits.circuit_plan.assignments[task, src, dst]
                if n == number
            )
            path = self._circuits.assigned(src, dst, assignment)
            load = loads[assignment.stage]
            crossed = {
                self._fabric.trunk_hops(t, dst)[0]: 8 / self._switches.rate_bps(t.width) for t in assignment.trunks
            }
            known = prices.get(assignment.stage, RoundPrice(0, 0, 0))
            beta_s = max(known.beta_s, share * path.byte_s)
            links = self._fabric.links
            far = {
                hop: 8 / links[hop >> 1].properties.rate_bps
                for hop in path.hops
                if links[hop >> 1].tier in self._prices.shared_tiers
            }
            for hop, byte_s in ((crossed or {path.hops[0]: path.byte_s}) | far).items():
                load[hop] += share * byte_s
                beta_s = max(beta_s, load[hop])
            alpha_s = max(known.alpha_s, 2 * path.delay_s if rounds.handshake else path.delay_s)
            prices[assignment.stage] = RoundPrice(
                alpha_s=alpha_s,
                beta_s=beta_s,
                store_byte_s=max(known.store_byte_s, path.store_byte_s),
                stage=assignment.stage,
                connection_share=max(known.connection_share, share * path.leaves_server),
                round_trip_s=max(known.round_trip_s, 2 * path.delay_s),
            )
        return [prices[stage] for stage in sorted(prices, key=lambda stage: -1 if stage is None else stage)]
