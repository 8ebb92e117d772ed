"""One pipeline stage's forward and backward passes, as tasks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from stepwire.workloads.algorithms.settings import point_to_point
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import DataParallel, Unit
from stepwire.workloads.kinds.llm.exchanges import Exchanges
from stepwire.workloads.kinds.llm.items import Exchange, Item, Kernels, UnevenExperts, merged
from stepwire.workloads.kinds.llm.layer_pass import pass_over
from stepwire.workloads.kinds.llm.overlap import Hiding, hidings
from stepwire.workloads.kinds.llm.schedules.passes import Direction, Overlapped, Pass, Turn
from stepwire.workloads.kinds.llm.streams import Progress, Streams, TimedTasks
from stepwire.workloads.plan.tasks import Collective, Groups, changed

# Streams.
_BESIDE = 2
_FIRST_PIPE = 4


class Output(NamedTuple):
    """A pass's result, ready to be sent on."""

    send: Collective
    ready: Progress


class PipelineStage:
    def __init__(self, config: TrainingConfig, strategy: type[DataParallel], number: int, timed: TimedTasks) -> None:
        self._config = config
        self._number = number
        self._placement = config.placement
        self._prefix = f"stage {number} " if config.stages > 1 else ""
        self.streams = Streams(timed, config.placement.everyone(number))
        self._data_parallel = strategy(config, number, self.streams, self._prefix)
        chunks = range(config.schedule.model_chunks)
        self._parts = [tuple(config.chunk_parts(number, chunk)) for chunk in chunks]
        self._units = [self._data_parallel.units(parts) for parts in self._parts]
        # With nothing but gradients to send, only the last micro-batch needs tasks of its own.
        degrees = config.placement.degrees
        self._accumulates = degrees.replicas == config.placement.ranks and config.zero < 2
        self._between_stages = _FIRST_PIPE + 2 * config.stages  # a stream for collectives of two stages
        self._side_streams = _BESIDE, self._between_stages + 1
        self._items = cache(self._list_items)
        self._hidings = cache(self._find_hidings)
        self._lanes = cache(Exchanges(config, number).lanes)
        self._by_load = cache(self._group_by_load)
        self._send = cache(self._made_send)

    def run(self, turn: Turn) -> None:
        """Write one pass or a pair, whose inputs have arrived."""
        if not isinstance(turn, Overlapped):
            self._run(turn, None)
            return
        for this, hiding in zip(turn, self._hidings(turn.forward.model_chunk, turn.backward.model_chunk), strict=True):
            self._run(this, hiding)

    def _run(self, this: Pass, hiding: Hiding | None) -> None:
        config = self._config
        data_parallel = self._data_parallel
        last = this.micro_batch == config.last_micro_batch
        self._name_pass(this, last)
        is_sliced = config.scatter_gather and not config.batch.sequence_parallel
        source = config.neighbour(self._number, this, by=-1) if is_sliced else None
        if source and source[0] != self._number:
            self._write([Exchange("tp", "all_gather", config.activation_bytes, "all-gather of its input")])
        if not data_parallel.communicates_in(this):
            self._write(self._items(self._parts[this.model_chunk], this.direction, hiding))
            return
        units = self._units[this.model_chunk]
        for unit in data_parallel.when_available(units if this.direction is Direction.FORWARD else units[::-1], this):
            self._write(self._items(unit, this.direction, hiding))
            if this.direction.gives_gradients:
                data_parallel.after_backward(unit, last)

    def output(self, this: Pass, to_stage: int, awaits_receipt: bool = False) -> Output:
        """Of a pass that has just been written.

        Each boundary has a stream for each direction, so that no send waits behind one that goes another way.
        """
        goes_back = (this.direction is not Direction.FORWARD) != self._config.schedule.is_reversed(this.model_chunk)
        stream = _FIRST_PIPE + 2 * self._number + (1 if goes_back else 0)
        like = self._send(to_stage, awaits_receipt)
        send = changed(like, name=f"{self._name_of(this)}: send", phase=self.streams.phase, stream=stream)
        return Output(send, self.streams.progress())

    def reduce_gradients(self) -> None:
        self._data_parallel.end_of_step()
        self.streams.flush()

    def reduce_tied_embedding(self, last: "PipelineStage") -> None:
        """The first stage and the last each hold a copy of it."""
        config = self._config
        size_bytes = config.shape.vocab_size * config.shape.hidden_size * config.gradient_bytes // config.batch.tp
        self._reduce_with(last, "all-reduce of the tied embedding", size_bytes)

    def reduce_with_mirror(self, mirror: "PipelineStage") -> None:
        """In a two-way pipeline, two stages hold the same layers. Each rank has reduced its own share of them."""
        size_bytes = round(self._data_parallel.owned_parameters * self._config.gradient_bytes)
        self._reduce_with(mirror, f"{self._prefix}all-reduce with its mirror", size_bytes)

    def _reduce_with(self, other: "PipelineStage", name: str, size_bytes: int) -> None:
        """Two stages add up their gradients before the optimizer."""
        for stage in (self, other):
            stage._data_parallel.await_reductions()
        like = Collective(
            name="",
            parallelism="pp",
            groups=self._placement.onward(self._number, other._number - self._number),
            op="all_reduce",
            size_bytes=size_bytes,
            algorithm=self._config.algorithm,
            tuning=self._config.tuning,
        )
        task = self.streams.collective(self._between_stages, name, like, other.streams.progress())
        for stage in (self, other):
            stage.streams.wait(task)

    def update_parameters(self) -> None:
        self._data_parallel.step_optimizer()
        if self._config.sync_every > 1:
            self._data_parallel.sync_between_sites()

    def _unmerged(self, unit: Unit, direction: Direction) -> list[Item]:
        parts = unit if direction is Direction.FORWARD else unit[::-1]
        return [item for part in parts for item in pass_over(self._config, part, direction)]

    def _list_items(self, unit: Unit, direction: Direction, hiding: Hiding | None) -> Sequence[Item]:
        items = self._unmerged(unit, direction)
        if hiding:
            items = list(hiding.applied(items))
        return merged(items) if self._config.merged else items

    def _find_hidings(self, forward_chunk: int, backward_chunk: int) -> tuple[Hiding | None, Hiding | None]:
        config = self._config
        if not config.overlaps_experts:
            return None, None
        forward = self._unmerged(self._parts[forward_chunk], Direction.FORWARD)
        backward = self._unmerged(self._parts[backward_chunk], Direction.BACKWARD)
        weights = self._unmerged(self._parts[backward_chunk], Direction.WEIGHTS)
        least_load = config.expert_loads.least if config.expert_loads else 1.0
        return hidings(forward, backward, weights, least_load) or (None, None)

    def _name_of(self, this: Pass) -> str:
        name = f"{self._prefix}{this.direction}"
        if self._config.micro_batches > 1 and not self._accumulates:
            name += f" {this.micro_batch}"
        if self._config.schedule.model_chunks > 1:
            name += f" chunk {this.model_chunk}"
        return name

    def _name_pass(self, this: Pass, last: bool) -> None:
        streams = self.streams
        if self._accumulates and not last:
            streams.name = "earlier micro-batches"
            streams.phase = "accumulate"
            return
        streams.flush()
        streams.name = self._name_of(this)
        streams.phase = "forward" if this.direction is Direction.FORWARD else "backward"

    def _write(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Kernels):
                self.streams.compute(item.compute_s)
            elif isinstance(item, UnevenExperts):
                loads = self._by_load(item.variant).items()
                self.streams.uneven({ranks: max(item.even_s * load - item.hidden_s, 0.0) for ranks, load in loads})
            else:
                self._exchange(item)

    def _exchange(self, exchange: Exchange) -> None:
        streams = self.streams
        lanes = self._lanes(exchange)
        name = f"{streams.name}: {exchange.name}"
        if not exchange.compute_s and sum(map(len, lanes)) == 1:
            streams.collective(0, name + lanes[0][0].name, lanes[0][0])
            return
        started = [
            streams.collective(stream, name + like.name, like)
            for stream, lane in zip(self._side_streams, lanes, strict=False)
            for like in lane
        ]
        streams.compute(exchange.compute_s * (self._config.beside_experts if exchange.tokens else 1))
        streams.wait(*started)

    def _group_by_load(self, variant: int) -> dict[Groups, float]:
        """The busiest ranks come first."""
        assert self._config.expert_loads
        places = defaultdict(set)
        for place, load in enumerate(self._config.expert_loads.received(variant)):
            places[load].add(place)
        loads = sorted(places, reverse=True)
        return {self._placement.with_experts(self._number, frozenset(places[load])): load for load in loads}

    def _made_send(self, stage: int, awaits_receipt: bool) -> Collective:
        config = self._config
        return Collective(
            name="",
            parallelism="pp",
            groups=self._placement.onward(self._number, stage - self._number),
            op="send",
            size_bytes=config.activation_bytes // (config.batch.tp if config.scatter_gather else 1),
            algorithm=point_to_point(config.algorithm),
            awaits_ready=config.sends != "eager",
            awaits_receipt=awaits_receipt,
        )
