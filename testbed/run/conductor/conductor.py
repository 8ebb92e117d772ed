"""The process inside an engine: it builds the fabric, starts the ranks and runs the iterations.

It is the same on every engine. It measures; it predicts and judges nothing.
"""

import gc
import re
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from time import monotonic, sleep
from typing import TYPE_CHECKING

from stepwire.emulator.graph.addressing import address
from stepwire.emulator.host.heap import fill_heap_holes, reserve_heap, reserve_python_heap
from stepwire.emulator.host.pressure import PressureSampler
from stepwire.emulator.host.system import raise_priority
from stepwire.emulator.network.building import network
from stepwire.emulator.network.load_sampler import LoadSampler
from stepwire.emulator.network.network import FIRST_PORT
from stepwire.errors import RunError
from stepwire.monitoring.run_folder.files import LOGS, append
from stepwire.monitoring.run_folder.schema import Built, Failure, Probe, Stage
from stepwire.progress import listening
from stepwire.testbed.run.conductor.participant import Participant
from stepwire.testbed.run.conductor.participants import participants_for
from stepwire.testbed.run.conductor.recorder import Recorder
from stepwire.testbed.run.conductor.run_spec import RunSpec
from stepwire.testbed.run.conductor.stall_detector import StallDetector
from stepwire.units import format_time
from stepwire.workloads.actions.expansion import count_messages
from stepwire.workloads.plan.slowdowns import Slowdowns
from stepwire.workloads.runtime.protocol import CircuitAccess, CircuitNews

if TYPE_CHECKING:
    from stepwire.workloads.runtime.rank import Rank

_PYTORCH_BYTES = 128 * 2**20
_MESSAGE_BYTES = 1400
_YIELD_S = 0.001
# An iteration is announced this early, so that every rank hears of its start before it comes.
_NOTICE_S = 0.005
_NOTICE_PER_RANK_S = 0.0005


def import_pytorch() -> None:
    if "torch" not in sys.modules:
        gc.disable()  # which saves a quarter of the time
        import_module("stepwire.workloads.runtime.supervisor")
        gc.freeze()
        gc.enable()


def _shared_bytes(spec: RunSpec) -> int:
    """The memory that this process will take before it forks the ranks."""
    pytorch_bytes = 0 if "torch" in sys.modules else _PYTORCH_BYTES
    return pytorch_bytes + _MESSAGE_BYTES * count_messages(spec.plan)


