"""What an outage costs NCCL. A NIC sends lost data again only when its timer runs out, and in the end gives up."""

from collections.abc import Iterable
from math import ceil

from stepwire.emulator.faults.effects import Effect, EffectSchedule, outage_s
from stepwire.testbed.predict.solvers.fluids import ModelledFlow


class AbortError(Exception):
    """NCCL would abort the job. The message says why."""


class Outages:
    def __init__(self, effects: Iterable[Effect], schedule: EffectSchedule) -> None:
        listed = list(effects)
        self._schedule = schedule
        self._lengths_s = {effect: outage_s(effect, listed) for effect in listed if effect.cut and effect.retries}

    def __bool__(self) -> bool:
        return bool(self._lengths_s)

    def _met(self, flow: ModelledFlow, sent_s: float, now_s: float) -> Iterable[tuple[Effect, float, float]]:
        """Each outage that has held up a flow, with when the flow first met it and when it ends."""
        for start_s, _, effect in self._schedule.windows:
            if effect in self._lengths_s and any(hop >> 1 in effect.links for hop in flow.path.hops):
                end_s = start_s + self._lengths_s[effect]
                if sent_s < end_s and start_s < now_s:
                    yield effect, max(start_s, sent_s), end_s

    def added_s(self, flow: ModelledFlow, sent_s: float, now_s: float) -> float:
        """For a flow that the links have just delivered, as if it had gone on at the moment of the repair."""
        added_s = 0.0
        for effect, met_s, end_s in self._met(flow, sent_s, now_s):
            assert effect.retries
            if end_s <= now_s:  # otherwise it had already passed the link
                timeout_s = effect.retries.timeout_s
                added_s = max(added_s, met_s + ceil((end_s - met_s) / timeout_s) * timeout_s - end_s)
        return added_s

    def check(self, flow: ModelledFlow, sent_s: float, now_s: float) -> None:
        """Raises `AbortError` if the flow's last retry came before the repair."""
        for effect, met_s, end_s in self._met(flow, sent_s, now_s):
            assert effect.retries
            timeout_s, count = effect.retries
            if end_s - met_s > count * timeout_s and now_s >= min(end_s, met_s + (count + 1) * timeout_s):
                raise AbortError(effect.retries.abort_message(effect.title))
