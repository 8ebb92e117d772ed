"""NCCL's ring channels. Each leaves a server by another NIC, and none waits for another."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call, Rounds, Span, Step, Transfer

_FEW_SERVERS = 4


def ring_order(servers: Servers, channel: int) -> list[int]:
    """One channel's positions. Every other server is crossed backwards, so that the ring enters on the rail it left by.

    With an odd number of servers, the last crossing changes rails.
    """
    order: list[int] = []
    for number, members in enumerate(servers.members):
        first = channel % len(members)
        rotated = members[first:] + members[:first]
        order += reversed(rotated) if number % 2 else rotated
    return order


@dataclass(frozen=True, eq=False)
class RingChannels:
    servers: Servers
    rails: int
    lanes: int = 1  # channels on each rail
    steps_a_pass: int | None = None  # where it stands for a longer ring

    @property
    def channels(self) -> int:
        return self.rails * self.lanes

    @cached_property
    def _orders(self) -> list[list[int]]:
        return [ring_order(self.servers, channel % self.rails) for channel in range(self.channels)]

    @cached_property
    def _nexts(self) -> list[dict[int, int]]:
        return [dict(zip(order, [*order[1:], order[0]], strict=True)) for order in self._orders]

    def _share(self, call: Call, channel: int, place: int) -> Span:
        start, stop = call.piece(self._orders[channel][place % call.ranks])
        return start + (stop - start) * channel // self.channels, start + (stop - start) * (
            channel + 1
        ) // self.channels

    def _steps(self, call: Call) -> int:
        return self.steps_a_pass or call.ranks - 1

    def steps(self, call: Call, me: int) -> list[Step]:
        places = [order.index(me) for order in self._orders]
        steps: list[Step] = []
        for op in call.passes:
            reduce = op == "reduce_scatter"
            # A reduce-scatter starts one piece further back, so that it ends with this position's own piece complete.
            for back in range(reduce, self._steps(call) + reduce):
                for channel, place in enumerate(places):
                    sent = Transfer(self._nexts[channel][me], self._share(call, channel, place - back))
                    arrival = Transfer(
                        self._orders[channel][place - 1], self._share(call, channel, place - back - 1), reduce
                    )
                    after = (len(steps) - self.channels,) if len(steps) >= self.channels else ()
                    steps.append(Step((sent,), (arrival,), after, channel=channel))
        return steps

    def _peers(self, position: int) -> list[int]:
        return [each[position] for each in self._nexts]

    def rounds(self, call: Call) -> list[Rounds]:
        count = len(call.passes) * self._steps(call)
        # Only one step in each server waits for the network's delay.
        window = self.servers.rails if len(self.servers.members) > 1 else 1
        return [Rounds(self._peers, call.size / call.ranks / self.channels, count, window, lanes=self.lanes)]

    def algorithm(self, wire_ratio: float) -> Algorithm:
        shortened = partial(self._shortened, wire_ratio) if len(self.servers.members) > _FEW_SERVERS else None
        return Algorithm(
            REDUCTIONS, self.steps, self.rounds, parts=self.channels, wire_ratio=wire_ratio, shortened=shortened
        )

    def _shortened(self, wire_ratio: float, at_each_end: int, steps_a_pass: int) -> tuple[list[int], Algorithm]:
        kept = self.servers.members[:at_each_end] + self.servers.members[-at_each_end:]
        positions = [position for members in kept for position in members]
        servers = replace(self.servers, members=tuple(tuple(map(positions.index, members)) for members in kept))
        return positions, replace(self, servers=servers, steps_a_pass=steps_a_pass).algorithm(wire_ratio)
