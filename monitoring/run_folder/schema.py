"""The run folder's format. Later versions must read what this one writes: add fields with defaults, and rename none.

Everything is in the scenario's units. Times count from the start of the first iteration, warm-up included.
Iterations are numbered from 0, and warm-ups below 0. Lists "by hop" hold link i's a-to-b at 2i and b-to-a at 2i + 1.
"""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import SkipValidation

from stepwire.notices import Notice
from stepwire.results.critical_path import Cause
from stepwire.results.figures import (
    Folded,
    LayoutSwitch,
)
from stepwire.results.network import Hardware, OpticalLink, TransportFacts
from stepwire.results.prediction import (
    Accuracy,
    Estimates,
    NcclTuning,
    PhysicalBound,
)
from stepwire.results.run import (
    DistortionBounds,
    Factors,
)

FORMAT_VERSION = 1
PREDICTION = "prediction"  # the engine of records that a model made, which are never stored
VerdictName = Literal["valid", "inconclusive", "failed", "predicted"]


# run.json and plan.jsonl: written before the job


@dataclass(frozen=True)
class LinkInfo:
    a: int
    b: int
    tier: str
    rate_bps: float
    delay_s: float
    buffer_bytes: int | None
    loss: float
    jitter_s: float
    ecn_bytes: int | None = None


@dataclass(frozen=True)
class LevelInfo:
    name: str
    tier: str
    rate_bps: float  # each GPU's share
    capacity_bps: float  # of all the tier's hops


@dataclass(frozen=True)
class JobInfo:
    name: str
    ranks: list[int]
    repeat: int  # its own iterations, or turns, in each of the run's


@dataclass(frozen=True)
class TaskInfo:
    name: str
    phase: str
    op: str  # "compute", or a collective's
    algorithm: str
    size_bytes: int
    groups: list[list[int]]
    job: int = 0
    turn: int = 0  # below 0 for the wait before a job starts
    parallelism: str = ""
    calls: int = 1  # that were merged into it
    wait_s: float = 0.0  # that each rank declares before it sends
    stands_for_s: dict[Cause, float] = field(default_factory=dict)  # of that wait, what was merged or folded away
    window_bytes: float | None = None  # that each of its connections between servers may have in flight
    meets: bool = False  # it starts once its whole group has reached it
    awaits_ready: bool = False  # a send that leaves only once its receiver has said that it is ready
    awaits_receipt: bool = False  # a send that ends only once its receiver has said that all has arrived

    @property
    def idle(self) -> bool:
        """Whether the task is a wait rather than work."""
        return self.phase == "idle"

    @property
    def is_compute(self) -> bool:
        return self.op == "compute" and not self.idle


@dataclass(frozen=True)
class TrainingInfo:
    tokens: int  # in one iteration
    sync_every: int
    train_tokens: float | None


@dataclass(frozen=True)
class ScaleInfo:
    bytes: int
    time: float
    iteration_distortion: float  # bounds on what the byte factor does to results, as shares
    fct_distortion: float
    dependent_steps: int  # the longest chain in the plan: each adds the machine's reaction time once
    skew_response: list[tuple[float, float]]  # how far apart ranks start, and what that adds to the iteration
    split: int = 1  # how many times smaller frames are on slow routes
    cut_through: bool = False  # ports at which nothing can queue stored no frames

    @property
    def settings(self) -> Factors:
        factors: Factors = {"bytes": self.bytes, "time": self.time}
        if self.split > 1:
            factors["split"] = self.split
        if self.cut_through:
            factors["cut_through"] = True
        return factors

    @property
    def distortion(self) -> DistortionBounds:
        return {"iteration": self.iteration_distortion, "fct_p50": self.fct_distortion}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Results that it passes on are not validated, so they stay whole, with the keys that their version gave them."""

    format_version: int
    name: str
    created: str
    engine: str
    attempt: int
    ranks: int
    iterations: int
    warmup: int
    scale: ScaleInfo
    nodes: list[str]
    links: list[LinkInfo]
    planned_bytes: list[int]  # by hop, in one iteration
    tasks: list[TaskInfo]
    predicted: SkipValidation[Estimates]
    notes: list[str]
    versions: dict[str, str]
    hardware: SkipValidation[Hardware | None] = None  # the network's parts, cost and power
    fixed_circuits: list[tuple[int, int, int]] = field(default_factory=list)  # as in a `Switching`
    levels: list[LevelInfo] = field(default_factory=list)
    optics: SkipValidation[list[OpticalLink]] = field(default_factory=list)  # for each long-haul link
    transport: SkipValidation[TransportFacts] = field(default_factory=lambda: TransportFacts())
    effects: list[str] = field(default_factory=list)  # of events and background flows, in words
    dropping_links: list[int] = field(default_factory=list)  # those on which an event may drop frames
    cut_links: list[list[int]] = field(default_factory=list)  # by effect
    jobs: list[JobInfo] = field(default_factory=list)  # where several share the fabric
    picked: dict[str, str] = field(default_factory=dict)  # by task, the algorithm that `auto` chose
    training: TrainingInfo | None = None
    computed_wait_s: float | None = None  # the plan's longest chain of waits, where that is the same every iteration
    bound: SkipValidation[PhysicalBound | None] = None  # the least iteration time that the busiest link allows
    choices: list[str] = field(default_factory=list)  # the notes that say what was chosen for the user
    label: str = ""  # for a sweep's point, the settings that tell it from the others
    folded: SkipValidation[Folded | None] = None  # where the run's ranks stand for a larger job's
    switch: SkipValidation[LayoutSwitch | None] = None  # as predicted
    nccl_tuning: SkipValidation[NcclTuning | None] = None  # where NCCL's buffers hold the job back
    accuracy: SkipValidation[Accuracy | None] = None  # against real hardware
    notices: list[Notice] = field(default_factory=list)  # `notes`, with their codes and severities

    @property
    def has_merged_flows(self) -> bool:
        """Whether some flows each stand for several of the job's messages."""
        return self.folded is not None or any(task.calls > 1 for task in self.tasks)


