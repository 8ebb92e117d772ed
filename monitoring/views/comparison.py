"""Measured and predicted figures side by side, as the terminal and the report show them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from stepwire.monitoring.analysis.best import best_mean_s, mean_iteration_s
from stepwire.monitoring.analysis.statistics import fct_statistics, spread
from stepwire.results.figures import (
    FctName,
    FctStatistics,
    Training,
    Utilisation,
)
from stepwire.results.prediction import (
    Estimate,
    Estimates,
)
from stepwire.results.run import (
    RunSummary,
    Spread,
    Summary,
    is_measured,
)
from stepwire.units import format_time

PART_TITLES = {
    "compute": "compute",
    "tp": "tensor parallel",
    "cp": "context parallel",
    "ep": "expert parallel",
    "dp": "data parallel",
    "pp": "pipeline transfers",
    "sync": "sync between sites",
    "other": "communication",
    "bubble": "pipeline bubble",
    "switching": "switching",
}


_NEGLIGIBLE = 5e-4  # of an iteration
_DAY_S = 86400
_HOUR_S = 3600


def model_title(name: str) -> str:
    """
    >>> model_title("alpha_beta"), model_title("flow")
    ('alpha-beta', 'flow model')
    """
    return "alpha-beta" if name == "alpha_beta" else f"{name} model"


@dataclass(frozen=True)
class Comparison:
    """One quantity as measured, and as each model that covers it predicts it."""

    title: str
    measured_s: float | None
    predicted_s: dict[str, float]

    def error(self, model: str) -> float | None:
        """Predicted ÷ measured − 1."""
        return self.predicted_s[model] / self.measured_s - 1 if self.measured_s else None


def _iteration_rows(measured: Spread | None, models: Estimates, has_events: bool, prefix: str) -> Iterator[Comparison]:
    """Where iterations differ, a median can hide what happened, so the mean comes first."""
    times_s = measured or spread([])
    typical_s = {name: model["iteration_time_s"] for name, model in models.items()}
    slowest_s = {
        name: max(model["iteration_times_s"]) for name, model in models.items() if "iteration_times_s" in model
    }
    if slowest_s or has_events:
        means_s = {name: mean_iteration_s(model) for name, model in models.items()}
        yield Comparison("mean iteration", times_s["mean"], means_s)
        yield Comparison("median iteration", times_s["median"], typical_s)
    else:
        title = "median iteration time" if measured else "iteration time"
        yield Comparison(prefix + title, times_s["median"], typical_s)
    if slowest_s or (has_events and times_s["max"]):
        yield Comparison("slowest iteration", times_s["max"], slowest_s)


def _step_rows(measured: Training | None, models: Estimates) -> Iterator[Comparison]:
    """For a job that syncs between sites in only some of its steps."""
    trained = {name: model["training"] for name, model in models.items() if "training" in model}
    if any(each["sync_every"] > 1 for each in trained.values()):
        local_s = {name: each["local_step_s"] for name, each in trained.items()}
        mean_s = {name: each["mean_step_s"] for name, each in trained.items()}
        yield Comparison("local step", measured["local_step_s"] if measured else None, local_s)
        yield Comparison("mean step", measured["mean_step_s"] if measured else None, mean_s)


def _fct_rows(measured: FctStatistics | None, models: Estimates, prefix: str) -> Iterator[Comparison]:
    own = measured or fct_statistics([])
    predicted = {name: model["fct_s"] for name, model in models.items() if "fct_s" in model}
    predicted = {name: each for name, each in predicted.items() if not each.get("estimated")}  # those have a sentence
    merged = any(each.get("merged") for each in (own, *predicted.values()))
    title = f"{prefix}merged messages' FCT" if merged else f"{prefix}FCT"
    keys: tuple[FctName, ...] = ("p50", "p99") if prefix else ("p50", "p99", "max")
    for key in keys:
        predicted_s = {name: fct_s for name, each in predicted.items() if (fct_s := each[key])}
        if own[key] or predicted_s:
            yield Comparison(f"{title} {key}", own[key], predicted_s)


def comparisons(summary: Summary) -> list[Comparison]:
    """The rows for a run's summary, or for a prediction's, which has nothing measured."""
    models = summary["predicted"]
    run = summary if is_measured(summary) else None
    rows = [
        *_iteration_rows(run["iteration_time_s"] if run else None, models, bool(run and run["events"]), ""),
        *_step_rows(run["training"] if run else None, models),
        *_fct_rows(run["fct_s"] if run else None, models, ""),
    ]
    predicted_jobs = {name: None for model in models.values() for name in model.get("jobs", ())}
    for name, job in (run["jobs"] if run else predicted_jobs).items():
        own = {model: estimate["jobs"][name] for model, estimate in models.items()}
        rows += _iteration_rows(job["iteration_time_s"] if job else None, own, False, f"{name}: ")
        rows += _fct_rows(job["fct_s"] if job else None, own, f"{name}: ")
    return rows


def time_split(breakdown_s: Mapping[str, float]) -> dict[str, float]:
    """A breakdown with all kinds of communication added together."""
    named = {part: breakdown_s[part] for part in ("compute", "switching", "bubble")}
    communication_s = sum(time_s for part, time_s in breakdown_s.items() if part not in named)
    return {"compute": named["compute"], "communication": communication_s} | named


def side_by_side_rows(summaries: Mapping[str, RunSummary]) -> list[list[str]]:
    """A header, and a row of means for each of several runs. A prediction that has doubts is marked."""
    rows = [["", "mean iteration", "predicted", "error", "communication", "switching", "bubble", "tokens/s", "verdict"]]
    for name, summary in summaries.items():
        mean_s = summary["iteration_time_s"]["mean"]
        best = summary["best"]
        tokens = summary["training"]
        breakdown_s = summary["breakdown_s"]
        if not (mean_s and best and breakdown_s):
            rows.append([name, *"-------", summary["verdict"]])
            continue
        _, *waits_s = time_split(breakdown_s).values()
        predicted = format_time(best_mean_s(best)) + ("*" if best["doubts"] else "")
        row = [
            name,
            format_time(mean_s),
            predicted,
            f"{best_mean_s(best) / mean_s - 1:+.1%}",
            *map(format_time, waits_s),
        ]
        rows.append([*row, f"{tokens['tokens_per_s']:,.0f}" if tokens else "-", summary["verdict"]])
    return rows


def trade_off_rows(summaries: Mapping[str, RunSummary]) -> list[list[str]]:
    """A header, and how each later run's time and hardware differ from the first one's."""

    def figures(summary: RunSummary) -> tuple[float | None, ...]:
        hardware = summary["hardware"]
        prices = (hardware["cost_usd"], hardware["power_w"]) if hardware else (None, None)
        return summary["iteration_time_s"]["mean"], *prices

    (_, first), *others = summaries.items()
    rows = [["", "iteration", "cost", "power"]]
    for name, summary in others:
        pairs = zip(figures(summary), figures(first), strict=True)
        rows.append([name, *(f"{own / base - 1:+.0%}" if own and base else "-" for own, base in pairs)])
    return rows


def network_rows(summaries: Mapping[str, RunSummary]) -> list[list[str]]:
    """A header, and each run's iteration split into computed wait and network time. Only the second tests a model."""
    rows = [["", "computed wait", "measured network (median)", "share", "flow model", "error"]]
    for name, summary in summaries.items():
        wait_s = summary["computed_wait_s"]
        network_s = summary["network_time_s"]
        if wait_s is None or network_s is None:
            rows.append([name, *"-----"])
            continue
        row = [name, format_time(wait_s), format_time(network_s), f"{network_s / (wait_s + network_s):.0%}", "-", "-"]
        if "flow" in summary["predicted"] and network_s > 0:
            predicted_s = max(summary["predicted"]["flow"]["iteration_time_s"] - wait_s, 0)
            row[-2:] = format_time(predicted_s), f"{predicted_s / network_s - 1:+.1%}"
        rows.append(row)
    return rows


