"""What a cut costs NCCL. The link goes on sending, and what crosses it is lost.

A NIC sends that again as soon as later data on the same connection shows the gap. If the connection is silent by the
repair, the NIC waits for its timer, and in the end gives up.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, inf

from stepwire.emulator.faults.effects import Conditions, Effect, Retries, outage_s
from stepwire.emulator.graph.fabric import Fabric
from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.fluids import LinkModel, ModelledFlow
from stepwire.testbed.scenario.messages.slices import Connection

_LEAST_BYTES = 0.5  # less is rounding
_LEAST_DELAY_S = 1e-9  # so that an outage ends before the routes change


class AbortError(Exception):
    """NCCL would abort the job. The message says why."""


@dataclass
class _Outage:
    """The period in which whatever leaves a cut link's ports will not reach its far end."""

    effect: Effect
    retries: Retries
    start_s: float
    end_s: float
    # By moment, which is the start or the end: each flow's bytes that had yet to cross.
    uncrossed_bytes: dict[float, dict[ModelledFlow, float]] = field(default_factory=dict)

    def is_on_the_way_of(self, flow: ModelledFlow) -> bool:
        """A flow that was under way at the end may have taken a detour since."""
        if flow in self.uncrossed_bytes.get(self.end_s, ()):
            return True
        return flow.crosses(self.effect.links)

    def uncrossed_at(self, moment_s: float, flow: ModelledFlow, sent_s: float) -> float:
        """For a flow that has landed."""
        return flow.size_bytes if sent_s >= moment_s else self.uncrossed_bytes.get(moment_s, {}).get(flow, 0.0)

    def check(self, met_s: float) -> None:
        if self.end_s - met_s > self.retries.times * self.retries.timeout_s:
            raise AbortError(self.retries.abort_message(self.effect.title))

    def first_retry_after_s(self, met_s: float) -> float:
        timeout_s = self.retries.timeout_s
        return met_s + ceil((self.end_s - met_s) / timeout_s) * timeout_s


@dataclass
class _Gap:
    """A connection's lost bytes, and the flows that its receiver cannot use until those have arrived."""

    held: list[ModelledFlow] = field(default_factory=list)
    lost_bytes: float = 0.0  # that have not been sent again
    resent: set[ModelledFlow] = field(default_factory=set)  # and under way


class Outages:
    """Stands between the links and the connections, where a scenario has a cut under NCCL's timers."""

    def __init__(
        self, fabric: Fabric, effects: Sequence[Effect], clock: Clock, deliver: Callable[[ModelledFlow], None]
    ) -> None:
        self._fabric = fabric
        self._effects = effects
        self._clock = clock
        self._deliver = deliver
        self._outages: list[_Outage] = []
        self._gaps: dict[tuple[Connection, bool], _Gap] = {}  # credits have a queue pair of their own

    def begin(self, iteration: int, links: LinkModel) -> None:
        self._links = links
        self._origin_s = self._clock.now_s
        for effect in self._effects:
            if effect.retries and effect.iteration == iteration:
                delay_s = max(_LEAST_DELAY_S, *(self._fabric.links[link].properties.delay_s for link in effect.links))
                start_s = self._origin_s + effect.start_s - delay_s
                outage = _Outage(effect, effect.retries, start_s, start_s + outage_s(effect, self._effects))
                self._outages.append(outage)
                for moment_s in (outage.start_s, outage.end_s):
                    if self._origin_s < moment_s < inf and not links.resends:
                        self._clock.at(moment_s, self._note_uncrossed, outage, moment_s)

    def _note_uncrossed(self, outage: _Outage, moment_s: float) -> None:
        outage.uncrossed_bytes[moment_s] = self._links.uncrossed_bytes(outage.effect.links)

    def for_the_links(self, conditions: Conditions) -> Conditions:
        """Fluids go on crossing these cuts. They pause only at one that routes have left, if they have no other way."""
        if self._links.resends:
            return conditions
        kept = (effect for effect in conditions.effects if not effect.retries or effect.links <= conditions.avoided)
        return Conditions(tuple(kept))

    def _met(self, flow: ModelledFlow) -> Iterator[tuple[_Outage, float]]:
        """Each outage on a flow's path since it was sent, with the first moment at which both were there."""
        sent_s = self._origin_s + flow.handed_over_s
        for outage in self._outages:
            overlaps = sent_s < outage.end_s and outage.start_s < self._clock.now_s
            if overlaps and outage.is_on_the_way_of(flow):
                yield outage, max(outage.start_s, sent_s)

    def check_held_up(self, flow: ModelledFlow) -> None:
        """Raises `AbortError` if the flow has been waiting since its last retry, which came before the repair."""
        for outage, met_s in self._met(flow):
            timeout_s, times = outage.retries
            if self._clock.now_s >= min(outage.end_s, met_s + (times + 1) * timeout_s):
                outage.check(met_s)

    def landed(self, flow: ModelledFlow) -> None:
        """Raises `AbortError`."""
        if self._links.resends:
            self.check_held_up(flow)
            self._deliver(flow)
            return
        queue_pair = flow.connection, flow.is_signal
        gap = self._gaps.setdefault(queue_pair, _Gap())
        if flow in gap.resent:
            gap.resent.remove(flow)
        else:
            gap.held.append(flow)
        retry_s = self._count_losses(flow, gap)
        if gap.lost_bytes:
            told_s = self._clock.now_s + self._links.delay_s(flow.path)
            self._clock.at(told_s if retry_s is None else max(retry_s, self._clock.now_s), self._resend, flow, gap)
        elif not gap.resent:
            for each in self._gaps.pop(queue_pair).held:
                self._deliver(each)

    def _count_losses(self, flow: ModelledFlow, gap: _Gap) -> float | None:
        """Returns when the NIC's timer will find the loss, or None if this flow's last bytes show it."""
        sent_s = self._origin_s + flow.handed_over_s
        window_bytes = flow.limit.window_bytes if flow.limit else inf
        for outage, met_s in self._met(flow):
            at_start_bytes = outage.uncrossed_at(outage.start_s, flow, sent_s)
            at_end_bytes = outage.uncrossed_at(outage.end_s, flow, sent_s)
            lost_bytes = at_start_bytes - at_end_bytes
            if lost_bytes < _LEAST_BYTES:
                continue
            outage.check(met_s)
            if at_end_bytes < _LEAST_BYTES or lost_bytes >= window_bytes:
                gap.lost_bytes += at_start_bytes
                return outage.first_retry_after_s(met_s)
            gap.lost_bytes += lost_bytes
        return None

    def _resend(self, flow: ModelledFlow, gap: _Gap) -> None:
        if gap.lost_bytes:
            again = flow.piece(flow.flow_id, ceil(gap.lost_bytes))
            again.is_signal = flow.is_signal
            again.handed_over_s = self._clock.now_s - self._origin_s
            gap.lost_bytes = 0.0
            gap.resent.add(again)
            self._links.send(again)