@dataclass(frozen=True, slots=True)
class PlannedFlow:
    flow_id: str
    task: int
    src: int
    dst: int
    bytes: int
    ideal_fct_s: float
    predicted_fct_s: float | None
    stage: tuple[int, str, str] | None = None  # its chunk, its level and the operation there
    delay_s: float | None = None  # of its path, one way
    slowest: tuple[int, int] | None = None  # the ends of its path's slowest link
    predicted_fcts_s: list[float] | None = None  # by iteration, where the flow model's iterations differ
    hops: tuple[int, ...] = ()  # of its path, without events

    def predicted_in(self, iteration: int) -> float | None:
        each_s = self.predicted_fcts_s or ()
        return each_s[iteration] if 0 <= iteration < len(each_s) else self.predicted_fct_s


# records.jsonl: appended as the job goes, each with its class's name under "type"


@dataclass(frozen=True)
class Stage:
    """What the run is doing. It is repeated to show that the run is alive."""

    name: str
    activity: str = ""  # within a long stage, with the share that is done


@dataclass(frozen=True)
class Built:
    link_backend: str


@dataclass(frozen=True)
class Probe:
    src: int
    dst: int
    path: list[str]
    set_round_trip_s: float
    round_trip_s: float
    jitter_s: float


@dataclass(frozen=True, slots=True)
class Flow:
    iteration: int
    flow_id: str
    start_s: float
    end_s: float
    late_s: float | None  # from when its last frame was due to `end_s`, where the links can tell
    delivered: float | None = None  # the share of its bytes that arrived, under RoCE or best-effort
    held_s: float | None = None  # for how long it waited for its circuit, if it needed one

    @property
    def fct_s(self) -> float:
        return self.end_s - self.start_s


@dataclass(frozen=True, slots=True)
class Span:
    """One rank's part in one task."""

    iteration: int
    task: int
    rank: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class Switching:
    """A reconfiguration that brings some circuits up. The circuits that held their ports went dark at its start."""

    iteration: int  # that needs it; it may begin in the one before
    task: int | None  # that needs it; a rotor's serve no one task
    circuits: list[tuple[int, int, int]]  # two GPUs, and how many circuits join them
    removed: list[tuple[int, int]]
    start_s: float
    end_s: float
    duration_s: float  # without any gap between iterations, during which it makes no progress
    stall_s: float  # for how much of it traffic was waiting
    late_s: float  # what the machine added
    slot_wait_s: float = 0.0  # on a rotor, before its start: traffic waited for it while no circuit carried any


@dataclass(frozen=True)
class Incident:
    """One of the manifest's effects beginning or ending."""

    iteration: int
    effect: int
    began: bool
    at_s: float  # when it was due
    late_s: float


@dataclass(frozen=True)
class Background:
    """A background flow during one iteration."""

    iteration: int
    effect: int
    src: int
    dst: int
    sent_bytes: int
    delivered_bytes: int  # of those, by the iteration's end
    delay_s: float | None  # mean, one way


@dataclass(frozen=True)
class Loss:
    """The mean training loss that the ranks reported at the end of an iteration."""

    iteration: int
    loss: float | None  # None if it was not a finite number


@dataclass(frozen=True)
class Queues:
    """Samples of an iteration's deepest queues."""

    iteration: int
    times_s: list[float]
    hops: list[int]
    bytes: list[list[int]]  # for each of those hops


