"""Numbers a stage's passes while its schedule is written."""

from collections import Counter, deque

from stepwire.workloads.kinds.llm.schedules.passes import Direction, Pass


class NextPass:
    """Each chunk takes its micro-batches in order."""

    def __init__(self) -> None:
        self.forwards: Counter[int] = Counter()  # so far, by chunk
        self._backwards: Counter[int] = Counter()
        self.put_off: deque[Pass] = deque()  # the weights' gradients that are still to do, oldest first

    def forward(self, chunk: int) -> Pass:
        self.forwards[chunk] += 1
        return Pass(Direction.FORWARD, self.forwards[chunk] - 1, chunk)

    def backward(self, chunk: int, split: bool = False) -> Pass:
        self._backwards[chunk] += 1
        batch = self._backwards[chunk] - 1
        if split:
            self.put_off.append(Pass(Direction.WEIGHTS, batch, chunk))
        return Pass(Direction.INPUTS if split else Direction.BACKWARD, batch, chunk)

    def weights(self, chunk: int | None = None) -> Pass:
        """The oldest of this chunk's, or of all."""
        oldest = next(each for each in self.put_off if chunk in (None, each.model_chunk))
        self.put_off.remove(oldest)
        return oldest
