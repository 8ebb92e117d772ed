"""Notices on the packet model."""

from collections.abc import Iterator

from stepwire.notices import Notice, doubt, note
from stepwire.testbed.predict.findings import Finding
from stepwire.units import format_time


def no_check(_: Finding) -> Iterator[Notice]:
    text = "The packet model is the emulation's own NICs and switches, so agreement with a run is no check of either."
    yield note("shared-data-plane", text)


def randomness(finding: Finding) -> Iterator[Notice]:
    counts = finding.estimate["roce"]
    if counts["marks"] or counts["drops"] or counts["trims"]:
        times_s = finding.estimate.get("iteration_times_s", [])
        text = (
            "Marks and losses are random, and a small change in timing leads to others. A run is another sample: "
            "often 10% away, and further under heavy loss."
        )
        if len(times_s) > 1:
            text += f" Iterations here took from {format_time(min(times_s))} to {format_time(max(times_s))}."
        yield doubt("random-marks", text, "seed")


def switching_after_acks(finding: Finding) -> Iterator[Notice]:
    counts = finding.estimate["roce"]
    circuit_plan = finding.scenario.circuit_plan
    if circuit_plan and circuit_plan.reconfigures and any(counts[key] for key in ("pauses", "marks", "drops", "trims")):
        text = "In a run a circuit is switched only once its ACKs have arrived, which this model leaves out."
        yield doubt("switching-after-acks", text)
