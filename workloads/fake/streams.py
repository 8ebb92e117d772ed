"""Stands in for a GPU's streams and events, and writes down what is queued on each."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, ClassVar, Self

import torch

from stepwire.workloads.trace.timeline import Item, RankCall
from stepwire.workloads.transformer.kernel_work import KernelWork


class Queues:
    """Items are numbered through the whole run. Kernels gather into one item until something must follow them."""

    def __init__(self) -> None:
        self.items: list[Item] = []
        self._numbers = count()
        self._streams: list[Stream] = []
        self._host: set[int] = set()  # what the host has last waited for
        self.current = self.default = Stream.of(self)

    def register(self, stream: "Stream") -> int:
        self._streams.append(stream)
        stream.tail = set(self._host)
        return next(self._numbers)

    def _add(self, item: Item) -> int:
        self.items.append(item)
        return len(self.items) - 1

    def tail(self, stream: "Stream") -> frozenset[int]:
        """What must end before all that is queued on a stream has."""
        if stream.gathered:
            stream.tail = {self._add(Item(after=tuple(stream.tail), stream=stream.number, kernels=stream.gathered))}
            stream.gathered = None
        return frozenset(stream.tail)

    def compute(self, work: KernelWork) -> None:
        stream = self.current
        stream.gathered = stream.gathered + work if stream.gathered else work

    def call(self, call: RankCall) -> int:
        """As in NCCL, it follows the current stream, which goes on without it."""
        return self._add(Item(after=tuple(self.tail(self.current)), call=call))

    def wait(self, stream: "Stream", items: frozenset[int]) -> None:
        if new := items - stream.awaited:
            self.tail(stream)
            stream.tail |= new
            stream.tail -= {earlier for item in new for earlier in self.items[item].after}
            stream.awaited |= new

    def host_waits(self, items: frozenset[int]) -> None:
        """Nothing more is launched, on any stream, until these have ended."""
        self._host = set(items)
        for stream in self._streams:
            self.wait(stream, items)

    def synchronize(self, *_: object, **__: object) -> None:
        self.host_waits(frozenset().union(*map(self.tail, self._streams)))

    def end_step(self) -> int:
        """Returns the number of the next step's first item."""
        for stream in self._streams:
            self.tail(stream)
        return len(self.items)

    @contextmanager
    def using(self, stream: "Stream | None") -> Iterator[None]:
        before = self.current
        self.current = stream or before
        try:
            yield
        finally:
            self.current = before

    def install(self) -> None:
        """FSDP takes its streams from the module of its tensors' device, which here is the processor's."""
        Stream.queues = self
        names = {
            "Stream": Stream,
            "Event": Event,
            "stream": self.using,
            "StreamContext": self.using,
            "current_stream": lambda *_, **__: self.current,
            "default_stream": lambda *_, **__: self.default,
            "set_stream": lambda stream: setattr(self, "current", stream),
            "synchronize": self.synchronize,
        }
        for module in (torch.cpu, torch.cuda):
            vars(module).update(names)
        vars(torch.accelerator).update({name: names[name] for name in ("current_stream", "set_stream", "synchronize")})
        anything: Any = torch.Tensor
        anything.record_stream = lambda *_: None


class Stream:
    queues: ClassVar[Queues]
    device = torch.device("cpu")

    def __init__(self, *_: object, **__: object) -> None:
        self._join(self.queues)

    @classmethod
    def of(cls, queues: Queues) -> "Stream":
        stream = cls.__new__(cls)
        stream._join(queues)
        return stream

    def _join(self, queues: Queues) -> None:
        self.gathered: KernelWork | None = None
        self.tail: set[int] = set()
        self.awaited: set[int] = set()
        self.number = queues.register(self)

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, other: "Stream") -> None:
        if other is not self:
            self.queues.wait(self, self.queues.tail(other))

    def synchronize(self) -> None:
        self.queues.host_waits(self.queues.tail(self))

    def query(self) -> bool:
        return True

    def __enter__(self) -> Self:
        self._before = self.queues.current
        self.queues.current = self
        return self

    def __exit__(self, *_: object) -> None:
        self.queues.current = self._before


class Event:
    def __init__(self, *_: object, **__: object) -> None:
        self._items = frozenset[int]()

    def record(self, stream: Stream | None = None) -> None:
        self._items = Stream.queues.tail(stream or Stream.queues.current)

    def wait(self, stream: Stream | None = None) -> None:
        Stream.queues.wait(stream or Stream.queues.current, self._items)

    def synchronize(self) -> None:
        Stream.queues.host_waits(self._items)

    def query(self) -> bool:
        return True

    def elapsed_time(self, _: "Event") -> float:
        return 1.0
