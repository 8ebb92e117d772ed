"""The one prediction that results lead with, and its doubts."""

from statistics import fmean

from stepwire.results.prediction import Best, Estimate, Estimates

DOUBT_THRESHOLD = 0.03  # a possible error beyond this is put into words


def mean_iteration_s(estimate: Estimate) -> float:
    return fmean(estimate.get("iteration_times_s") or [estimate["iteration_time_s"]])


def best_of(predicted: Estimates) -> Best | None:
    """The prediction of the most detailed model that gave one.

    >>> best_of({"alpha_beta": {"iteration_time_s": 1.0, "leaves_out": ["jitter"]}})
    {'model': 'alpha_beta', 'iteration_time_s': 1.0, 'doubts': ['The model leaves out jitter.']}
    """
    if not predicted:
        return None
    name = list(predicted)[-1]
    estimate = predicted[name]
    # Run folders from before doubts were recorded have only what the model left out.
    gaps = [f"The model leaves out {gap}." for gap in estimate.get("leaves_out", ())]
    best: Best = {
        "model": name,
        "iteration_time_s": estimate["iteration_time_s"],
        "doubts": estimate.get("doubts", gaps),
    }
    if "iteration_times_s" in estimate:
        best["mean_iteration_time_s"] = mean_iteration_s(estimate)
    return best


def best_mean_s(best: Best) -> float:
    return best.get("mean_iteration_time_s", best["iteration_time_s"])
