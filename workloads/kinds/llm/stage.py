"""One pipeline stage's forward and backward passes, with the tensor and expert parallelism inside its layers."""

from random import Random

from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import DataParallel
from stepwire.workloads.kinds.llm.schedules import Direction, Pass
from stepwire.workloads.kinds.llm.streams import Streams, TimedTasks
from stepwire.workloads.plan.tasks import Op, Skew

_TENSOR, _FIRST_PIPE = 2, 4  # streams


class PipelineStage:
    def __init__(self, config: TrainingConfig, strategy: type[DataParallel], number: int, timed: TimedTasks) -> None:
        self._config, self._number, self._placement = config, number, config.placement
        self._tp, self._ep = config.placement.degrees["tp"], config.placement.degrees["ep"]
        self._prefix = f"stage {number} " if config.stages > 1 else ""
        self._streams = Streams(timed, config.placement.groups(number, "tp", "ep", "dp"))
        self._data_parallel = strategy(config, number, self._streams, self._prefix)
        chunks = range(config.schedule.model_chunks)
        self._units = [self._data_parallel.units(config.chunk_parts(number, chunk)) for chunk in chunks]
        # With nothing but gradients to send, only the last micro-batch needs tasks of its own.
        self._accumulates = self._tp * self._ep * config.stages == 1 and not strategy.communicates_in_every_pass
        flops = config.shape.layer_flops(config.sequence)
        self._feed_forward_share = config.shape.feed_forward_flops(config.sequence) / flops
        self._score_share = config.shape.score_flops(config.sequence) / flops

    def run(self, this: Pass, arrival: int | None) -> int | None:
        """Write one pass, which waits for the task `arrival`. Returns the task that sends its output on, if any."""
        config, streams, data_parallel = self._config, self._streams, self._data_parallel
        backward, last = this.direction is Direction.BACKWARD, this.micro_batch == config.micro_batches - 1
        self._name_pass(this, last)
        if arrival is not None:
            streams.wait(arrival)
            if config.scatter_gather:
                self._tensor(0, " of its input", 1, "all_gather")
        merged, all_reduces = self._tp > 1 and config.merged, 2 * config.layers_per_chunk
        overlapped = [self._tensor(_TENSOR, "", all_reduces)] if merged and backward and config.overlap else []
        units = self._units[this.model_chunk]
        for unit in data_parallel.when_available(units[::-1] if backward else units, this):
            for part in unit[::-1] if backward else unit:
                self._part(part, backward)
            if backward:
                data_parallel.after_backward(unit, last)
        if merged and not overlapped:
            self._tensor(0, "", all_reduces)
        streams.wait(*overlapped)
        sent = self._send_on(this)
        if backward and last and this.model_chunk == 0:
            data_parallel.end_of_step()
            streams.flush()
            if config.sync_every > 1:
                data_parallel.sync_between_sites()
        return sent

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

    def _part(self, part: Part, backward: bool) -> None:
        duration_s = part.forward_s * (self._config.times.backward_ratio if backward else 1)
        layer_by_layer = self._tp > 1 and not self._config.merged
        if part.layer is None or (self._ep == 1 and not layer_by_layer):
            self._streams.compute(duration_s)
            return
        share = self._feed_forward_share
        # The weights' gradients are half of the backward work on matrices, and nothing that follows needs them.
        halves = [("attention", 1 - share, (1 - share - self._score_share) / 2), ("feed-forward", share, share / 2)]
        for half, its_share, weights_share in halves[::-1] if backward else halves:
            name, hidden_share = f" {part.name} {half}", 0.0  # the share that overlaps the all-reduce
            if half == "feed-forward" and self._ep > 1:
                self._experts(part.layer, duration_s * its_share)
            else:
                if layer_by_layer and backward and self._config.overlap:
                    hidden_share = weights_share
                self._streams.compute(duration_s * (its_share - hidden_share))
            if hidden_share:
                task = self._tensor(_TENSOR, name, 1)
                self._streams.compute(duration_s * hidden_share)
                self._streams.wait(task)
            elif layer_by_layer:
                self._tensor(0, name, 1)

    def _tensor(self, stream: int, name: str, activations: int, op: Op = "all_reduce") -> int:
        return self._streams.collective(
            stream,
            name=f"{self._streams.name}: {op.replace('_', '-')}{name}",
            parallelism="tp",
            groups=self._placement.groups(self._number, "tp"),
            op=op,
            size_bytes=activations * self._config.activation_bytes,
            algorithm=self._config.algorithm,
            tuning=self._config.tuning,
        )

    def _experts(self, layer: int, duration_s: float) -> None:
        """Send tokens to their experts and back. With skew, one rank of each group gets more; it differs by layer."""
        config, streams = self._config, self._streams
        hot, cold = Random(f"{config.seed} {layer}").randrange(self._ep), (self._ep - config.skew) / (self._ep - 1)
        loads = tuple(config.skew if place == hot else cold for place in range(self._ep))
        for name, back in (("dispatch", False), ("combine", True)):
            streams.collective(
                0,
                name=f"{streams.name}: {name} layer {layer}",
                parallelism="ep",
                groups=self._placement.groups(self._number, "ep"),
                op="all_to_all",
                size_bytes=config.activation_bytes * (config.shape.num_experts_per_tok or 1),
                algorithm="direct",
                skew=Skew(loads, back) if config.skew > 1 else None,
            )
            if not back and config.skew > 1:
                ranks = (self._placement.with_expert(self._number, hot, having) for having in (True, False))
                streams.uneven(dict(zip(ranks, (duration_s * config.skew, duration_s * cold), strict=True)))
            elif not back:
                streams.compute(duration_s)

    def _send_on(self, this: Pass) -> int | None:
        """Each boundary has a stream for each direction, so that a message waits for nothing but its sender."""
        if (following := self._config.neighbour(self._number, this, by=1)) is None:
            return None
        return self._streams.collective(
            _FIRST_PIPE + 2 * self._number + (1 if this.direction is Direction.BACKWARD else 0),
            name=f"{self._streams.name}: send",
            parallelism="pp",
            groups=self._placement.onward(self._number, following[0] - self._number),
            op="send",
            size_bytes=self._config.activation_bytes // (self._tp if self._config.scatter_gather else 1),
            algorithm="direct",
        )
