"""One pipeline stage's forward and backward passes, with the tensor and expert parallelism inside its layers."""

from random import Random

from stepwire.workloads.kinds.llm.config import Part, TrainingConfig
from stepwire.workloads.kinds.llm.data_parallel import DataParallel
from stepwire.workloads.kinds.llm.streams import Streams, TimedTasks
from stepwire.workloads.plan.tasks import Skew

_TENSOR, _FIRST_PIPE = 2, 4  # streams


class PipelineStage:
    def __init__(self, config: TrainingConfig, number: int, draft: TimedTasks) -> None:
        self._config, self._number, self._placement = config, number, config.placement
        self._tp, self._ep, self._pp = (config.placement.degrees[kind] for kind in ("tp", "ep", "pp"))
        self._prefix = f"stage {number} " * (self._pp > 1)
        self._streams = Streams(draft, config.placement.groups(number, "tp", "ep", "dp"))
        self._replicas = DataParallel(config, number, self._streams, self._prefix)
        self._layers = config.shape.num_hidden_layers // self._pp
        # With nothing but gradients to send, only the last micro-batch needs tasks of its own.
        self._plain = self._tp * self._ep * self._pp == 1 and not config.sharded
        flops = config.shape.layer_flops(config.sequence)
        self._feed_forward_share = config.shape.feed_forward_flops(config.sequence) / flops
        self._score_share = config.shape.score_flops(config.sequence) / flops

    def run(self, backward: bool, batch: int, arrival: int | None) -> int | None:
        """One pass, after the message that it needs. Returns the one that it sends."""
        config, streams, replicas = self._config, self._streams, self._replicas
        last, phase = batch == config.micro_batches - 1, "backward" if backward else "forward"
        if self._plain and not last:
            streams.name, streams.phase = "earlier micro-batches", "accumulate"
        else:
            streams.flush()
            numbered = config.micro_batches > 1 and not self._plain
            streams.name, streams.phase = f"{self._prefix}{phase}" + f" {batch}" * numbered, phase
        streams.wait(*[] if arrival is None else [arrival])
        merged = self._tp > 1 and config.merged
        beside = [self._tensor(_TENSOR, "", 2 * self._layers)] if merged and backward and config.overlap else []
        units = replicas.units[::-1] if backward else replicas.units
        for unit in replicas.gathered(units, needed=config.reshard or not (backward or batch)):
            for part in unit[::-1] if backward else unit:
                self._part(part, backward)
            if backward and (last or config.reshard):
                replicas.finished(unit)
        if merged and not beside:
            self._tensor(0, "", 2 * self._layers)
        streams.wait(*beside)
        sent = self._pass_on(-1 if backward else 1)
        if backward and last:
            replicas.send_buckets()
            streams.flush()
            if config.sync_every > 1:
                replicas.sync()
        return sent

    def _part(self, part: Part, backward: bool) -> None:
        duration_s = part.forward_s * (self._config.times.backward_ratio if backward else 1)
        if part.layer is None or (self._ep == 1 and (self._tp == 1 or self._config.merged)):
            self._streams.compute(duration_s)
            return
        share = self._feed_forward_share
        # The weights' gradients are half of the backward work on matrices, and nothing that follows needs them.
        halves = [("attention", 1 - share, (1 - share - self._score_share) / 2), ("feed-forward", share, share / 2)]
        for half, its_share, weights_share in halves[::-1] if backward else halves:
            name, apart = f" {part.name} {half}", self._tp > 1 and not self._config.merged
            if half == "feed-forward" and self._ep > 1:
                self._experts(part.layer, duration_s * its_share)
                weights_share = 0.0
            else:
                weights_share *= apart and backward and self._config.overlap
                self._streams.compute(duration_s * (its_share - weights_share))
            if apart and weights_share:
                task = self._tensor(_TENSOR, name, 1)
                self._streams.compute(duration_s * weights_share)
                self._streams.wait(task)
            elif apart:
                self._tensor(0, name, 1)

    def _tensor(self, stream: int, name: str, activations: int) -> int:
        return self._streams.collective(
            stream,
            name=f"{self._streams.name}: all-reduce{name}",
            parallelism="tp",
            groups=self._placement.groups(self._number, "tp"),
            op="all_reduce",
            size_bytes=activations * self._config.activation_bytes,
            algorithm=self._config.algorithm,
            tuning=self._config.tuning,
        )

    def _experts(self, layer: int, duration_s: float) -> None:
        """Tokens go to their experts and back. With skew, one rank of each group gets more, layer by layer."""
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

    def _pass_on(self, by: int) -> int | None:
        """Each boundary has a stream for each direction, so that a message waits for nothing but its sender."""
        if not 0 <= self._number + by < self._pp:
            return None
        return self._streams.collective(
            _FIRST_PIPE + 2 * self._number + (by < 0),
            name=f"{self._streams.name}: send",
            parallelism="pp",
            groups=self._placement.onward(self._number, by),
            op="send",
            size_bytes=self._config.activation_bytes,
            algorithm="direct",
        )
