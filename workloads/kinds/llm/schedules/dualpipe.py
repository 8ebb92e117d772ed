"""DeepSeek's DualPipe, and DualPipeV, which is its first half. In the steady state, passes run in pairs."""

from stepwire.errors import SettingError
from stepwire.workloads.kinds.llm.schedules.counter import NextPass
from stepwire.workloads.kinds.llm.schedules.passes import (
    Overlapped,
    Turn,
)


def _one_half(depth: int, stages: int, micro_batches: int, near: int, far: int) -> list[Turn]:
    """For a stage `depth` from the end of a half of `stages`. Micro-batches reach its chunk `near` before `far`."""
    following = NextPass()
    to_middle = stages - depth - 1

    def pair(forward_chunk: int, backward_chunk: int) -> Overlapped:
        return Overlapped(following.forward(forward_chunk), following.backward(backward_chunk))

    order: list[Turn] = [following.forward(near) for _ in range(2 * to_middle)]
    for _ in range(depth + 1):
        order += [following.forward(near), following.forward(far)]
    for _ in range(to_middle):
        order += [following.backward(far, split=True), following.weights(), following.forward(far)]
    for number in range(micro_batches - 2 * stages + depth + 1):
        first = pair(near, far)
        order += first if number == 0 and to_middle == 0 else [first]  # the middle stage's neighbours are waiting
        order.append(pair(far, near))
    for _ in range(to_middle):
        order += [following.backward(far), pair(far, near)]
    for number, chunk in enumerate([far, near] * (depth + 1)):
        order.append(following.backward(chunk, split=number > depth))
    for _ in range(to_middle):
        order += [following.weights(), following.backward(near, split=True)]
    return [*order, *following.put_off]


def dualpipe(stage: int, stages: int, micro_batches: int) -> list[Turn]:
    if stages % 2:
        raise SettingError("schedule", f"dualpipe needs an even parallel.pp, and it is {stages}; use dualpipev")
    if micro_batches % 2 or micro_batches < 2 * stages:
        problem = f"dualpipe needs an even number of micro-batches from {2 * stages} on, and there are {micro_batches}"
        raise SettingError("schedule", f"{problem}; use a larger batch, or zbv")
    near = 0 if stage < stages // 2 else 1
    return _one_half(min(stage, stages - 1 - stage), stages // 2, micro_batches // 2, near, 1 - near)


def dualpipe_v(stage: int, stages: int, micro_batches: int) -> list[Turn]:
    if micro_batches < 2 * stages:
        problem = f"dualpipev needs at least {2 * stages} micro-batches, and there are {micro_batches}"
        raise SettingError("schedule", f"{problem}; use a larger batch, or zbv")
    return _one_half(stage, stages, micro_batches, near=0, far=1)
