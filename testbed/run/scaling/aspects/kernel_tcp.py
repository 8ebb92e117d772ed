"""The kernel's TCP, whose frames cross the links."""

from collections.abc import Iterator

from stepwire.emulator.faults.effects import outage_s
from stepwire.monitoring.run_folder.reader import Run
from stepwire.testbed.run.scaling.aspects.aspect import Aspect, unasked_drops
from stepwire.testbed.run.scaling.engine_costs import EngineCosts
from stepwire.testbed.run.scaling.time_factor import (
    Bound,
    jitter_bound,
    link_rate_bound,
)


class KernelTcp(Aspect):
    def check(self) -> None:
        """TCP's timer stands in for a NIC's only until its first retry, after which it doubles."""
        effects = self.scenario.effects
        for cut in effects:
            if cut.retries and 1 < outage_s(cut, effects) / cut.retries.timeout_s <= cut.retries.times:
                problem = f'"{cut.title}" lasts for several of NCCL\'s time-outs, and TCP would double each'
                raise self.scenario.error(("events",), f"{problem}; add transport: roce")

    def time_limits(self) -> Iterator[Bound]:
        yield link_rate_bound(self.forecast.slowest_bps)

    def time_bounds(self, costs: EngineCosts, message_s: float, largest: float) -> Iterator[Bound]:
        if self.scenario.largest_jitter_s:
            yield jitter_bound(self.scenario.largest_jitter_s)

    def faults(self, run: Run) -> Iterator[str]:
        manifest = run.manifest
        lossless = [
            link.buffer_bytes is None and not link.loss and number not in manifest.dropping_links
            for number, link in enumerate(manifest.links)
        ]
        yield from unasked_drops(run, lossless)
        # Ordinary TCP may take a deep queue for a loss.
        if not all(lossless) or manifest.transport.get("congestion_control", "lossless") != "lossless":
            return
        resent = sum(record.retransmits for record in run.iterations)
        closed = max(record.closed_windows for record in run.iterations)
        if resent:
            yield f"TCP sent {resent} segments again on a lossless fabric"
        elif closed:
            yield (
                f"TCP closed the window of {closed} connections before the measured iterations, "
                "so the links alone did not set the pace; run it again"
            )
