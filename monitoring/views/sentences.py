"""A run's or a prediction's main results as sentences, for the terminal and the pages."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from stepwire.monitoring.analysis.best import best_mean_s
from stepwire.monitoring.views.comparison import model_title
from stepwire.monitoring.views.roce import counts_phrase, origin_sentence
from stepwire.results.figures import (
    FctStatistics,
    LayoutSwitch,
)
from stepwire.results.prediction import (
    Accuracy,
    Best,
    Estimates,
    NcclTuning,
    PhysicalBound,
)
from stepwire.results.run import (
    CheckSummary,
    RunSummary,
    WorstFlow,
)
from stepwire.units import format_decimal_size, format_size, format_time, rounded

_LISTED_EVENTS = 6
_STILL_SLOWER = 0.02
_AT_THE_START_S = 1e-6


def listed(items: Sequence[str]) -> str:
    """
    >>> listed(["a"]), listed(["a", "b", "c"])
    ('a', 'a, b and c')
    """
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))


def best_phrase(best: Best, predicted: Estimates) -> str:
    which = "a mean iteration" if "mean_iteration_time_s" in best else "an iteration"
    title = model_title(best["model"])
    model = f"the {title}" if title.endswith(" model") else title
    phrase = f"{format_time(best_mean_s(best))} for {which}, by {model}"
    calm_s = predicted[best["model"]].get("without_events_s")
    return phrase + (f"; {format_time(calm_s)} without its events and background flows" if calm_s else "")


def bound_phrase(bound: PhysicalBound) -> str:
    size = format_size(rounded(bound["bytes"], 4))
    return f"{format_time(bound['iteration_time_s'])}, for {' -> '.join(bound['link'] or ())} to carry its {size}"


def worst_flow_phrase(flow: WorstFlow) -> str:
    return (
        f"{flow['error']:+.1%} for {flow['flow_id']}, from rank {flow['src']} to rank {flow['dst']} in iteration "
        f"{flow['iteration']}: {format_time(flow['fct_s'])} measured, {format_time(flow['predicted_fct_s'])} predicted"
    )


class TimedEvent(NamedTuple):
    title: str
    iteration: int
    at_s: float | None  # into that iteration, if it has ended


def events_of(summary: RunSummary) -> list[TimedEvent]:
    """The events that began, without the background flows."""
    background = {flow["name"] for flow in summary["background"]}
    return [
        TimedEvent(event["event"], event["iteration"], at_s)
        for event, at_s in zip(summary["events"], summary["event_offsets_s"], strict=True)
        if event["event"] not in background
    ]


def event_phrase(event: TimedEvent) -> str:
    if event.at_s is None:
        when = "in"
    elif event.at_s > _AT_THE_START_S:
        when = f"{format_time(rounded(event.at_s, 3))} into"
    else:
        when = "at the start of"
    return f"{when} iteration {event.iteration}, {event.title}"


def _cost(summary: RunSummary, times_s: Sequence[float]) -> str:
    first = min(event.iteration for event in events_of(summary))
    flow = summary["predicted"].get("flow")
    if first >= len(times_s):
        return ""
    slowest_s, number = max((time_s, number) for number, time_s in enumerate(times_s) if number >= first)
    took = f"The slowest iteration from then on, number {number}, took {format_time(slowest_s)}"
    if first:
        usual_s = median(times_s[:first])
        usual = f"{'predicted' if summary['verdict'] == 'predicted' else 'measured'} before any event"
    elif flow and "without_events_s" in flow:
        usual_s = flow["without_events_s"]
        usual = "that the flow model predicts without events"
    else:
        return f"{took}."
    cost = f"{took}, against the {format_time(usual_s)} {usual}: a cost of {format_time(max(slowest_s - usual_s, 0))}."
    later_s = times_s[number + 1 :]
    slower = median(later_s) / usual_s - 1 if later_s else 0.0
    if slower > _STILL_SLOWER:
        cost += f" Later iterations took {format_time(median(later_s))}, which is still {slower:.0%} longer."
    return cost


def what_happened(summary: RunSummary, times_s: Sequence[float]) -> list[str]:
    """The events, what they cost, and any losses. `times_s` holds each measured iteration's time."""
    events = events_of(summary)
    sentences = [f"{text[0].upper()}{text[1:]}." for text in map(event_phrase, events[:_LISTED_EVENTS])]
    if len(events) > _LISTED_EVENTS:
        sentences.append(f"{len(events) - _LISTED_EVENTS} more events followed.")
    if events:
        sentences.append(_cost(summary, times_s))
    if summary["drops"] or summary["retransmits"]:
        what = "packets" if summary["roce"] else "frames"
        sentences.append(f"{summary['drops']:,} {what} were dropped, and {summary['retransmits']:,} were sent again.")
    if summary["roce"]:
        sentences.append(f"The NICs and switches counted {counts_phrase(summary['roce'])}.")
        sentences += map(origin_sentence, summary["roce"]["origins"][:1])
    if summary["dark_time_s"]:
        times = summary["reconfigurations_per_iteration"]
        dark = format_time(summary["dark_time_s"])
        sentences.append(
            f"The most affected GPU's ports are switched {times:g} times an iteration, and are dark for {dark}."
        )
    return list(filter(None, sentences))


