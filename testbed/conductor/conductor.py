"""The process inside an engine: it builds the fabric, starts the ranks and runs the iterations.

It is the same on every engine. It measures; it predicts and judges nothing.
"""

import gc
import json
import os
import resource
import sys
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from stepwire.emulator.graph.addressing import address
from stepwire.emulator.host.pressure import PressureSampler
from stepwire.emulator.host.system import raise_priority, reserve_heap
from stepwire.emulator.network.fault_injector import FaultInjector
from stepwire.emulator.network.load_sampler import LoadSampler
from stepwire.emulator.network.network import FIRST_PORT, network
from stepwire.errors import RunError
from stepwire.monitoring.run_folder.files import CAPTURES, LOGS, append
from stepwire.monitoring.run_folder.schema import Built, Failure, Probe, Stage
from stepwire.testbed.conductor.circuit_control import CircuitControl
from stepwire.testbed.conductor.recorder import Recorder
from stepwire.testbed.conductor.run_spec import RunSpec
from stepwire.testbed.conductor.stall_detector import StallDetector
from stepwire.workloads.actions.expansion import buffer_owners
from stepwire.workloads.plan.tasks import Collective
from stepwire.workloads.runtime.protocol import CircuitAccess, CircuitNews

if TYPE_CHECKING:
    from stepwire.workloads.runtime.rank import Rank

_PYTORCH_BYTES = 140 * 2**20
_NOTICE_S, _NOTICE_PER_RANK_S = 0.005, 0.0005  # so that every rank hears of the start before it comes


def _import_pytorch() -> None:
    if "torch" not in sys.modules:
        if os.environ.get("PYTHONMALLOC") == "malloc":  # as in the guest, where page faults are dear
            reserve_heap(_PYTORCH_BYTES)
        gc.disable()  # which saves a quarter of the time
        import_module("stepwire.workloads.runtime.supervisor")
        gc.freeze()
        gc.enable()


