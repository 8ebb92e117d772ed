"""Plots of iteration times, FCTs and loss."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stepwire.monitoring.analysis.summary import breakdowns, completed_fcts_s, completed_flows, predicted_flows
from stepwire.monitoring.analysis.tables import loss_curve
from stepwire.monitoring.report.drawing import (
    CAUSE_COLOURS,
    MEASURED,
    MODELS,
    PART_COLOURS,
    Data,
    Sample,
    cdfs,
    parity,
    stacked_bars,
    time_unit,
)
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.views.causes import CAUSE_TITLES, cause_rows
from stepwire.monitoring.views.comparison import PART_TITLES, model_title
from stepwire.results.critical_path import CriticalPath

_LINEAR_UP_TO = 20


def iterations(axes: Axes, run: Run) -> Data:
    times_s = [record.time_s for record in run.iterations]
    predicted_s = {name: model["iteration_time_s"] for name, model in run.manifest.predicted.items()}
    each_predicted_s = [
        each for model in run.manifest.predicted.values() for each in model.get("iteration_times_s", ())
    ]
    largest_s = max([*times_s, *predicted_s.values(), *each_predicted_s])
    unit, unit_s = time_unit(largest_s)
    axes.plot(np.array(times_s) / unit_s, "o", color=MEASURED, label=run.source, zorder=3)
    data: list[Sequence[object]] = [
        ("series", "iteration", "time_s"),
        *((run.source, *each) for each in enumerate(times_s)),
    ]
    for name, time_s in predicted_s.items():
        colour, dashes = MODELS.get(name, MODELS["flow"])
        each_s = run.manifest.predicted[name].get("iteration_times_s") or [time_s] * len(times_s)
        edges = np.arange(len(each_s) + 1) - 0.5
        label = f"{model_title(name)} (predicted)"
        data += [(label, *each) for each in enumerate(each_s)]
        axes.stairs(
            np.array(each_s) / unit_s, edges, baseline=None, color=colour, linestyle=dashes, lw=1.5, label=label
        )
    axes.set(xlabel="iteration", ylabel=f"iteration time ({unit})")
    axes.set(xlim=(-0.5, len(times_s) - 0.5), ylim=(0, 1.15 * largest_s / unit_s))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return data


def mean_breakdown_s(run: Run) -> dict[str, float]:
    each = breakdowns(run)
    return {title: sum(one[part] for one in each) / len(each) for part, title in PART_TITLES.items()}


def breakdown_bars(axes: Axes, bars_s: Mapping[str, Mapping[str, float]]) -> Data:
    colours = {title: PART_COLOURS[part] for part, title in PART_TITLES.items()}
    return stacked_bars(axes, bars_s, colours, "the busiest rank's mean iteration")


def breakdown(axes: Axes, run: Run) -> Data:
    """Plot the mean iteration's breakdown, and beside a measured one the flow model's."""
    bars_s = {run.source: mean_breakdown_s(run)}
    flow = None if run.is_predicted else run.manifest.predicted.get("flow")
    predicted = flow and (flow.get("mean_breakdown_s") if "iteration_times_s" in flow else flow.get("breakdown_s"))
    if predicted:
        bars_s["flow model"] = {title: predicted.get(part, 0.0) for part, title in PART_TITLES.items()}
    return breakdown_bars(axes, bars_s)


def critical_paths(axes: Axes, paths: Mapping[str, CriticalPath]) -> Data:
    colours = {title: CAUSE_COLOURS[cause] for cause, title in CAUSE_TITLES.items()}
    return stacked_bars(
        axes, {name: dict(cause_rows(path)) for name, path in paths.items()}, colours, "the critical path"
    )


def _beside_the_flow_model(run: Run, own: list[float], predicted: list[float]) -> list[Sample]:
    samples = [Sample(run.source, own, MEASURED), Sample("flow model (predicted)", predicted, *MODELS["flow"])]
    return samples if predicted else samples[:1]


def fcts(axes: Axes, run: Run) -> Data:
    own_s = completed_fcts_s(run)
    predicted_s = [predicted_s for _, predicted_s in predicted_flows(run)]
    largest_s = max(own_s + predicted_s)
    unit, unit_s = time_unit(largest_s)
    axes.set(xlabel=f"flow completion time ({unit})", xlim=(0, 1.05 * largest_s / unit_s))
    return cdfs(axes, _beside_the_flow_model(run, own_s, predicted_s), "fct_s", unit_s)


def slowdowns(axes: Axes, run: Run) -> Data:
    own = [flow.fct_s / run.planned[flow.flow_id].ideal_fct_s for flow in completed_flows(run)]
    predicted = [each_s / run.planned[flow.flow_id].ideal_fct_s for flow, each_s in predicted_flows(run)]
    axes.set(xlabel="slowdown: FCT ÷ its time alone", xscale="log" if max(own) > _LINEAR_UP_TO else "linear")
    return cdfs(axes, _beside_the_flow_model(run, own, predicted), "slowdown")


def each_flow(axes: Axes, run: Run) -> Data:
    return parity(
        axes,
        np.array([(flow.fct_s, predicted_s) for flow, predicted_s in predicted_flows(run)]),
        "flow",
        by="FCT in the flow model",
    )


def losses(axes: Axes, run: Run) -> Data:
    points = [(time_s, loss) for number, time_s, loss in loss_curve(run) if number >= -1]
    unit, unit_s = time_unit(points[-1][0])
    times_s, losses = np.array(points, dtype=float).T
    axes.plot(times_s / unit_s, losses, ".-", color=MEASURED)
    axes.set(xlabel=f"time trained after warm-up ({unit})", ylabel="loss", xlim=(0, None))
    return [("time_s", "loss"), *points]