def computed_phrase(summary: RunSummary) -> str:
    """How much of a run's iteration no packet measured."""
    if not (summary["computed_wait_s"] and summary["network_time_s"] is not None):
        return ""
    wait_s = summary["computed_wait_s"]
    network_s = summary["network_time_s"]
    share = wait_s / (wait_s + network_s)
    return (
        f"{format_time(wait_s)} ({share:.0%}) is waits of a computed length, and packets added {format_time(network_s)}"
    )


def ranks_phrase(summary: RunSummary | CheckSummary) -> str:
    if folded := summary.get("folded"):
        return f"{folded['whole_ranks']:,} ranks folded to {folded['ranks']:,}"
    return f"{summary['ranks']} ranks"


def accuracy_phrase(accuracy: Accuracy) -> str:
    least, most = (format_time(rounded(time_s, 2)) for time_s in accuracy["range_s"])
    kind = "small calls" if accuracy["kind"] == "small calls" else f"{accuracy['kind']} jobs"
    phrase = (
        f"{least} to {most}. Of {accuracy['measurements']} measurements of {kind}, each left out of the fit, nine in "
        f"ten were in such a range, and the median error was {accuracy['median_error']:.0%}."
    )
    return " ".join([phrase, *accuracy["unmeasured"]])


def job_fcts_phrase(fcts_s: FctStatistics) -> str:
    p50, p99 = (format_time(rounded(time_s or 0.0, 3)) for time_s in (fcts_s["p50"], fcts_s["p99"]))
    figures = f"p50 {p50} and p99 {p99}, over {fcts_s['count']:,} messages"
    if not fcts_s.get("estimated"):
        return figures
    return f"{figures}. This is an estimate from each kind of call by itself, so it misses calls that meet on a link"


def tuning_phrase(tuning: NcclTuning) -> str:
    time = format_time(tuning["iteration_time_s"])
    memory = f"{tuning['gpu_memory_bytes'] / 2**30:.2f} GiB"
    return (
        f"NCCL's buffers hold this job back. These variables give {time}, and its buffers then take {memory} of a GPU:"
    )


def export_lines(tuning: NcclTuning) -> list[str]:
    return [f"export {name}={value}" for name, value in tuning["variables"].items()]


def switch_phrase(switch: LayoutSwitch) -> str:
    moved = f"{format_decimal_size(switch['bytes'])} move in {format_time(switch['time_s'])}"
    if not (switch["iteration_before_s"] and switch["iteration_after_s"]):
        return moved
    before = format_time(switch["iteration_before_s"])
    after = format_time(switch["iteration_after_s"])
    count = switch["iterations_to_repay"]
    repaid = f"{count:,} iterations repay it" if count else "it is never repaid"
    if not switch.get("fits", True):
        repaid = "it might be repaid, but the new layout does not fit in the GPUs' memory"
    doubts = ", with doubts," if switch["doubts"] else ""
    return f"{moved}. An iteration is predicted{doubts} to go from {before} to {after}, so {repaid}"
