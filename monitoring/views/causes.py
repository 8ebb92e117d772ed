"""A critical path in sentences: where the time goes, and why one iteration is slower than another."""

from collections.abc import Mapping, Sequence

from stepwire.monitoring.views.sentences import listed
from stepwire.results.critical_path import CAUSES, Cause, CriticalPath, Lifted
from stepwire.units import format_time

CAUSE_TITLES: dict[Cause, str] = {
    "compute_s": "compute",
    "sending_s": "sending",
    "queueing_s": "queueing and windows",
    "delay_s": "links' delay",
    "switching_s": "waiting for circuits",
    "software_s": "software",
}
_WORTH_NAMING = 0.01  # of the whole
_A_TIE = 0.005
_ROUNDING = 1e-6
_NAMED = 2


def causes_of(path: CriticalPath) -> dict[Cause, float]:
    return {cause: path[cause] for cause in CAUSES}


def total_s(path: CriticalPath) -> float:
    return sum(causes_of(path).values())


def _largest_first(times_s: Mapping[Cause, float]) -> list[tuple[Cause, float]]:
    least_s = _WORTH_NAMING * sum(map(abs, times_s.values()))
    return sorted((each for each in times_s.items() if abs(each[1]) > least_s), key=lambda each: -each[1])


def causes_phrase(times_s: Mapping[Cause, float]) -> str:
    whole_s = sum(times_s.values())
    return listed(
        [
            f"{format_time(time_s)} of {CAUSE_TITLES[cause]} ({time_s / whole_s:.0%})"
            for cause, time_s in _largest_first(times_s)
        ]
    )


def path_sentences(path: CriticalPath) -> list[str]:
    least_s = _WORTH_NAMING * total_s(path)
    sentences = [f"Its critical path is {causes_phrase(causes_of(path))}."]
    collectives = [each for each in path["collectives"][:_NAMED] if each["time_s"] > least_s]
    if named := listed([f"{each['name']} takes {format_time(each['time_s'])}" for each in collectives]):
        sentences.append(f"On that path, {named}.")
    if path["links"] and path["links"][0]["time_s"] > least_s:
        link = path["links"][0]
        sentences.append(
            f"The link that costs most is {' -> '.join(link['link'])}, with {format_time(link['time_s'])}."
        )
    bubble = path.get("bubble", {})
    if sum(bubble.values()) > least_s:
        sentences.append(
            f"The busiest rank is idle for {format_time(sum(bubble.values()))} in the pipeline's bubble, "
            f"while other stages spend {causes_phrase(bubble)}."
        )
    if path.get("inside_gloo_s", 0.0) > least_s:
        sentences.append(
            f"Of the sending, {format_time(path['inside_gloo_s'])} is inside gloo's own collectives, "
            "where a run cannot tell it from delay and queueing."
        )
    return sentences


def why_slower(name: str, path: CriticalPath, other_name: str, other: CriticalPath) -> str:
    """`other` is the faster."""
    added_s = total_s(path) - total_s(other)
    if added_s < _A_TIE * total_s(other):
        return f"{name} is as fast as {other_name}."
    changes = _largest_first({cause: path[cause] - other[cause] for cause in CAUSES})
    named = listed(
        [f"{format_time(abs(s))} {'more' if s > 0 else 'less'} of {CAUSE_TITLES[cause]}" for cause, s in changes]
    )
    slower = f"{format_time(added_s)} ({added_s / total_s(other):.0%}) slower than {other_name}"
    return f"{name} is {slower}: its critical path has {named}."


def why_each_is_slower(paths: Mapping[str, CriticalPath]) -> list[str]:
    """Than the fastest."""
    in_order = sorted(paths, key=lambda name: total_s(paths[name]))
    return [why_slower(name, paths[name], in_order[0], paths[in_order[0]]) for name in in_order[1:]]


def cause_rows(path: CriticalPath) -> list[tuple[str, float]]:
    return [
        (CAUSE_TITLES[cause], time_s) for cause, time_s in causes_of(path).items() if time_s > _ROUNDING * total_s(path)
    ]


def lifted_sentences(lifted: Sequence[Lifted], predicted_s: float) -> list[str]:
    """`lifted` has the greatest saving first."""
    worth_it = [each for each in lifted if each["saved_s"] > _WORTH_NAMING * predicted_s][:_NAMED]
    if not worth_it:
        return [f"Lifting any one limit of the network would save under {_WORTH_NAMING:.0%}."] if lifted else []
    return [
        f"Were it not for {each['limit']}, the prediction would fall from {format_time(predicted_s)} to "
        f"{format_time(each['iteration_time_s'])}."
        for each in worth_it
    ]


def lifted_rows(lifted: Sequence[Lifted], predicted_s: float) -> list[list[str]]:
    rows = [["limit lifted", "predicted", "change"], ["none", format_time(predicted_s), ""]]
    for each in lifted:
        change = round(-each["saved_s"] / predicted_s, 3) + 0.0  # never a negative zero
        rows.append([each["limit"], format_time(each["iteration_time_s"]), f"{change:+.1%}"])
    return rows