class Conductor:
    def __init__(self, spec: RunSpec, folder: Path) -> None:
        self._spec, self._folder, self._logs = spec, folder, folder / LOGS
        self._recorder = Recorder(folder, spec.fabric, spec.effects, spec.byte_factor, spec.time_factor)
        self._stage = ""
        self._circuits: CircuitControl | None = None
        self._faults: FaultInjector | None = None

    def run(self) -> None:
        spec, recorder = self._spec, self._recorder
        with ExitStack() as stack:
            stack.callback(recorder.flush)
            self._enter("building the fabric")
            self._net = net = stack.enter_context(network(spec.fabric, spec.pairs, spec.tcp))
            self._watch = StallDetector(net, spec.timeout_s, spec.time_factor)
            recorder.add(Built(net.links.name))

            self._enter("importing PyTorch")
            _import_pytorch()
            from stepwire.workloads.runtime.supervisor import RankSupervisor

            kind = self._kind_of_rank(stack)
            self._enter("starting the ranks")
            packet_ports = [port.name for port in net.ports if port.node == 0 and port.address != address(0)]
            self._supervisor = supervisor = RankSupervisor(
                spec.plan,
                interfaces=[FIRST_PORT, *packet_ports],
                access=spec.wiring.access if spec.wiring else CircuitAccess(),
                logs=self._logs,
                tick_s=spec.tick_s,
                enter=self._settle,
                on_events=recorder.note_events,
                on_tick=self._tick,
                on_news=self._hear,
                kind=kind,
            )
            stack.enter_context(supervisor)
            if spec.wiring:
                self._circuits = CircuitControl(net, spec.wiring, spec.tcp.route_options(), stack)
                self._circuits.attach(supervisor.pids, supervisor.tell)
            # TCP's timer for connecting does not stretch, so connect before the delays apply. Ordinary TCP is the
            # exception: it would take the unshaped round trip for the path's own.
            if not spec.tcp.open_window:
                net.shape()
            with self._everyone_reachable():
                supervisor.order("connect")
            if spec.tcp.open_window:
                net.shape()

            self._enter("probing the links")
            self._probe()
            for ends in spec.captures:
                self._capture(ends, stack)
            if spec.effects:
                self._faults = FaultInjector(net, spec.effects, spec.pairs, spec.tcp.route_options(), stack)
            for number in spec.iterations:
                self._iterate(number)
            if spec.playback and spec.playback.has_tail:
                self._let_the_program_end()

    def _kind_of_rank(self, stack: ExitStack) -> "Callable[..., Rank]":
        from stepwire.workloads.runtime.rank import Rank

        if (playback := self._spec.playback) is None:
            return Rank
        from stepwire.workloads.script.rank import ScriptRank

        playback.program.preload()
        return partial(ScriptRank, playback, stack.enter_context(tempfile.TemporaryFile()).fileno())

    def _capture(self, ends: tuple[int, int], stack: ExitStack) -> None:
        from stepwire.emulator.network.capture import HEADERS_BYTES, PacketCapture
        from stepwire.emulator.network.mininet_nodes import prompt_names

        fabric = self._spec.fabric
        file = f"{CAPTURES}/{'-'.join(prompt_names(fabric)[node] for node in ends)}.pcap"
        (self._folder / CAPTURES).mkdir(exist_ok=True)
        links = [index for index, link in enumerate(fabric.links) if {link.a, link.b} == set(ends)]
        # Where TCP holds data back, a message can start anywhere in a frame.
        whole = not self._spec.tcp.open_window or any(effect.drops for effect in self._spec.effects)
        tap = PacketCapture(self._net, links, self._folder / file, 1514 if whole else HEADERS_BYTES, stack)
        stack.callback(lambda: self._recorder.note_capture(file, ends, tap.close()))

    def _let_the_program_end(self) -> None:
        self._enter("letting the program end")
        number = self._spec.iterations.stop
        with self._everyone_reachable():
            self._supervisor.order("prepare", number)
            self._supervisor.order("post_receives")
            self._supervisor.order("run", monotonic(), {})
            self._supervisor.order("finish", number)

    def _everyone_reachable(self) -> AbstractContextManager[None]:
        return self._circuits.set_up_path() if self._circuits else nullcontext()

    def _hear(self, rank: int, news: CircuitNews) -> None:
        assert self._circuits
        self._circuits.hear(rank, news)

    def _settle(self, rank: int) -> None:
        """The first thing that a new rank does."""
        self._net.join(rank)
        owners = (self._spec.plan.tasks[index] for index in set(buffer_owners(self._spec.plan, rank).values()))
        buffers = (task.size_bytes for task in owners if isinstance(task, Collective))
        reserve_heap(2**20 + 5 * sum(buffers))  # each with a copy of what is sent and received

    def _probe(self) -> None:
        from stepwire.emulator.network.probes import probe

        k = self._spec.time_factor
        for p in self._circuits.probe() if self._circuits else probe(self._net, self._spec.pairs):
            self._recorder.add(Probe(p.src, p.dst, p.path, p.set_round_trip_s / k, p.round_trip_s / k, p.jitter_s / k))

    def _iterate(self, number: int) -> None:
        spec, net, supervisor, recorder = self._spec, self._net, self._supervisor, self._recorder
        if number < 0:
            self._enter(f"warm-up {number - spec.iterations.start + 1} of {-spec.iterations.start}")
        else:
            self._enter(f"iteration {number + 1} of {spec.iterations.stop}")
        with self._everyone_reachable():
            supervisor.order("prepare", number)
            supervisor.order("post_receives")
        before = net.counters()
        net.take_deliveries()  # the notices'
        # A program's first iterations are unlike those that circuits were booked for, and take the set-up path.
        circuits = self._circuits if spec.playback is None or spec.playback.step(number)[2] else None
        if faults := self._faults:
            faults.ready(number)
        with ExitStack() as stack:
            pressure = stack.enter_context(PressureSampler(spec.sample_s))
            start_s = monotonic() + _NOTICE_S + _NOTICE_PER_RANK_S * spec.plan.ranks
            recorder.begin_iteration(number, start_s)
            if faults:
                stack.enter_context(faults.iteration(start_s, recorder.note_change))
            stack.enter_context(circuits.iteration(number, start_s) if circuits else self._everyone_reachable())
            loads = stack.enter_context(LoadSampler(net, start_s, spec.queue_s))
            supervisor.order("run", start_s, faults.slowdowns() if faults else {})
        recorder.note_deliveries(net.take_deliveries())
        counted = net.counters().since(before)
        timings = supervisor.order("finish", number)
        end_s = max(timing.end_s for timing in timings)
        for switching in circuits.ended(end_s) if circuits else ():
            recorder.note_switching(*switching)
        for carried in faults.ended(end_s) if faults else ():
            recorder.note_background(carried)
        recorder.end_iteration(timings, counted, pressure.reading, loads.samples)

    def _tick(self) -> None:
        self._recorder.note_deliveries(self._net.take_deliveries())
        self._enter(self._stage)
        if self._circuits:
            self._circuits.check()
        if self._faults:
            self._faults.check()
        self._watch.check(self._supervisor.heard, self._supervisor.statuses)

    def _enter(self, stage: str) -> None:
        self._stage = stage
        self._recorder.add(Stage(stage))
        self._recorder.flush()


def conduct(folder: Path) -> None:
    """Run the job that was left in a run folder. A failure that can be explained becomes a record."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    raise_priority(-10)
    try:
        Conductor(RunSpec.take(folder), folder).run()
    except RunError as error:
        append(folder, Failure(str(error)))


def _awaited(descriptor: int) -> str:
    """Load what takes long, and then hear which folder to run."""
    with suppress(Exception):  # it will be tried again, with a log to write to
        _import_pytorch()
        import_module("stepwire.emulator.network.probes")
    with os.fdopen(descriptor) as pipe:
        folder, log = json.load(pipe)
    with Path(log).open("ab") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
    return str(folder)


if __name__ == "__main__":
    option, _, descriptor = sys.argv[1].partition("=")
    conduct(Path(_awaited(int(descriptor)) if option == "--wait" else sys.argv[1]))
    os._exit(0)  # PyTorch takes a while to unload, and everything is written
