"""The results of `run` and `check`."""

from typing import NotRequired

from typing_extensions import TypedDict, TypeIs

from stepwire.results.critical_path import CriticalPath
from stepwire.results.figures import FctStatistics, Folded, LayoutSwitch, RoceCounts, SizeRow, Training, Utilisation
from stepwire.results.network import Hardware, Headroom, OpticalLink, TransportFacts
from stepwire.results.prediction import Accuracy, Best, Estimates, NcclTuning, PhysicalBound, PredictionSummary


class Factors(TypedDict):
    """A scale, as a scenario's `scale` key would give it."""

    bytes: int
    time: float
    split: NotRequired[int]
    cut_through: NotRequired[bool]


class DistortionBounds(TypedDict):
    iteration: float
    fct_p50: float


class Spread(TypedDict):
    """Each is None if no iteration finished."""

    median: float | None
    mean: float | None
    min: float | None
    max: float | None


class Losses(TypedDict):
    first: float | None
    last: float | None


class WorstFlow(TypedDict):
    flow_id: str
    iteration: int
    src: int
    dst: int
    fct_s: float
    predicted_fct_s: float
    error: float


class PeakQueue(TypedDict):
    bytes: int
    link: list[str] | None


class EventRow(TypedDict):
    event: str
    iteration: int
    start_s: float
    end_s: float | None


class BackgroundFlow(TypedDict):
    name: str
    src: int
    dst: int
    sent_bytes: int
    delivered_bytes: int
    mean_delay_s: float | None


class CaptureSummary(TypedDict):
    link: str
    file: str
    missed_frames: int
    flows: int
    retransmissions: int
    reordered: int
    compared: int
    median_difference: float | None
    largest_difference: float | None


class PausedPort(TypedDict):
    port: list[str]
    paused_s: float


class VictimFlow(TypedDict):
    src: int
    dst: int
    fct_s: float
    ideal_fct_s: float


class PauseSource(TypedDict):
    port: list[str]
    senders: int
    paused_s: float
    reached: list[PausedPort]
    victims: list[list[int]]
    worst_victim: VictimFlow | None  # of their flows, the one that lost most time


class RoceSummary(RoceCounts):
    origins: list[PauseSource]


class JobSummary(TypedDict):
    """What a whole run has, and each of several jobs too."""

    ranks: int
    iterations: int
    iteration_time_s: Spread
    compute_time_s: float | None
    exposed_comm_time_s: float | None
    fct_s: FctStatistics
    predicted: Estimates


class RunSummary(JobSummary):
    format_version: int
    name: str
    verdict: str
    reasons: list[str]
    notes: list[str]
    choices: list[str]
    engine: str
    link_backend: str | None
    folded: Folded | None
    nccl_tuning: NcclTuning | None
    accuracy: Accuracy | None
    attempt: int
    scale: Factors
    distortion: DistortionBounds
    wall_time_s: float | None
    computed_wait_s: float | None
    network_time_s: float | None
    breakdown_s: dict[str, float] | None
    training: Training | None
    switch: LayoutSwitch | None
    loss: Losses | None
    worst_flow: WorstFlow | None
    drops: int
    retransmits: int
    reconfigurations_per_iteration: float
    switching_stall_s: float
    dark_time_s: float
    transport: TransportFacts | None
    roce: RoceSummary | None
    critical_path: CriticalPath | None
    peak_queue: PeakQueue | None
    utilisation: Utilisation | None
    events: list[EventRow]
    event_offsets_s: list[float | None]
    background: list[BackgroundFlow]
    jobs: dict[str, JobSummary]
    captures: list[CaptureSummary]
    picked: dict[str, str]
    optics: list[OpticalLink]
    hardware: Hardware | None
    best: Best | None
    bound: PhysicalBound | None
    evidence: dict[str, float | None]
    evidence_limits: dict[str, float]


class SizesSummary(TypedDict):
    """Of a collective that was run at several sizes."""

    format_version: int
    name: str
    engine: str
    link_backend: str | None
    ranks: int
    folded: Folded | None
    verdict: str
    reasons: list[str]
    wall_time_s: float
    sizes: list[SizeRow]


class CheckSummary(TypedDict):
    ranks: int
    engine: str
    scale: Factors
    time_factor_set_by: str
    distortion: DistortionBounds
    wall_time_s: float
    memory_bytes: int
    notes: list[str]
    folded: NotRequired[Folded]
    headroom: NotRequired[list[Headroom]]


Summary = RunSummary | PredictionSummary


def is_measured(summary: Summary) -> TypeIs[RunSummary]:
    return "verdict" in summary


def has_several_sizes(summary: RunSummary | SizesSummary) -> TypeIs[SizesSummary]:
    return "sizes" in summary
