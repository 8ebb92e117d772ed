"""How pipeline stages hand activations and gradients to each other: eagerly, in step, or with sends that block."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.schedules.passes import Pass, Turn, as_whole, passes_in
from stepwire.workloads.kinds.llm.stage import Output, PipelineStage
from stepwire.workloads.kinds.llm.streams import Progress


class Handover(NamedTuple):
    """The output of one stage's pass, on its way to the next stage."""

    sender: int
    sent_after: Pass
    receiver: int


Batch = tuple[Handover, ...]  # that a stage posts together, and then waits for


def _nearest(places: Sequence[Progress], clock_s: float) -> Progress:
    later = bisect(places, clock_s, key=lambda place: place.clock_s)
    return min(places[max(later - 1, 0) : later + 1], key=lambda place: abs(place.clock_s - clock_s))


class Handovers:
    """Writes every stage's passes in turn, each as far as the other stages' sends allow."""

    def __init__(self, config: TrainingConfig, stages: Sequence[PipelineStage]) -> None:
        self._config = config
        self._stages = stages
        self._tasks: dict[Handover, int] = {}
        self._outputs: dict[Handover, Output] = {}
        self._posted: dict[int, Batch] = {}  # by stage
        self._awaited = 0  # batches, so far

    def write(self) -> None:
        program = {"eager": self._eager, "in step": self._in_step, "blocking": self._blocking}[self._config.sends]
        programs = [program(number) for number in range(len(self._stages))]
        while programs:
            before = len(programs), self._awaited
            programs = [each for each in programs if next(each, False)]
            if (len(programs), self._awaited) == before:
                fix = "set blocking_sends: false" if program == self._blocking else "correct its order"
                raise SettingError("schedule", f"its stages wait for each other for ever; {fix}")

    def _neighbours(self, number: int, turn: Turn | None, by: int) -> Iterator[tuple[Pass, int, Pass]]:
        """Each pass, with its neighbour's stage and pass. Nothing is sent between two chunks of one stage."""
        for this in passes_in([turn] if turn else []):
            found = self._config.neighbour(number, this, by)
            if found and found[0] != number:
                yield this, *found

    def _output(self, number: int, turn: Turn | None) -> Batch:
        return tuple(Handover(number, as_whole(this), other) for this, other, _ in self._neighbours(number, turn, 1))

    def _input(self, number: int, turn: Turn | None) -> Batch:
        return tuple(Handover(other, source, number) for _, other, source in self._neighbours(number, turn, -1))

    def _await(self, number: int, batch: Batch) -> Iterator[bool]:
        while not all(handover in self._tasks for handover in batch):
            yield True
        self._awaited += 1
        self._stages[number].streams.wait(*(self._tasks[handover] for handover in batch))

    def _eager(self, number: int) -> Iterator[bool]:
        """Every receive is posted beforehand, and a sender goes straight on."""
        stage = self._stages[number]
        for this in self._config.turns(number):
            yield from self._await(number, self._input(number, this))
            stage.run(this)
            for handover in self._output(number, this):
                output = stage.output(handover.sent_after, handover.receiver)
                self._tasks[handover] = stage.streams.after(output.send, output.ready)

    def _in_step(self, number: int) -> Iterator[bool]:
        """As in PyTorch's runtime, a stage posts a receive where its data would be sent if nothing were ever late.

        That is between two of its own passes. The sender goes straight on, but its data waits for that receive.
        """
        stage = self._stages[number]
        between_passes = [stage.streams.progress()]
        for this in self._config.turns(number):
            inputs = self._input(number, this)
            while not all(handover in self._outputs for handover in inputs):
                yield True
            for handover in inputs:
                output = self._outputs.pop(handover)
                posted = _nearest(between_passes, output.ready.clock_s)
                self._tasks[handover] = stage.streams.after(output.send, output.ready, posted)
            yield from self._await(number, inputs)
            stage.run(this)
            between_passes.append(stage.streams.progress())
            for handover in self._output(number, this):
                self._outputs[handover] = stage.output(handover.sent_after, handover.receiver)

    def _blocking(self, number: int) -> Iterator[bool]:
        """As in Megatron's and PyTorch's 1F1B, a send and a receive with the same neighbour are posted together."""
        for before, this in pairwise([None, *self._config.turns(number), None]):
            send = self._output(number, before)
            receive = self._input(number, this)
            same_neighbour = send and receive and send[0].receiver == receive[0].sender
            for batch in [send + receive] if same_neighbour else [send, receive]:
                self._post(number, batch)
                yield from self._await(number, batch)
                del self._posted[number]
            if this:
                self._stages[number].run(this)

    def _post(self, number: int, batch: Batch) -> None:
        """Write each of the sends whose other end has been posted too."""
        self._posted[number] = batch
        for handover in batch:
            if all(handover in self._posted.get(end, ()) for end in (handover.sender, handover.receiver)):
                receiver = self._stages[handover.receiver].streams.progress()
                # A sender that also receives is held up by that message, and needs no receipt.
                only_sends = len(self._posted[handover.sender]) == 1
                sender = self._stages[handover.sender]
                output = sender.output(handover.sent_after, handover.receiver, only_sends)
                self._tasks[handover] = sender.streams.after(output.send, output.ready, receiver)
