"""One pipeline stage's forward and backward passes, as tasks."""

from collections.abc import Sequence
from functools import cache
from random import Random

from stepwire.workloads.algorithms.settings import point_to_point
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import DataParallel, Unit
from stepwire.workloads.kinds.llm.layer_pass import Exchange, Item, Kernels, RoutedExperts, merged, pass_over
from stepwire.workloads.kinds.llm.placement import KINDS
from stepwire.workloads.kinds.llm.schedules import Direction, Pass
from stepwire.workloads.kinds.llm.streams import Progress, Streams, TimedTasks
from stepwire.workloads.plan.tasks import Collective, Skew

# Streams.
_BESIDE = 2
_FIRST_PIPE = 4


class PipelineStage:
    def __init__(self, config: TrainingConfig, strategy: type[DataParallel], number: int, timed: TimedTasks) -> None:
        self._config = config
        self._number = number
        self._placement = config.placement
        self._prefix = f"stage {number} " if config.stages > 1 else ""
        self.streams = Streams(timed, config.placement.groups(number, *(kind for kind in KINDS if kind != "pp")))
        self._data_parallel = strategy(config, number, self.streams, self._prefix)
        chunks = range(config.schedule.model_chunks)
        self._parts = [tuple(config.chunk_parts(number, chunk)) for chunk in chunks]
        self._units = [self._data_parallel.units(parts) for parts in self._parts]
        # With nothing but gradients to send, only the last micro-batch needs tasks of its own.
        self._accumulates = config.placement.degrees["dp"] == config.placement.ranks and config.zero < 2
        self._items = cache(self._list_items)
        self._collective = cache(self._made)
        self._send = cache(self._made_send)

    def run(self, this: Pass) -> None:
        """Write one pass, whose input has arrived."""
        config = self._config
        data_parallel = self._data_parallel
        backward = this.direction is Direction.BACKWARD
        last = this.micro_batch == config.micro_batches - 1
        self._name_pass(this, last)
        is_sliced = config.scatter_gather and not config.batch.sequence_parallel
        if is_sliced and config.neighbour(self._number, this, by=-1):
            self._write([Exchange("tp", "all_gather", config.activation_bytes, "all-gather of its input")])
        if not data_parallel.communicates_in(this):
            self._write(self._items(self._parts[this.model_chunk], backward))
            return
        units = self._units[this.model_chunk]
        for unit in data_parallel.when_available(units[::-1] if backward else units, this):
            self._write(self._items(unit, backward))
            if backward:
                data_parallel.after_backward(unit, last)

    def send(self, this: Pass, to_stage: int, receiver: Progress | None = None, awaits_receipt: bool = False) -> int:
        """Send a pass's output on. Given the receiver's progress, it leaves only once the receiver has come that far.

        Each boundary has a stream for each direction, so that no send waits behind one that goes another way.
        """
        stream = _FIRST_PIPE + 2 * self._number + (1 if this.direction is Direction.BACKWARD else 0)
        like = self._send(to_stage, receiver is not None, awaits_receipt)
        return self.streams.collective(stream, f"{self.streams.name}: send", like, receiver)

    def reduce_gradients(self) -> None:
        self._data_parallel.end_of_step()
        self.streams.flush()

    def reduce_tied_embedding(self, last: "PipelineStage") -> None:
        """The first stage and the last each hold a copy of it, and add up their gradients before the optimizer."""
        config = self._config
        for stage in (self, last):
            stage._data_parallel.await_reductions()
        like = Collective(
            name="",
            parallelism="pp",
            groups=self._placement.onward(0, config.stages - 1),
            op="all_reduce",
            size_bytes=config.shape.vocab_size * config.shape.hidden_size * config.gradient_bytes // config.batch.tp,
            algorithm=config.algorithm,
            tuning=config.tuning,
        )
        stream = _FIRST_PIPE + 2 * config.stages
        task = self.streams.collective(stream, "all-reduce of the tied embedding", like, last.streams.progress())
        for stage in (self, last):
            stage.streams.wait(task)

    def update_parameters(self) -> None:
        self._data_parallel.step_optimizer()
        if self._config.sync_every > 1:
            self._data_parallel.sync_between_sites()

    def _list_items(self, unit: Unit, backward: bool) -> Sequence[Item]:
        config = self._config
        items = [item for part in (unit[::-1] if backward else unit) for item in pass_over(config, part, backward)]
        return merged(items, even_experts=config.skew == 1) if config.merged else items

    def _name_pass(self, this: Pass, last: bool) -> None:
        streams = self.streams
        if self._accumulates and not last:
            streams.name = "earlier micro-batches"
            streams.phase = "accumulate"
            return
        streams.flush()
        streams.name = f"{self._prefix}{this.direction}"
        streams.phase = str(this.direction)
        if self._config.micro_batches > 1 and not self._accumulates:
            streams.name += f" {this.micro_batch}"
        if self._config.schedule.model_chunks > 1:
            streams.name += f" chunk {this.model_chunk}"

    def _write(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Kernels):
                self.streams.compute(item.duration_s)
            elif isinstance(item, RoutedExperts):
                self._experts(item)
            elif item.beside_s:
                task = self._start(item, _BESIDE)
                self.streams.compute(item.beside_s)
                self.streams.wait(task)
            else:
                self._start(item, 0)

    def _start(self, exchange: Exchange, stream: int, skew: Skew | None = None) -> int:
        return self.streams.collective(
            stream, f"{self.streams.name}: {exchange.name}", self._collective(exchange, skew)
        )

    def _made(self, exchange: Exchange, skew: Skew | None) -> Collective:
        algorithm = self._config.algorithm
        return Collective(
            name="",
            parallelism=exchange.parallelism,
            groups=self._placement.groups(self._number, exchange.parallelism),
            op=exchange.op,
            size_bytes=exchange.size_bytes,
            algorithm=point_to_point(algorithm) if exchange.op == "all_to_all" else algorithm,
            tuning=self._config.tuning,
            calls=exchange.calls,
            skew=skew,
        )

    def _experts(self, routed: RoutedExperts) -> None:
        """Send tokens to their experts and back. With skew, one rank of each group gets more; it differs by layer."""
        config = self._config
        streams = self.streams
        ep = self._config.batch.ep
        hot = Random(f"{config.seed} {routed.layer}").randrange(ep)
        cold = (ep - config.skew) / (ep - 1)
        loads = tuple(config.skew if place == hot else cold for place in range(ep))
        for name, back in (("dispatch", False), ("combine", True)):
            exchange = Exchange("ep", "all_to_all", routed.size_bytes, f"{name} layer {routed.layer}")
            self._start(exchange, 0, Skew(loads, back) if config.skew > 1 else None)
            if not back and config.skew > 1:
                ranks = (self._placement.with_expert(self._number, hot, having) for having in (True, False))
                streams.uneven(
                    dict(zip(ranks, (routed.duration_s * config.skew, routed.duration_s * cold), strict=True))
                )
            elif not back:
                streams.compute(routed.duration_s)

    def _made_send(self, stage: int, awaits_ready: bool, awaits_receipt: bool) -> Collective:
        config = self._config
        return Collective(
            name="",
            parallelism="pp",
            groups=self._placement.onward(self._number, stage - self._number),
            op="send",
            size_bytes=config.activation_bytes // (config.batch.tp if config.scatter_gather else 1),
            algorithm=point_to_point(config.algorithm),
            awaits_ready=awaits_ready,
            awaits_receipt=awaits_receipt,
        )
