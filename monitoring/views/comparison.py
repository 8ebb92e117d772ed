"""Measured and predicted figures side by side, as the terminal and the report show them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from stepwire.monitoring.analysis.best import best_mean_s, best_of, mean_iteration_s
from stepwire.units import format_time

MODEL_TITLES = {"alpha_beta": "alpha-beta", "flow": "flow model", "packet": "packet model"}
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
    """Where iterations differ, a median can hide what happened, so the mean comes first."""
    times_s = measured.get("iteration_time_s", {})
    typical_s = {name: model["iteration_time_s"] for name, model in models.items()}
    if any("iteration_times_s" in model for model in models.values()) or measured.get("events"):
        means_s = {name: mean_iteration_s(model) for name, model in models.items()}
        rows = [Comparison("mean iteration", times_s.get("mean"), means_s)]
        rows.append(Comparison("median iteration", times_s.get("median"), typical_s))
    else:
        rows = [Comparison(f"{prefix}{'median ' if times_s else ''}iteration time", times_s.get("median"), typical_s)]
    slowest_s = {name: max(each) for name, model in models.items() if (each := model.get("iteration_times_s"))}
    if slowest_s or (measured.get("events") and times_s["max"]):
        rows.append(Comparison("slowest iteration", times_s.get("max"), slowest_s))
    trained = {name: model["training"] for name, model in models.items() if "training" in model}
    for key, title in (("local_step_s", "local step"), ("mean_step_s", "mean step")):
        if any(each["sync_every"] > 1 for each in trained.values()):
            step_s = (measured.get("training") or {}).get(key)
            rows.append(Comparison(title, step_s, {name: each[key] for name, each in trained.items()}))
    merged = any(each.get("fct_s", {}).get("merged") for each in (measured, *models.values()))
    title = f"{prefix}merged messages' FCT" if merged else f"{prefix}FCT"
    for key in ("p50", "p99") if prefix else ("p50", "p99", "max"):
        predicted = {name: fct for name, model in models.items() if (fct := model.get("fct_s", {}).get(key))}
        fct_s = measured.get("fct_s", {}).get(key)
        if fct_s or predicted:
            rows.append(Comparison(f"{title} {key}", fct_s, predicted))
    return rows


def comparisons(summary: Mapping[str, Any]) -> list[Comparison]:
    """The rows for a run's summary, or for a prediction's, which has nothing measured."""
    models = summary["predicted"]
    rows = _rows(summary, models)
    for job in summary.get("jobs") or {job: None for model in models.values() for job in model.get("jobs", ())}:
        own = {name: model["jobs"][job] for name, model in models.items()}
        rows += _rows(summary.get("jobs", {}).get(job, {}), own, f"{job}: ")
    return rows


def time_split(breakdown_s: Mapping[str, float]) -> dict[str, float]:
    """A breakdown with all kinds of communication added together."""
    named = {part: breakdown_s[part] for part in ("compute", "switching", "bubble")}
    communication_s = sum(time_s for part, time_s in breakdown_s.items() if part not in named)
    return {"compute": named["compute"], "communication": communication_s} | named


def side_by_side_rows(summaries: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, and a row of means for each of several runs. A prediction that has doubts is marked."""
    rows = [["", "mean iteration", "predicted", "error", "communication", "switching", "bubble", "tokens/s", "verdict"]]
    for name, summary in summaries.items():
        mean_s = summary["iteration_time_s"]["mean"]
        best = summary["best"]
        tokens = summary["training"] or {}
        if not mean_s:
            rows.append([name, *"-------", summary["verdict"]])
            continue
        _, *waits_s = time_split(summary["breakdown_s"]).values()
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


def network_rows(summaries: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """A header, and each run's iteration split into computed wait and network time. Only the second tests a model."""
    rows = [["", "computed wait", "measured network (median)", "share", "flow model", "error"]]
    for name, summary in summaries.items():
        wait_s = summary["computed_wait_s"]
        network_s = summary["network_time_s"]
        if network_s is None:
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
    least_s = 5e-4 * sum(breakdown_s.values())
    return [(title, breakdown_s[part]) for part, title in PART_TITLES.items() if breakdown_s.get(part, 0) > least_s]


def throughput(training: Mapping[str, Any]) -> str:
    text = f"{training['tokens_per_s']:,.0f} tokens/s"
    time_s = training["time_to_train_s"]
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
    """For each model, the footnote mark to print beside its numbers if it has doubts or leaves something out."""
    each = zip("*†", summary["predicted"].items(), strict=False)
    return {name: sign if model.get("leaves_out") or model.get("doubts") else "" for sign, (name, model) in each}


def footnotes(summary: Mapping[str, Any]) -> list[str]:
    lines = []
    best = best_of(summary["predicted"]) or {}
    for name, sign in ((name, sign) for name, sign in marks(summary).items() if sign):
        model = summary["predicted"][name]
        said = []
        if gaps := model.get("leaves_out"):
            said.append(f"leaves out {', '.join(gaps)}")
        if raised_s := model.get("raised_from_s"):
            said.append(f"was raised from {format_time(raised_s)} to the busiest link's bound")
        other = (
            "has the doubts given here"
            if name == best.get("model")
            else f"is in doubt. {' '.join(model.get('doubts', ()))}"
        )
        lines.append(f"{sign} {MODEL_TITLES[name]} {', and '.join(said) or other}")
    return lines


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