def parts(breakdown_s: Mapping[str, float]) -> list[tuple[str, float]]:
    """The parts of a breakdown that are not negligible, with their titles."""
    least_s = _NEGLIGIBLE * sum(breakdown_s.values())
    return [(title, breakdown_s[part]) for part, title in PART_TITLES.items() if breakdown_s.get(part, 0) > least_s]


def throughput(training: Training) -> str:
    text = f"{training['tokens_per_s']:,.0f} tokens/s"
    time_s = training["time_to_train_s"]
    if time_s and training["train_tokens"]:
        taken = f"{time_s / _DAY_S:,.1f} days" if time_s >= 2 * _DAY_S else f"{time_s / _HOUR_S:.3g} hours"
        text += f"; {_in_words(training['train_tokens'])} tokens take {taken}"
    return text


def _in_words(count: float) -> str:
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{count / size:g} {word}"
    return f"{count:,.0f}"


def marks(summary: Summary) -> dict[str, str]:
    """For each model, the footnote mark to print beside its numbers if it has doubts or leaves something out."""
    each = zip("*†‡§", summary["predicted"].items(), strict=False)
    return {name: sign if model.get("leaves_out") or model.get("doubts") else "" for sign, (name, model) in each}


def footnotes(summary: Summary) -> Iterator[str]:
    best = summary["best"]
    for name, sign in marks(summary).items():
        if sign:
            is_best = best is not None and best["model"] == name
            yield f"{sign} {model_title(name)} {_shortcomings(summary['predicted'][name], is_best)}"


def _shortcomings(estimate: Estimate, is_best: bool) -> str:
    said = []
    if gaps := estimate.get("leaves_out"):
        said.append(f"leaves out {', '.join(gaps)}")
    if raised_s := estimate.get("raised_from_s"):
        said.append(f"was raised from {format_time(raised_s)} to the busiest link's bound")
    if said:
        return ", and ".join(said)
    return "has the doubts given here" if is_best else f"is in doubt. {' '.join(estimate.get('doubts', ()))}"


def utilisations(summary: Summary) -> list[tuple[str, float | None, dict[str, float]]]:
    """For each level, and for their mean: its name, what was measured, and what each model predicts."""

    def flat(given: Utilisation | None) -> dict[str, float]:
        return {**given["levels"], **({"mean": given["mean"]} if len(given["levels"]) > 1 else {})} if given else {}

    measured = flat(summary["utilisation"]) if is_measured(summary) else {}
    models = {
        name: shares for name, model in summary["predicted"].items() if (shares := flat(model.get("utilisation")))
    }
    levels = measured or next(iter(models.values()), {})
    return [(level, measured.get(level), {name: each[level] for name, each in models.items()}) for level in levels]
