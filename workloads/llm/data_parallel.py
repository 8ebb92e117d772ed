"""A data-parallel iteration: forward, backward, and an all-reduce for each bucket of gradients."""

from bisect import bisect_left
from dataclasses import dataclass
from itertools import accumulate

from stepwire.workloads.llm.shape import Shape
from stepwire.workloads.plan import Collective, Compute, Groups, Plan, Task, Tuning

_GRADIENT_STREAM = 1  # compute is on stream 0


@dataclass(frozen=True)
class Iteration:
    shape: Shape
    layer_forward_s: float
    head_forward_s: float
    backward_ratio: float
    micro_batches: int
    element_bytes: int
    bucket_ends: list[int]  # in parameters, counted in the order in which the backward pass finishes them

    def plan(self, ranks: int, algorithm: str, tuning: Tuning, overlap: bool) -> Plan:
        everyone = Groups.everyone(ranks)
        layers = self.shape.num_hidden_layers
        forward_s = layers * self.layer_forward_s + self.head_forward_s
        tasks: list[Task] = []

        def compute(name: str, phase: str, duration_s: float) -> None:
            tasks.append(Compute(name=name, phase=phase, groups=everyone, duration_s=duration_s))

        if self.micro_batches > 1:  # gradients accumulate, and only the last micro-batch reduces them
            earlier_s = (self.micro_batches - 1) * forward_s * (1 + self.backward_ratio)
            compute("earlier micro-batches", "accumulate", earlier_s)
        compute("forward", "forward", forward_s)

        # Backward finishes the head, then each layer from the last, then the embedding, which takes no time here.
        parts = [
            self.shape.head_parameters,
            *[self.shape.layer_parameters] * layers,
            self.shape.embedding_parameters,
        ]
        finished = list(accumulate(parts))
        finished_s = list(accumulate([self.head_forward_s, *[self.layer_forward_s] * layers, 0.0]))

        done_s, last_compute = 0.0, 0
        for bucket, (start, end) in enumerate(zip([0, *self.bucket_ends], self.bucket_ends, strict=False)):
            ready_s = self.backward_ratio * finished_s[bisect_left(finished, end) if overlap else -1]
            if ready_s > done_s:
                compute(f"backward to bucket {bucket}" if overlap else "backward", "backward", ready_s - done_s)
                done_s, last_compute = ready_s, len(tasks) - 1
            if ranks > 1:
                tasks.append(
                    Collective(
                        name=f"bucket {bucket}",
                        phase="backward",
                        parallelism="dp",
                        groups=everyone,
                        stream=_GRADIENT_STREAM,
                        after=(last_compute,),
                        op="all_reduce",
                        size_bytes=(end - start) * self.element_bytes,
                        algorithm=algorithm,
                        tuning=tuning,
                    )
                )
        return Plan(ranks, tuple(tasks), self.shape.parameters)