class Conductor:
    def __init__(self, spec: RunSpec, folder: Path) -> None:
        self._spec = spec
        self._folder = folder
        self._logs = folder / LOGS
        self._recorder = Recorder(folder, spec.fabric, spec.effects, spec.byte_factor, spec.time_factor)
        self._stage = ""
        self._start_s: float | None = None  # of the iteration that is being timed
        self._participants: list[Participant] = []

    def run(self) -> None:
        spec = self._spec
        reserve_python_heap(_shared_bytes(spec))
        with ExitStack() as stack:
            stack.callback(self._recorder.flush)
            stack.enter_context(listening(self._note_activity))
            self._enter("building the fabric")
            self._net = stack.enter_context(network(spec.fabric, spec.pairs, spec.host_stack))
            self._stall_detector = StallDetector(self._net, spec.timeout_s, spec.time_factor)
            self._recorder.add(Built(self._net.links.name))

            self._enter("importing PyTorch")
            import_pytorch()
            self._start_ranks(stack)
            self._participants = participants_for(spec, self._net, self._folder, self._recorder, stack)
            for participant in self._participants:
                participant.attach(self._supervisor)
            self._connect_and_shape()

            self._enter("probing the links")
            self._probe()
            for participant in self._participants:
                participant.start()
            for number in spec.iterations:
                self._iterate(number)
            if spec.playback and spec.playback.has_tail:
                self._let_the_program_end()

    def _start_ranks(self, stack: ExitStack) -> None:
        from stepwire.workloads.runtime.supervisor import RankSupervisor

        spec = self._spec
        kind = self._kind_of_rank(stack)
        self._enter("starting the ranks")
        packet_ports = [port.name for port in self._net.ports if port.node == 0 and port.address != address(0)]
        self._supervisor = RankSupervisor(
            spec.plan,
            interfaces=[FIRST_PORT, *packet_ports[:1]],
            access=(spec.wiring.access if spec.wiring else CircuitAccess())._replace(lanes=spec.lanes),
            logs=self._logs,
            tick_s=spec.tick_s,
            enter=self._initialise_rank,
            on_events=self._recorder.note_events,
            on_tick=self._tick,
            on_news=self._hear,
            kind=kind,
        )
        fill_heap_holes()
        stack.enter_context(self._supervisor)

    def _kind_of_rank(self, stack: ExitStack) -> "Callable[..., Rank]":
        from stepwire.workloads.runtime.rank import Rank

        if (playback := self._spec.playback) is None:
            return Rank
        from stepwire.workloads.script.rank import ScriptRank

        playback.program.preload()
        return partial(ScriptRank, playback, stack.enter_context(tempfile.TemporaryFile()).fileno())

    def _connect_and_shape(self) -> None:
        connect_first = self._spec.host_stack.connects_before_shaping
        if not connect_first:
            self._net.shape()
        with self._setting_up():
            self._supervisor.order("connect")
        if connect_first:
            self._net.shape()

    def _let_the_program_end(self) -> None:
        self._enter("letting the program end")
        number = self._spec.iterations.stop
        with self._setting_up():
            self._supervisor.order("prepare", number)
            self._supervisor.order("post_receives")
            self._supervisor.order("run", monotonic(), {})
            self._supervisor.order("finish", number, True)

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        with ExitStack() as stack:
            for participant in self._participants:
                stack.enter_context(participant.set_up())
            yield

    def _hear(self, rank: int, news: CircuitNews) -> None:
        for participant in self._participants:
            participant.hear(rank, news)

    def _initialise_rank(self, rank: int) -> None:
        """Move a new rank into its GPU's namespace, and reserve its memory."""
        self._net.join(rank)
        reserve_heap(2**18 + self._supervisor.programs[rank].data_bytes)

    def _probe(self) -> None:
        time_factor = self._spec.time_factor
        for probe in (each for participant in self._participants for each in participant.probe()):
            record = Probe(
                src=probe.src,
                dst=probe.dst,
                path=probe.path,
                set_round_trip_s=probe.set_round_trip_s / time_factor,
                round_trip_s=probe.round_trip_s / time_factor,
                jitter_s=probe.jitter_s / time_factor,
            )
            self._recorder.add(record)

    def _iterate(self, number: int) -> None:
        spec = self._spec
        net = self._net
        supervisor = self._supervisor
        recorder = self._recorder
        if number < 0:
            self._enter(f"warm-up {number - spec.iterations.start + 1} of {-spec.iterations.start}")
        else:
            last = spec.iterations.stop - 1
            self._enter(f"iteration {number}, of 0 to {last}" if last else "iteration 0")
        with self._setting_up():
            supervisor.order("prepare", number)
            supervisor.order("post_receives", pause_s=spec.posting_s)
        self._enter(self._stage, "reading the counters")
        before = net.counters()
        self._enter(self._stage)
        net.take_deliveries()  # discard those of gloo's notices
        for participant in self._participants:
            participant.prepare(number)

        with ExitStack() as stack:
            stack.enter_context(listening(lambda *_: None))  # so that a fault's or a circuit's work writes nothing
            pressure = stack.enter_context(PressureSampler(spec.sample_s))
            start_s = monotonic() + _NOTICE_S + _NOTICE_PER_RANK_S * spec.plan.ranks
            recorder.begin_iteration(number, start_s)
            slowdowns: dict[int, Slowdowns] = {}
            for participant in self._participants:
                stack.enter_context(participant.iteration(number, start_s))
                slowdowns |= participant.slowdowns()
            loads = stack.enter_context(LoadSampler(net, start_s, spec.queue_s))
            self._start_s = start_s
            supervisor.order("run", start_s, slowdowns)
            self._start_s = None

        recorder.note_deliveries(net.take_deliveries())
        counted = net.counters().since(before)
        exact = all(participant.delivered_everything() for participant in self._participants)
        timings = supervisor.order("finish", number, exact)
        for participant in self._participants:
            participant.record(max(timing.end_s for timing in timings))
        recorder.end_iteration(timings, counted, pressure.reading, loads.samples)

    def _tick(self) -> None:
        self._recorder.note_deliveries(self._net.take_deliveries())
        self._enter(self._stage, self._time_reached())
        for participant in self._participants:
            participant.check()
        self._stall_detector.check(self._supervisor.heard, self._supervisor.statuses)

    def _time_reached(self) -> str:
        """It shows that an iteration is getting on, while none of its long flows ends."""
        if self._start_s is None:
            return ""
        return f"at {format_time(max(monotonic() - self._start_s, 0) / self._spec.time_factor)}"

    def _enter(self, stage: str, activity: str = "") -> None:
        self._stage = stage
        self._recorder.add(Stage(stage, activity))
        self._recorder.flush()

    def _note_activity(self, activity: str, share: float | None) -> None:
        sleep(_YIELD_S)  # in virtual time, the ranks get on with their orders only while this process waits
        self._enter(self._stage, activity if share is None else f"{activity}, {share:.0%}")


def conduct(folder: Path) -> None:
    """Execute the run spec in a run folder. A failure that can be explained is written as a record."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    raise_priority(-10)
    try:
        Conductor(RunSpec.take(folder), folder).run()
    except RunError as error:
        append(folder, Failure(str(error)))
    except OSError as error:
        if not re.match(r"/proc/\d+/", str(error.filename)):  # by which each node is reached
            raise
        append(folder, Failure("the process of an emulated node has gone; something outside the run ended it"))
