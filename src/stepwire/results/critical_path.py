"""The chain of work that ends an iteration, and the result of `explain`."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

Cause = Literal["compute_s", "sending_s", "queueing_s", "delay_s", "switching_s", "software_s"]
CAUSES: tuple[Cause, ...] = ("compute_s", "sending_s", "queueing_s", "delay_s", "switching_s", "software_s")


class CollectiveShare(TypedDict):
    name: str
    time_s: float


class LinkShare(TypedDict):
    link: list[str]
    time_s: float


class CriticalPath(TypedDict):
    """The six causes add up to the mean iteration."""

    compute_s: float
    sending_s: float
    queueing_s: float
    delay_s: float
    switching_s: float
    software_s: float
    collectives: list[CollectiveShare]
    links: list[LinkShare]
    bubble: NotRequired[dict[Cause, float]]  # what the path was doing while the busiest rank was in its bubble
    inside_gloo_s: NotRequired[float]  # of `sending_s`: gloo's own collectives, whose messages no rank can time


class Lifted(TypedDict):
    limit: str
    iteration_time_s: float
    saved_s: float


class Explanation(TypedDict):
    name: str
    source: str  # "measured", or the model's name
    iteration_time_s: float
    critical_path: CriticalPath | None
    predicted_s: float | None  # by `model`, with no limit lifted
    model: str | None
    lifted: list[Lifted]  # the greatest saving first
    sentences: list[str]
    doubts: list[str]


class Explanations(TypedDict):
    explained: list[Explanation]
    sentences: list[str]  # why each is slower than the fastest
