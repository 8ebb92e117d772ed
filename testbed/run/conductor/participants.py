"""The participants in a run: static routes or circuits, RoCE, faults, and packet captures."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from stepwire.emulator.network.fault_injector import FaultInjector
from stepwire.emulator.network.network import Network
from stepwire.emulator.network.roce_network import RoceNetwork
from stepwire.monitoring.run_folder.files import CAPTURES
from stepwire.testbed.run.conductor.aborts import AbortDetector
from stepwire.testbed.run.conductor.circuit_control import CircuitControl
from stepwire.testbed.run.conductor.participant import Participant
from stepwire.testbed.run.conductor.recorder import Recorder
from stepwire.testbed.run.conductor.run_spec import RunSpec
from stepwire.testbed.run.conductor.socket_limits import SocketLimits
from stepwire.workloads.plan.slowdowns import Slowdowns
from stepwire.workloads.runtime.protocol import CircuitNews

if TYPE_CHECKING:
    from stepwire.emulator.network.probes import Probe
    from stepwire.workloads.runtime.supervisor import RankSupervisor

_WHOLE_FRAME_BYTES = 1514


class StaticRoutes(Participant):
    def __init__(self, net: Network, spec: RunSpec) -> None:
        self._net = net
        self._pairs = spec.pairs

    def probe(self) -> Iterable["Probe"]:
        from stepwire.emulator.network.probes import probe

        return probe(self._net, self._pairs)


class Circuits(Participant):
    def __init__(self, control: CircuitControl, spec: RunSpec, recorder: Recorder) -> None:
        self._control = control
        self._playback = spec.playback
        self._recorder = recorder
        self._in_use = False

    def attach(self, supervisor: "RankSupervisor") -> None:
        self._control.attach(supervisor.pids, supervisor.tell)

    def set_up(self) -> AbstractContextManager[None]:
        return self._control.set_up_path()

    def probe(self) -> Iterable["Probe"]:
        return self._control.probe()

    def iteration(self, number: int, start_s: float) -> AbstractContextManager[None]:
        """A program's first iterations differ from those that circuits were booked for, and take the set-up path."""
        self._in_use = self._playback is None or self._playback.step(number).on_circuits
        return self._control.iteration(number, start_s) if self._in_use else self.set_up()

    def hear(self, rank: int, news: CircuitNews) -> None:
        self._control.hear(rank, news)

    def check(self) -> None:
        self._control.check()

    def record(self, end_s: float) -> None:
        if self._in_use:
            for reconfiguration, start_s, done_s in self._control.ended(end_s):
                self._recorder.note_switching(reconfiguration, start_s, done_s)


class Faults(Participant):
    def __init__(self, net: Network, spec: RunSpec, recorder: Recorder, stack: ExitStack) -> None:
        self._injector = FaultInjector(net, spec.effects, spec.pairs, stack)
        self._recorder = recorder
        self._effects = spec.effects
        self._aborts = AbortDetector(net, spec.time_factor)

    def prepare(self, number: int) -> None:
        self._injector.ready(number)
        self._aborts.begin(self._effects)

    def iteration(self, number: int, start_s: float) -> AbstractContextManager[None]:
        return self._injector.iteration(start_s, self._recorder.note_change)

    def slowdowns(self) -> dict[int, Slowdowns]:
        return dict(self._injector.slowdowns())

    def check(self) -> None:
        self._injector.check()
        self._aborts.check(self._injector.conditions)

    def record(self, end_s: float) -> None:
        self._aborts.begin(())
        for flow in self._injector.ended(end_s):
            self._recorder.note_background(flow)


class Roce(Participant):
    """Runs the data plane's clock during each iteration, and records what it counted."""

    def __init__(self, net: RoceNetwork, recorder: Recorder) -> None:
        self._net = net
        self._recorder = recorder
        self._lost_bytes = 0

    def start(self) -> None:
        self._net.ask("stop")
        self._net.ask("finish", 0.0)

    def prepare(self, number: int) -> None:
        self._net.ask("prepare", number)

    @contextmanager
    def iteration(self, number: int, start_s: float) -> Iterator[None]:
        self._net.ask("start", start_s)
        yield
        self._lost_bytes = self._net.ask("stop")

    def delivered_everything(self) -> bool:
        return not self._lost_bytes

    def record(self, end_s: float) -> None:
        self._recorder.note_roce(self._net.ask("finish", end_s))


class LinkCapture(Participant):
    """Writes a pcap of all the links between two nodes."""

    def __init__(self, net: Network, ends: tuple[int, int], folder: Path, recorder: Recorder, stack: ExitStack) -> None:
        self._net = net
        self._ends = ends
        self._folder = folder
        self._recorder = recorder
        self._stack = stack

    def start(self) -> None:
        from stepwire.emulator.network.capture import HEADERS_BYTES, PacketCapture
        from stepwire.emulator.network.mininet_nodes import prompt_names

        net = self._net
        ends = self._ends
        file = f"{CAPTURES}/{'-'.join(prompt_names(net.fabric)[node] for node in ends)}.pcap"
        (self._folder / CAPTURES).mkdir(exist_ok=True)
        links = [index for index, link in enumerate(net.fabric.links) if {link.a, link.b} == set(ends)]
        snap_bytes = HEADERS_BYTES if net.host_stack.frames_align_with_messages else _WHOLE_FRAME_BYTES
        capture = PacketCapture(net, links, self._folder / file, snap_bytes, self._stack)
        self._stack.callback(lambda: self._recorder.note_capture(file, ends, capture.close()))


def participants_for(
    spec: RunSpec, net: Network, folder: Path, recorder: Recorder, stack: ExitStack
) -> list[Participant]:
    participants: list[Participant] = [LinkCapture(net, ends, folder, recorder, stack) for ends in spec.captures]
    if isinstance(net, RoceNetwork):
        participants.append(Roce(net, recorder))
    if spec.effects:
        participants.append(Faults(net, spec, recorder, stack))
    if spec.wiring:
        participants.append(Circuits(CircuitControl(net, spec.wiring, stack, spec.effects), spec, recorder))
    else:
        participants.append(StaticRoutes(net, spec))
    if spec.paced:  # after the circuits, whose set-up path it needs
        participants.append(SocketLimits(net, spec.paced, stack))
    return participants
