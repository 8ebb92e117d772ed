"""The result of `predict`."""

from typing import NotRequired

from typing_extensions import TypedDict

from stepwire.results.critical_path import CriticalPath
from stepwire.results.figures import FctStatistics, Folded, LayoutSwitch, RoceCounts, SizeRow, Training, Utilisation
from stepwire.results.network import Hardware


class PacketCounts(RoceCounts):
    drops: int
    retransmits: int


class Estimate(TypedDict):
    """One model's figures for a scenario, or for one of its jobs."""

    iteration_time_s: float  # the median
    fct_s: NotRequired[FctStatistics]
    iteration_times_s: NotRequired[list[float]]  # where iterations differ
    without_events_s: NotRequired[float]
    utilisation: NotRequired[Utilisation]
    breakdown_s: NotRequired[dict[str, float]]  # of `iteration_time_s`
    mean_breakdown_s: NotRequired[dict[str, float]]  # where iterations differ
    training: NotRequired[Training]
    jobs: NotRequired[dict[str, "Estimate"]]
    sharing: NotRequired[str]  # how the flow model shared the links
    roce: NotRequired[PacketCounts]  # over all the packet model's iterations
    raised_from_s: NotRequired[float]  # alpha-beta's own figure, where that is below the physical bound
    leaves_out: NotRequired[list[str]]
    doubts: NotRequired[list[str]]


Estimates = dict[str, Estimate]  # by model, from the least detailed to the most


class Best(TypedDict):
    model: str
    iteration_time_s: float
    mean_iteration_time_s: NotRequired[float]  # where iterations differ
    doubts: list[str]


class PhysicalBound(TypedDict):
    iteration_time_s: float
    link: list[str] | None
    bytes: int


class NcclTuning(TypedDict):
    variables: dict[str, str]
    iteration_time_s: float
    gpu_memory_bytes: int


class Accuracy(TypedDict):
    kind: str
    measurements: int
    median_error: float
    range_s: list[float]
    unmeasured: list[str]


class RecordedCollective(TypedDict):
    name: str
    op: str
    ranks: int
    bytes: int
    recorded_s: float
    modelled_s: float  # alone on this fabric


class Recorded(TypedDict):
    """What a profile measured on real GPUs."""

    iteration_time_s: float
    collectives: list[RecordedCollective]


class PredictionSummary(TypedDict):
    ranks: int
    compute_time_s: float
    best: Best | None
    bound: PhysicalBound
    predicted: Estimates
    choices: list[str]
    notes: list[str]
    hardware: Hardware
    critical_path: NotRequired[CriticalPath]  # unless only alpha-beta has an estimate
    job_fct_s: NotRequired[FctStatistics]  # of its own messages, where the flow model followed merged or folded ones
    nccl_tuning: NotRequired[NcclTuning]
    accuracy: NotRequired[Accuracy]
    parameters: NotRequired[int]
    picked: NotRequired[dict[str, str]]
    gpu_memory_bytes: NotRequired[float]
    recorded: NotRequired[Recorded]
    folded: NotRequired[Folded]
    switch: NotRequired[LayoutSwitch]
    sizes: NotRequired[list[SizeRow]]
