"""Measured and predicted figures side by side, as the terminal and the report show them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepwire.units import format_time

MODEL_TITLES = {"alpha_beta": "alpha-beta", "flow": "flow model"}
PART_TITLES = {
    "compute": "compute",
    "tp": "tensor parallel",
    "ep": "expert parallel",
    "dp": "data parallel",
    "pp": "pipeline transfers",
    "sync": "sync between sites",
    "other": "communication",
    "bubble": "pipeline bubble",
    "switching": "switching stall",
}


@dataclass(frozen=True)
class Comparison:
    """One quantity as measured, and as each model that covers it predicts it."""

    title: str
    measured_s: float | None
    predicted_s: dict[str, float]

    def error(self, model: str) -> float | None:
        """Predicted ÷ measured − 1."""
        return self.predicted_s[model] / self.measured_s - 1 if self.measured_s else None


def _rows(measured: Mapping[str, Any], models: Mapping[str, Any], prefix: str = "") -> list[Comparison]:
    times_s = measured.get("iteration_time_s", {})
    typical_s = {name: model["iteration_time_s"] for name, model in models.items()}
    rows = [Comparison(f"{prefix}iteration time", times_s.get("median"), typical_s)]
    slowest_s = {name: max(each) for name, model in models.items() if (each := model.get("iteration_times_s"))}
    if slowest_s or (measured.get("events") and times_s["max"]):
        rows.append(Comparison("slowest iteration", times_s.get("max"), slowest_s))
    trained = {name: model["training"] for name, model in models.items() if "training" in model}
    for key, title in (("local_step_s", "local step"), ("mean_step_s", "mean step")):
        if any(each["sync_every"] > 1 for each in trained.values()):
            step_s = (measured.get("training") or {}).get(key)
            rows.append(Comparison(title, step_s, {name: each[key] for name, each in trained.items()}))
    for key in ("p50", "p99") if prefix else ("p50", "p99", "max"):
        predicted = {name: fct for name, model in models.items() if (fct := model.get("fct_s", {}).get(key))}
        if (fct_s := measured.get("fct_s", {}).get(key)) or predicted:
            rows.append(Comparison(f"{prefix}FCT {key}", fct_s, predicted))
    return rows


def comparisons(summary: Mapping[str, Any]) -> list[Comparison]:
    """The rows for a run's summary, or for a prediction's, which has nothing measured."""
    models = summary["predicted"]
    rows = _rows(summary, models)
    for job in summary.get("jobs") or {job: None for model in models.values() for job in model.get("jobs", ())}:
        own = {name: model["jobs"][job] for name, model in models.items()}
        rows += _rows(summary.get("jobs", {}).get(job, {}), own, f"{job}: ")
    return rows


def side_by_side_rows(summaries: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, and a row for each of several runs."""
    rows = [["", "iteration", "flow model", "error", "exposed comm.", "tokens/s", "verdict"]]
    for name, summary in summaries.items():
        whole, tokens = comparisons(summary)[0], (summary["training"] or {}).get("tokens_per_s")
        error = whole.error("flow") if "flow" in whole.predicted_s else None
        times_s = whole.measured_s, whole.predicted_s.get("flow"), summary["exposed_comm_time_s"]
        measured, predicted, exposed = ("-" if each is None else format_time(each) for each in times_s)
        shown = "-" if error is None else f"{error:+.1%}", exposed, f"{tokens:,.0f}" if tokens else "-"
        rows.append([name, measured, predicted, *shown, summary["verdict"]])
    return rows


def network_rows(summaries: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, and each run's iteration split into computed wait and network time. Only the second tests a model."""
    rows = [["", "computed wait", "measured network", "share", "flow model", "error"]]
    for name, summary in summaries.items():
        wait_s, network_s, whole = summary["computed_wait_s"], summary["network_time_s"], comparisons(summary)[0]
        if network_s is None or not whole.measured_s:
            rows.append([name, *"-----"])
            continue
        row = [name, format_time(wait_s), format_time(network_s), f"{network_s / whole.measured_s:.0%}", "-", "-"]
        if "flow" in whole.predicted_s and network_s > 0:
            predicted_s = max(whole.predicted_s["flow"] - wait_s, 0)
            row[-2:] = format_time(predicted_s), f"{predicted_s / network_s - 1:+.1%}"
        rows.append(row)
    return rows


def parts(breakdown_s: Mapping[str, float]) -> list[tuple[str, float]]:
    """The parts of a breakdown that are not negligible, with their titles."""
    least_s = 5e-4 * sum(breakdown_s.values())
    return [(title, breakdown_s[part]) for part, title in PART_TITLES.items() if breakdown_s[part] > least_s]


def throughput(training: Mapping[str, Any]) -> str:
    text, time_s = f"{training['tokens_per_s']:,.0f} tokens/s", training["time_to_train_s"]
    if time_s:
        taken = f"{time_s / 86400:,.1f} days" if time_s >= 2 * 86400 else f"{time_s / 3600:.3g} hours"
        text += f"; {_in_words(training['train_tokens'])} tokens take {taken}"
    return text


def _in_words(count: float) -> str:
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if count >= size:
            return f"{count / size:g} {word}"
    return f"{count:,.0f}"


def marks(summary: Mapping[str, Any]) -> dict[str, str]:
    """For each model, the footnote mark to print beside its numbers if it leaves something out."""
    models = summary["predicted"].items()
    return {name: sign if "leaves_out" in model else "" for sign, (name, model) in zip("*†", models, strict=False)}


def footnotes(summary: Mapping[str, Any]) -> list[str]:
    return [
        f"{sign} {MODEL_TITLES[name]} leaves out {', '.join(summary['predicted'][name]['leaves_out'])}"
        for name, sign in marks(summary).items()
        if sign
    ]


def utilisations(summary: Mapping[str, Any]) -> list[tuple[str, float | None, dict[str, float]]]:
    """For each level, and for their mean: its name, what was measured, and what each model predicts."""

    def flat(given: Mapping[str, Any] | None) -> dict[str, float]:
        return {**given["levels"], **({"mean": given["mean"]} if len(given["levels"]) > 1 else {})} if given else {}

    measured = flat(summary.get("utilisation"))
    models = {
        name: shares for name, model in summary["predicted"].items() if (shares := flat(model.get("utilisation")))
    }
    levels = measured or next(iter(models.values()), {})
    return [(level, measured.get(level), {name: each[level] for name, each in models.items()}) for level in levels]