@dataclass(frozen=True)
class Traffic:
    """Utilisation during an iteration, from each sample to the next."""

    iteration: int
    times_s: list[float]
    tiers: dict[str, list[float]]
    hops: list[int] = field(default_factory=list)  # that carried anything
    percents: list[list[int]] = field(default_factory=list)  # for each of those


@dataclass(frozen=True)
class RocePort:
    """A port that was paused, or that marked or trimmed packets. Its ends are its own node and the next."""

    ends: tuple[int, int]
    pauses: int
    paused_s: float
    marks: int
    peak_queue_bytes: int
    trims: int = 0
    paused_before: list[int] = field(default_factory=list)  # the samples that end a period in which it was paused


@dataclass(frozen=True)
class PauseOrigin:
    """A congested port, and the pauses that spread upstream from it."""

    ends: tuple[int, int]
    reached: list[tuple[int, int, float]]  # each paused port's ends, and for how long on this port's account
    senders: int  # the ranks whose traffic crosses it
    victims: list[tuple[int, int]]  # pairs of ranks whose traffic crosses a port that it paused, and does not cross it


@dataclass(frozen=True)
class PairRates:
    """What congestion control allows a pair's slowest queue pair, in payload. None while it has nothing to send."""

    ends: tuple[int, int]
    rates_bps: list[float | None]
    windows_bytes: list[float | None] = field(default_factory=list)  # empty if it sets no window


@dataclass(frozen=True, kw_only=True)
class Roce:
    """What the NICs and switches counted during one iteration. Packets are of the scenario's size."""

    iteration: int
    pauses: int
    paused_s: float  # summed over ports
    marks: int
    cnps: int
    timeouts: int
    packet_hops: int  # of data packets
    trims: int = 0
    sent_bytes: int
    lost_bytes: int  # that best-effort delivery gave up on
    peak_queue_bytes: int  # exact, and not sampled
    ports: list[RocePort]
    origins: list[PauseOrigin]  # those that paused longest
    times_s: list[float]
    series: dict[str, list[int | float]]  # the first four totals and any trims, so far, at each of those times
    rates: list[PairRates]  # of the pairs that were slowed most, at each of those times


@dataclass(frozen=True)
class Capture:
    """A pcap of the frames that arrived at either end of the links between two nodes."""

    file: str
    a: int
    b: int
    origin_s: float  # the records' time 0 on the file's clock, which is the emulated one
    missed: int  # frames


@dataclass(frozen=True, slots=True)
class CapturedFlow:
    """One of gloo's messages, as read from a capture once the job has ended."""

    iteration: int
    capture: int  # its number among those records
    src: int
    dst: int
    bytes: int
    start_s: float  # when TCP first sent its first byte
    end_s: float  # when all of it had crossed the link
    retransmissions: int
    reordered: int


@dataclass(frozen=True)
class Machine:
    """How well the machine kept up during an iteration."""

    link_late_s: float | None  # mean lateness of messages' last frames, where the back end can tell
    reaction_s: float  # mean time for a rank to act on a message
    worst_delay_s: float  # the slowest reaction to anything, plus the latest frame
    wake_s: float  # mean wait of gloo's threads for a core
    compute_late_s: float  # total overrun of compute deadlines, on the worst rank
    timer_late_s: float
    stalled_s: float
    busiest_core: float
    cpu_pressure: float | None
    longest_stalls_s: list[float] = field(default_factory=list)  # of those in `stalled_s`, longest first; on netem


@dataclass(frozen=True)
class Iteration:
    """One iteration. It is written once the collectives' values have been checked."""

    iteration: int
    start_s: float
    end_s: float
    link_bytes: list[int]  # by hop
    link_drops: list[int]  # by hop, in emulated frames, or under RoCE in packets
    retransmits: int
    machine: Machine
    dark_drops: int = 0  # frames sent into a port that had no circuit
    peak_queue_bytes: list[int] = field(default_factory=list)  # by hop, of the samples; empty if there were none
    mean_queue_bytes: list[int] = field(default_factory=list)
    closed_windows: int = 0  # connections whose open window TCP had shrunk, by its start or its end

    @property
    def time_s(self) -> float:
        return self.end_s - self.start_s


@dataclass(frozen=True)
class Failure:
    message: str


@dataclass(frozen=True)
class Verdict:
    """The last record. A run that was killed has none."""

    verdict: VerdictName
    reasons: list[str]
    wall_time_s: float
    evidence: dict[str, float | None] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    limits: dict[str, float] = field(default_factory=dict)  # on the evidence, by the same keys
    notices: list[Notice] = field(default_factory=list)  # as in the manifest


Record = (
    Stage
    | Built
    | Probe
    | Flow
    | Span
    | Switching
    | Incident
    | Background
    | Loss
    | Queues
    | Traffic
    | Roce
    | Capture
    | CapturedFlow
    | Iteration
    | Failure
    | Verdict
)
