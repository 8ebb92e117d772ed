"""Plots of iteration times, FCTs and loss."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from stepwire.monitoring.analysis.summary import breakdowns, completed_fcts_s, completed_flows, predicted_flows
from stepwire.monitoring.analysis.tables import loss_curve
from stepwire.monitoring.report.drawing import MEASURED, MODELS, PART_COLOURS, cdf, parity, time_unit
from stepwire.monitoring.run_folder.reader import Run
from stepwire.monitoring.views.comparison import PART_TITLES, model_title

_LINEAR_UP_TO = 20


def iterations(axes: Axes, run: Run) -> None:
    times_s = [record.time_s for record in run.iterations]
    predicted_s = {name: model["iteration_time_s"] for name, model in run.manifest.predicted.items()}
    each_predicted_s = [
        each for model in run.manifest.predicted.values() for each in model.get("iteration_times_s", ())
    ]
    largest_s = max([*times_s, *predicted_s.values(), *each_predicted_s])
    unit, unit_s = time_unit(largest_s)
    axes.plot(np.array(times_s) / unit_s, "o", color=MEASURED, label="measured", zorder=3)
    for name, time_s in predicted_s.items():
        colour, dashes = MODELS.get(name, MODELS["flow"])
        each_s = run.manifest.predicted[name].get("iteration_times_s") or [time_s] * len(times_s)
        edges = np.arange(len(each_s) + 1) - 0.5
        label = f"{model_title(name)} (predicted)"
        axes.stairs(
            np.array(each_s) / unit_s, edges, baseline=None, color=colour, linestyle=dashes, lw=1.5, label=label
        )
    axes.set(xlabel="iteration", ylabel=f"iteration time ({unit})")
    axes.set(xlim=(-0.5, len(times_s) - 0.5), ylim=(0, 1.15 * largest_s / unit_s))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def breakdown(axes: Axes, run: Run) -> None:
    """Plot the mean measured iteration's breakdown, and the flow model's."""
    each = breakdowns(run)
    bars = {"measured": {part: sum(one[part] for one in each) / len(each) for part in PART_TITLES}}
    flow = run.manifest.predicted.get("flow")
    predicted = flow and (flow.get("mean_breakdown_s") if "iteration_times_s" in flow else flow.get("breakdown_s"))
    if predicted:
        bars["flow model"] = predicted
    most_s = max(sum(parts_s.values()) for parts_s in bars.values())
    unit, unit_s = time_unit(most_s)
    lefts = np.zeros(len(bars))
    for part, title in PART_TITLES.items():
        widths = np.array([parts_s.get(part, 0) for parts_s in bars.values()]) / unit_s
        if (widths).max() > 5e-4 * most_s / unit_s:
            axes.barh(list(bars), widths, 0.65, lefts, color=PART_COLOURS[part], label=title)
        lefts += widths
    axes.set(xlabel=f"the busiest rank's mean iteration ({unit})", ylim=(len(bars) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")


def fcts(axes: Axes, run: Run) -> None:
    measured_s = completed_fcts_s(run)
    predicted_s = [predicted_s for _, predicted_s in predicted_flows(run)]
    largest_s = max(measured_s + predicted_s)
    unit, unit_s = time_unit(largest_s)
    cdf(axes, np.array(measured_s) / unit_s, color=MEASURED, label="measured")
    if predicted_s:
        colour, dashes = MODELS["flow"]
        cdf(axes, np.array(predicted_s) / unit_s, color=colour, linestyle=dashes, label="flow model (predicted)")
    axes.set(xlabel=f"flow completion time ({unit})", xlim=(0, 1.05 * largest_s / unit_s))


def slowdowns(axes: Axes, run: Run) -> None:
    measured = np.array([flow.fct_s / run.planned[flow.flow_id].ideal_fct_s for flow in completed_flows(run)])
    cdf(axes, measured, color=MEASURED, label="measured")
    if predicted := [each_s / run.planned[flow.flow_id].ideal_fct_s for flow, each_s in predicted_flows(run)]:
        colour, dashes = MODELS["flow"]
        cdf(axes, np.array(predicted), color=colour, linestyle=dashes, label="flow model (predicted)")
    axes.set(xlabel="slowdown: FCT ÷ its time alone", xscale="log" if measured.max() > _LINEAR_UP_TO else "linear")


def each_flow(axes: Axes, run: Run) -> None:
    parity(
        axes,
        np.array([(flow.fct_s, predicted_s) for flow, predicted_s in predicted_flows(run)]),
        "flow",
        by="FCT in the flow model",
    )


def losses(axes: Axes, run: Run) -> None:
    points = [(time_s, loss) for number, time_s, loss in loss_curve(run) if number >= -1]
    unit, unit_s = time_unit(points[-1][0])
    times_s, losses = np.array(points, dtype=float).T
    axes.plot(times_s / unit_s, losses, ".-", color=MEASURED)
    axes.set(xlabel=f"time trained after warm-up ({unit})", ylabel="loss", xlim=(0, None))
