"""A comparison with another simulator in words and rows, as the terminal and its page show it."""

from stepwire.results.comparison import Compared, ComparisonSummary
from stepwire.units import format_percent, format_time

_NAMED = 5


def side_titles(findings: ComparisonSummary) -> tuple[str, str]:
    """What to call the run's figures and the others. Another run and nccl-tests are measurements too."""
    others = {"run": ("this run", "the other run"), "nccl-tests": ("this run", "nccl-tests")}
    return others.get(findings["format"], ("measured", "predicted"))


def conclusion(findings: ComparisonSummary) -> str:
    ours, theirs = side_titles(findings)
    ours, theirs = ("the measurement", "the prediction") if theirs == "predicted" else (ours, theirs)
    error = f"{findings['name']}: {theirs} is {findings['error']:+.1%} from {ours}"
    if findings["verdict"] == "inconclusive":
        return f"{error}, but that is inconclusive"
    if findings["impossible"] and abs(findings["error"]) <= findings["tolerance"]:
        return f"{error}, but it fails, because part of it is impossible"
    return f"{error}, {findings['verdict']} the tolerance of {format_percent(findings['tolerance'])}"


def lead_sentences(findings: ComparisonSummary) -> list[str]:
    sentences = [conclusion(findings), *(each["text"] for each in findings["impossible"]), findings["why"]]
    if fct := findings["fct"]:
        worst = fct["worst"][0]
        sentences.append(f"The flow with the largest error, {worst['error']:+.1%}, is the one {worst['described']}")
    return list(filter(None, sentences))


def _named(row: Compared, name: str) -> Compared:
    return {**row, "name": name}


def compared_rows(findings: ComparisonSummary, most: int) -> list[list[str]]:
    """A header, and for each kind of figure the `most` rows with the largest errors."""
    fct = findings["fct"]
    whole = findings["whole"]
    worst_flows = [_named(each, f"flow {each['name']}: {each['described']}") for each in fct["worst"]] if fct else []
    rows = [whole] if whole else []
    if len(findings["parts"]) > 1:
        rows += findings["parts"]
    if fct:
        rows += fct["percentiles"]
    iterations_differ = len({f"{each['error']:.3f}" for each in findings["iterations"]}) > 1
    for some, limit in (
        (findings["iterations"] if iterations_differ else [], most),
        (findings["collectives"], 4 * most),
        (findings["ranks"], 1),
        (worst_flows, most),
    ):
        kept = sorted(range(len(some)), key=lambda index: -abs(some[index]["error"]))[:limit]
        suffix = " (worst)" if len(some) > limit else ""
        rows += [_named(some[index], some[index]["name"] + suffix) for index in sorted(kept)]
    shown = (
        [r["name"], format_time(r["measured_s"]), format_time(r["predicted_s"]), f"{r['error']:+.1%}"] for r in rows
    )
    return [["", *side_titles(findings), "error"], *shown]


def comparison_notes(findings: ComparisonSummary) -> list[str]:
    notes = []
    if fct := findings["fct"]:
        notes.append(
            f"{fct['matched']:,} flows match, with a median error of {fct['median_absolute_error']:.1%}. The "
            f"distributions are {format_time(fct['wasserstein_s'])} apart ({fct['wasserstein']:.1%} of the mean FCT), "
            f"and their Kolmogorov-Smirnov distance is {fct['kolmogorov_smirnov']:.2f}."
        )
        if fct["matched"] > len(fct["worst"]):
            notes.append(
                f"The page lists the {len(fct['worst'])} with the largest errors, and its CSV file has them all."
            )
    theirs = side_titles(findings)[1].replace("predicted", "the prediction")
    for unmatched, where in ((findings["only_predicted"], theirs), (findings["only_measured"], "the run")):
        if count := unmatched["count"]:
            first = unmatched["first"][:_NAMED]
            more = f"; and {count - len(first):,} more, which the CSV file lists" if count > len(first) else ""
            notes.append(f"Unmatched, only in {where}: {'; '.join(first)}{more}.")
    return [*notes, *findings["notes"]]
