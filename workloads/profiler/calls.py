"""Works out which calls each of NCCL's kernels made, from its own arguments or from the operators around its launch."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any

from stepwire.workloads.plan.tasks import Op
from stepwire.workloads.profiler.events import CpuEvent, GpuWork, RankProfile
from stepwire.workloads.profiler.files import ProfileError
from stepwire.workloads.trace.timeline import RankCall

HOW_TO_RECORD = """record again with PyTorch 2.4 or later, like this:
    from torch.profiler import ProfilerActivity, profile, schedule, tensorboard_trace_handler
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], record_shapes=True,
                 schedule=schedule(wait=5, warmup=1, active=3, repeat=1),
                 on_trace_ready=tensorboard_trace_handler("profiles", use_gzip=True)) as profiler:
        for batch in batches:
            train_step(batch)
            profiler.step()"""
# By the letters in a call's name. The first that fits counts.
_OPS: dict[str, Op] = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send": "send",
    "recv": "send",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
_TYPE_BYTES = {
    **dict.fromkeys(("byte", "char", "bool", "signed char", "unsigned char"), 1),
    **dict.fromkeys(("half", "bfloat16", "short", "short int"), 2),
    **dict.fromkeys(("float", "int", "unsigned int"), 4),
    **dict.fromkeys(("double", "long", "long int", "long long", "complexfloat"), 8),
}
_NAME = "Collective name"


def _op(name: object) -> Op | None:
    letters = re.sub("[^a-z]", "", str(name).lower())
    return next((op for word, op in _OPS.items() if word in letters), None)


def _type_bytes(name: object) -> int:
    plain = str(name).lower().removeprefix("c10::")
    return 1 if plain.startswith("float8") else _TYPE_BYTES[plain]


def _elements(dims: Any) -> int:
    """Of one tensor, or of a list of them."""
    return sum(map(_elements, dims)) if dims and isinstance(dims[0], list) else int(prod(dims))


class CallReader:
    def __init__(self, profile: RankProfile) -> None:
        self._profile = profile
        self._starts = [event.start for event in profile.of_calls]
        self._previous_launch = -float("inf")
        self._by_stream: dict[int, tuple[tuple[int, ...], str]] = {}
        self.assumed: Counter[str] = Counter()

    def _around(self, launch: CpuEvent) -> Iterator[CpuEvent]:
        """The operators that the launch lies in, innermost first. They nest only a few deep."""
        at = bisect_right(self._starts, launch.start)
        near = reversed(self._profile.of_calls[max(at - 32, 0) : at])
        return (event for event in near if event.thread == launch.thread and event.end >= launch.start)

    def _since(self, start: float, launch: CpuEvent) -> list[Mapping[str, Any]]:
        """The calls that a batch put off, until it launched one kernel for them all."""
        events = self._profile.of_calls[bisect_left(self._starts, start) : bisect_right(self._starts, launch.start)]
        return [event.args for event in events if event.thread == launch.thread and _op(event.args.get(_NAME, ""))]

    def read(self, kernels: Sequence[tuple[GpuWork, CpuEvent]], since: float) -> list[list[RankCall]]:
        """For kernels with their launches, in order. A call within one rank is left out."""
        for kernel, launch in kernels:
            self._note_group_size(kernel, launch)
        found = []
        for kernel, launch in kernels:
            try:
                calls = self._calls(kernel, launch, since)
            except (IndexError, KeyError, TypeError, ValueError):
                problem = f"{self._profile.path}: the sizes or peers of NCCL's calls are not in it"
                raise ProfileError(f"{problem}; {HOW_TO_RECORD}") from None
            recorded_s = (kernel.end - kernel.start) / 1e6
            found.append([call._replace(recorded_s=recorded_s) for call in calls if len(set(call.members)) > 1])
            since = launch.start
        return found

    def _calls(self, kernel: GpuWork, launch: CpuEvent, since: float) -> list[RankCall]:
        assert kernel.args is not None
        if _op(kernel.args.get(_NAME, "")):
            return [self._described(kernel.args)]
        own = [event.args for event in self._around(launch) if _op(event.args.get(_NAME, ""))]
        if described := own[:1] or self._since(since, launch):
            return list(map(self._described, described))
        return [self._annotated(kernel, launch)]

    def _members(self, args: Mapping[str, Any]) -> tuple[int, ...]:
        profile = self._profile
        size = int(args.get("Group size", profile.ranks))
        listed = profile.groups.get(str(args.get("Process Group Name")), {}).get("ranks")
        if not listed or len(listed) != size:
            listed = re.findall(r"\d+", str(args.get("Process Group Ranks", "")))
        if size == profile.ranks:
            return tuple(range(size))
        if len(listed) == size:
            return tuple(map(int, listed))
        self.assumed["shortened"] += 1
        first, second = map(int, listed[:2])
        members = tuple(range(first, first + size * (second - first), second - first))
        if int(listed[-1]) not in members or members[-1] >= profile.ranks:
            raise ValueError
        return members

    def _described(self, args: Mapping[str, Any]) -> RankCall:
        op = _op(args[_NAME])
        assert op
        members = self._members(args)
        if self._profile.rank not in members or max(members) >= self._profile.ranks:
            raise ValueError
        elements = max(int(args["In msg nelems"]), int(args["Out msg nelems"]))
        size_bytes = 1 if op == "barrier" else max(elements * _type_bytes(args["dtype"]), 1)
        channel = str(args.get("Process Group Name", members))
        if op == "send":
            is_sent = "send" in str(args[_NAME])
            ends = self._profile.rank, int(args["Dst Rank" if is_sent else "Src Rank"])
            members = ends if is_sent else ends[::-1]
        return RankCall(op, members, channel, size_bytes, str(args.get("Process Group Description", "")))

    def _note_group_size(self, kernel: GpuWork, launch: CpuEvent) -> None:
        """Older files name no group. Each has its own stream, and a gather's two shapes give its size."""
        for event in self._around(launch):
            dims = event.args.get("Input Dims")
            if event.name in ("c10d::_allgather_base_", "c10d::_reduce_scatter_base_") and dims:
                least, most = sorted(map(_elements, dims[:2]))
                size = most // max(least, 1)
                if 0 < size < self._profile.ranks and self._profile.ranks % size == 0:
                    first = self._profile.rank // size * size
                    self._by_stream.setdefault(kernel.stream, (tuple(range(first, first + size)), f"of {size}"))

    def _annotated(self, kernel: GpuWork, launch: CpuEvent) -> RankCall:
        annotation = [event for event in self._around(launch) if event.name.startswith("nccl:")][0]  # noqa: RUF015
        op = _op(annotation.name)
        if op in (None, "send"):
            raise ValueError
        assert op
        everyone = tuple(range(self._profile.ranks)), f"number {len(self._by_stream)}"
        members, channel = self._by_stream.setdefault(kernel.stream, everyone)
        self.assumed["unnamed" if len(members) == self._profile.ranks else "neighbours"] += 1
        shapes = zip(annotation.args["Input Dims"], annotation.args["Input type"], strict=True)
        size_bytes = sum(_elements(dims) * _type_bytes(kind) for dims, kind in shapes if kind)
        if not size_bytes and not annotation.args["Input Dims"]:
            raise ValueError
        return RankCall(op, members, channel, max(size_bytes * (len(members) if op == "all_gather" else 1), 1))
