"""One pipeline stage's forward and backward passes, as tasks."""

from collections.abc import Sequence
from functools import cache
from random import Random

from stepwire.workloads.algorithms.settings import point_to_point
from stepwire.workloads.kinds.llm.config import TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import DataParallel, Unit
from stepwire.workloads.kinds.llm.layer_pass import Exchange, Item, RoutedExperts, Work, merged, pass_over
from stepwire.workloads.kinds.llm.placement import KINDS
from stepwire.workloads.kinds.llm.schedules import Direction, Pass
from stepwire.workloads.kinds.llm.streams import Streams, TimedTasks
from stepwire.workloads.plan.tasks import Collective, Skew

_BESIDE, _FIRST_PIPE = 2, 4  # streams


def _is_tensor(item: Item) -> bool:
    return isinstance(item, Exchange) and item.parallelism == "tp"


class PipelineStage:
    def __init__(self, config: TrainingConfig, strategy: type[DataParallel], number: int, timed: TimedTasks) -> None:
        self._config, self._number, self._placement = config, number, config.placement
        self._prefix = f"stage {number} " if config.stages > 1 else ""
        self._streams = Streams(timed, config.placement.groups(number, *(kind for kind in KINDS if kind != "pp")))
        self._data_parallel = strategy(config, number, self._streams, self._prefix)
        chunks = range(config.schedule.model_chunks)
        self._parts = [tuple(config.chunk_parts(number, chunk)) for chunk in chunks]
        self._units = [self._data_parallel.units(parts) for parts in self._parts]
        # With nothing but gradients to send, only the last micro-batch needs tasks of its own.
        self._accumulates = config.placement.degrees["dp"] == config.placement.ranks and config.zero < 2
        self._items, self._collective, self._send = cache(self._list_items), cache(self._made), cache(self._made_send)

    def run(self, this: Pass, arrival: int | None) -> int | None:
        """Write one pass, which waits for the task `arrival`. Returns the task that sends its output on, if any."""
        config, streams, data_parallel = self._config, self._streams, self._data_parallel
        backward, last = this.direction is Direction.BACKWARD, this.micro_batch == config.micro_batches - 1
        self._name_pass(this, last)
        if arrival is not None:
            streams.wait(arrival)
            if config.scatter_gather and not config.batch.sequence_parallel:
                self._write([Exchange("tp", "all_gather", config.activation_bytes, "all-gather of its input")])
        if config.merged and not config.stack:
            self._with_one_tensor_collective(this, backward, last)
        else:
            self._through_the_layers(this, backward, last)
        sent = self._send_on(this)
        if backward and last and this.model_chunk == 0:
            data_parallel.end_of_step()
            streams.flush()
            data_parallel.step_optimizer()
            if config.sync_every > 1:
                data_parallel.sync_between_sites()
        return sent

    def _through_the_layers(self, this: Pass, backward: bool, last: bool) -> None:
        data_parallel, units = self._data_parallel, self._units[this.model_chunk]
        if not data_parallel.communicates_in(this):
            self._write(self._items(self._parts[this.model_chunk], backward))
            return
        for unit in data_parallel.when_available(units[::-1] if backward else units, this):
            self._write(self._items(unit, backward))
            if backward:
                data_parallel.after_backward(unit, last)

    def _with_one_tensor_collective(self, this: Pass, backward: bool, last: bool) -> None:
        """A merged textbook pass. Going back with overlap, its tensor-parallel traffic runs beside all of it."""
        exchanges = self._items(self._parts[this.model_chunk], backward, tensor=True)
        beside = backward and self._config.tensor_overlap != "none"
        tasks = [self._start(each, _BESIDE) for each in exchanges if beside and isinstance(each, Exchange)]
        self._through_the_layers(this, backward, last)
        self._write(() if beside else exchanges)
        self._streams.wait(*tasks)

    def _list_items(self, unit: Unit, backward: bool, tensor: bool = False) -> Sequence[Item]:
        """A pass over these parts. A merged textbook pass has its tensor-parallel collectives apart, under `tensor`."""
        config = self._config
        items = [item for part in (unit[::-1] if backward else unit) for item in pass_over(config, part, backward)]
        if not config.merged:
            return items
        if config.stack:
            return merged(items, even_experts=config.skew == 1)
        if tensor:
            exchanges = [
                item._replace(beside_s=0.0) for item in items if isinstance(item, Exchange) and _is_tensor(item)
            ]
            return merged(exchanges, even_experts=False)
        return [Work(item.beside_s) if isinstance(item, Exchange) and _is_tensor(item) else item for item in items]

    def _name_pass(self, this: Pass, last: bool) -> None:
        streams = self._streams
        if self._accumulates and not last:
            streams.name, streams.phase = "earlier micro-batches", "accumulate"
            return
        streams.flush()
        streams.name, streams.phase = f"{self._prefix}{this.direction}", str(this.direction)
        if self._config.micro_batches > 1 and not self._accumulates:
            streams.name += f" {this.micro_batch}"
        if self._config.schedule.model_chunks > 1:
            streams.name += f" chunk {this.model_chunk}"

    def _write(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Work):
                self._streams.compute(item.duration_s)
            elif isinstance(item, RoutedExperts):
                self._experts(item)
            elif item.beside_s:
                task = self._start(item, _BESIDE)
                self._streams.compute(item.beside_s)
                self._streams.wait(task)
            else:
                self._start(item, 0)

    def _start(self, exchange: Exchange, stream: int, skew: Skew | None = None) -> int:
        return self._streams.collective(
            stream, f"{self._streams.name}: {exchange.name}", self._collective(exchange, skew)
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
        config, streams, ep = self._config, self._streams, self._config.batch.ep
        hot, cold = Random(f"{config.seed} {routed.layer}").randrange(ep), (ep - config.skew) / (ep - 1)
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

    def _send_on(self, this: Pass) -> int | None:
        """Each boundary has a stream for each direction, so that a message waits for nothing but its sender."""
        if (following := self._config.neighbour(self._number, this, by=1)) is None:
            return None
        stream = _FIRST_PIPE + 2 * self._number + (1 if this.direction is Direction.BACKWARD else 0)
        return self._streams.collective(stream, f"{self._streams.name}: send", self._send(following[0]))

    def _made_send(self, stage: int) -> Collective:
        config = self._config
        return Collective(
            name="",
            parallelism="pp",
            groups=self._placement.onward(self._number, stage - self._number),
            op="send",
            size_bytes=config.activation_bytes // (config.batch.tp if config.scatter_gather else 1),
            algorithm=point_to_point(config.algorithm),
        )
