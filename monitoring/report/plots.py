"""Which plots a run has, and in what order."""

from collections.abc import Sequence
from functools import partial

from stepwire.monitoring.analysis.summary import completed_fcts_s, predicted_flows
from stepwire.monitoring.analysis.tables import loss_curve
from stepwire.monitoring.report import link_plots, multi_run_plots, roce_plots, time_plots, timelines
from stepwire.monitoring.report.drawing import Plot
from stepwire.monitoring.run_folder.reader import Run

_WIDE = 9.8
_HALF = 6.1
_OF_FLOWS = ("fct", "slowdown", "flows", "all-fct")
_OF_LINKS = ("topology", "utilisation", "queues")
_TEXTS = {  # each plot's title and caption
    "topology": (
        "The fabric and its load",
        "A link's colour is its busier direction's bytes ÷ what it could have carried, over the whole run.",
    ),
    "breakdown": ("Where the mean iteration goes", "Each moment of the rank that computes most is counted once."),
    "iterations": ("Each iteration's time", "Warm-up is left out. The lines are predictions."),
    "loss": ("Training loss", "The ranks' mean, against time in the scenario."),
    "fct": ("Flow completion times", "The share of all iterations' flows that took at most this long."),
    "slowdown": ("Flow slowdown", "How many times longer a flow took than it would alone on its path."),
    "flows": ("Each flow, measured and predicted", "A flow above the line took longer than the flow model says."),
    "utilisation": (
        "Utilisation over time",
        "A tier is all the links of one kind, such as the NICs'. This is their bytes ÷ what they could have carried, "
        "in both directions.",
    ),
    "queues": ("The deepest queues", "Bytes that wait at a port. Under TCP, a NIC's holds all that its rank has sent."),
    "pause-spread": (
        "Where pauses began, and whom they reached",
        "Each bar is a port that was paused. Its colour is the congested port downstream that started it.",
    ),
    "pauses": ("Pauses over time", "How many ports were paused, as the mean between two samples."),
    "signals": ("Signals of congestion", "Over all ports and NICs."),
    "rates": ("Allowed rates", "The pairs that congestion control slowed most. A line stops while its pair is idle."),
    "windows": ("Windows", "How much each of the most slowed pairs may have in flight."),
    "circuits": ("Circuits over time", "A circuit is dark while it is switched."),
    "timeline": (
        "What each rank does",
        "A rank's upper bar is what it does or waits for, and its lower bar is its collectives.",
    ),
    "chunks": ("Chunks on each level", "The steps that one rank sends. Neighbouring chunks differ in colour."),
    "all-critical-path": ("Each run's critical path", "The chain of work that ends the mean iteration, by cause."),
    "all-iterations": ("Each run's mean iteration", "Each moment of the rank that computes most is counted once."),
    "all-fct": ("Each run's flow completion times", "The share of a run's flows that took at most this long."),
}


def _texts(name: str, runs: Sequence[Run]) -> tuple[str, str]:
    title, caption = _TEXTS[name]
    if name in _OF_FLOWS and any(run.manifest.has_merged_flows for run in runs):
        return f"{title}, merged", f"{caption} These are merged messages: the job's own are more and shorter."
    if name in _OF_LINKS and runs[0].manifest.folded:
        return f"{title}, as folded", f"{caption} A link between switches stands for the busiest one of its tier."
    return title, caption


def plots(run: Run) -> list[Plot]:
    if not run.iterations:
        return []
    timed = completed_fcts_s(run)
    counted = roce_plots.shown_record(run)
    listed = (
        ("topology", link_plots.topology, True, (_WIDE, 3.8)),
        ("breakdown", time_plots.breakdown, True, (_HALF, 2.2)),
        ("iterations", time_plots.iterations, len(run.iterations) > 1 or not run.is_predicted, ()),
        ("loss", time_plots.losses, loss_curve(run), ()),
        ("fct", time_plots.fcts, timed, ()),
        ("slowdown", time_plots.slowdowns, timed, ()),
        ("flows", time_plots.each_flow, predicted_flows(run), ()),
        ("utilisation", link_plots.utilisation, link_plots.shown_traffic(run), ()),
        ("queues", link_plots.queues, link_plots.shown_queues(run), ()),
        ("pause-spread", roce_plots.pause_spread, counted and counted.origins, (_WIDE, 3.4)),
        ("pauses", roce_plots.paused_ports, counted and counted.pauses, ()),
        ("signals", roce_plots.signals, counted and (counted.marks or counted.pauses or counted.trims), ()),
        ("rates", roce_plots.rates, counted and roce_plots.rates_vary(counted), ()),
        ("windows", roce_plots.windows, counted and roce_plots.has_windows(counted), ()),
        ("circuits", timelines.circuits, timelines.circuit_bars(run), ()),
        ("timeline", timelines.ranks, True, (_WIDE, timelines.ranks_height(run))),
        ("chunks", timelines.chunks, timelines.chunk_bars(run), (_WIDE, 2.6)),
    )
    return [
        Plot(name, *_texts(name, [run]), partial(draw, run=run), *size) for name, draw, data, size in listed if data
    ]


def multi_run_plots_of(runs: Sequence[Run]) -> list[Plot]:
    measured = [run for run in runs if run.iterations]
    timed = [run for run in runs if completed_fcts_s(run)]
    listed = (
        ("critical-path", multi_run_plots.paths, measured, 1.5 + 0.35 * len(measured)),
        ("iterations", multi_run_plots.iterations, measured, 1.5 + 0.35 * len(measured)),
        ("fct", multi_run_plots.fcts, timed, 3.4),
    )
    return [
        Plot(name, *_texts(f"all-{name}", some), partial(draw, runs=some), _HALF, height)
        for name, draw, some, height in listed
        if len(some) > 1
    ]


def plots_for_files(runs: Sequence[Run]) -> list[Plot]:
    """With several runs, the names are numbered as the runs are on the page."""
    named = [plot._replace(name=f"all-{plot.name}") for plot in multi_run_plots_of(runs)]
    for number, run in enumerate(runs, 1):
        prefix = f"{number}-" if len(runs) > 1 else ""
        named += [plot._replace(name=prefix + plot.name) for plot in plots(run)]
    return named
