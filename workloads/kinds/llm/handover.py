"""How pipeline stages hand activations and gradients to each other: eagerly, or with sends that block."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.schedules import Pass
from stepwire.workloads.kinds.llm.stage import PipelineStage


class Handover(NamedTuple):
    """The output of one stage's pass, on its way to the next stage."""

    sender: int
    sent_after: Pass
    receiver: int


Batch = tuple[Handover, ...]  # that a stage posts together, and then waits for


class Handovers:
    """Writes every stage's passes in turn, each as far as the other stages' sends allow."""

    def __init__(self, config: TrainingConfig, stages: Sequence[PipelineStage]) -> None:
        self._config = config
        self._stages = stages
        self._tasks: dict[Handover, int] = {}
        self._posted: dict[int, Batch] = {}  # by stage
        self._awaited = 0  # batches, so far

    def write(self) -> None:
        program = self._blocking if self._config.blocking_sends else self._eager
        programs = [program(number) for number in range(len(self._stages))]
        while programs:
            before = len(programs), self._awaited
            programs = [each for each in programs if next(each, False)]
            assert (len(programs), self._awaited) != before, "the pipeline schedule deadlocks"

    def _output(self, number: int, this: Pass | None) -> Batch:
        following = this and self._config.neighbour(number, this, by=1)
        return (Handover(number, this, following[0]),) if this and following else ()

    def _input(self, number: int, this: Pass | None) -> Batch:
        source = this and self._config.neighbour(number, this, by=-1)
        return (Handover(*source, number),) if source else ()

    def _await(self, number: int, batch: Batch) -> Iterator[bool]:
        while not all(handover in self._tasks for handover in batch):
            yield True
        self._awaited += 1
        self._stages[number].streams.wait(*(self._tasks[handover] for handover in batch))

    def _eager(self, number: int) -> Iterator[bool]:
        """Every receive is posted beforehand, and a sender goes straight on."""
        stage = self._stages[number]
        for this in self._config.passes(number):
            yield from self._await(number, self._input(number, this))
            stage.run(this)
            for handover in self._output(number, this):
                self._tasks[handover] = stage.send(this, handover.receiver)

    def _blocking(self, number: int) -> Iterator[bool]:
        """As in Megatron's and PyTorch's 1F1B, a send and a receive with the same neighbour are posted together."""
        for before, this in pairwise([None, *self._config.passes(number), None]):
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
                self._tasks[handover] = sender.send(handover.sent_after, handover.receiver, receiver, only_sends)
