"""One decoder layer: its matrices and parameters, whatever family it is from."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Matrix(NamedTuple):
    inputs: int
    outputs: int
    split: Literal["outputs", "inputs"] | None  # by tensor parallelism

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs

    def shard(self, tp: int) -> tuple[float, float]:
        return self.inputs / (tp if self.split == "inputs" else 1), self.outputs / (
            tp if self.split == "outputs" else 1
        )


def weights(matrices: tuple[Matrix, ...]) -> int:
    return sum(matrix.weights for matrix in matrices)


@dataclass(frozen=True, kw_only=True)
class Attention:
    matrices: tuple[Matrix, ...]
    heads: int
    query_width: int  # over all heads
    value_width: int  # of the output, over all heads
    key_value_width: int  # of one token's keys and values together
    window: int | None = None  # the most tokens that a token attends to
    chunked: bool = False  # the window is a fixed chunk of the sequence, and does not slide

    def mean_keys(self, sequence: int) -> float:
        """The keys that a query attends to under the causal mask, on average."""
        window = min(self.window or sequence, sequence)
        return window / 2 if self.chunked else window - window**2 / (2 * sequence)

    def score_flops(self, sequence: int) -> float:
        """The forward FLOPs that involve no weights, for one sequence."""
        return 2 * sequence * self.mean_keys(sequence) * (self.query_width + self.value_width)


@dataclass(frozen=True, kw_only=True)
class Layer:
    attention: Attention
    dense: tuple[Matrix, ...] = ()  # the feed-forward that every token takes: a plain one, or shared experts
    expert: tuple[Matrix, ...] = ()  # of one routed expert
    experts: int = 0
    top_k: int = 0
    vector_parameters: int  # norms and biases, apart from the experts'
    expert_biases: int = 0  # of one expert

    @property
    def router(self) -> tuple[Matrix, ...]:
        return (Matrix(self.expert[0].inputs, self.experts, None),) if self.experts else ()

    @property
    def expert_parameters(self) -> int:
        """Of all the routed experts."""
        return self.experts * (weights(self.expert) + self.expert_biases)

    @property
    def parameters(self) -> int:
        matrices = self.attention.matrices + self.dense + self.router
        return weights(matrices) + self.vector_parameters + self.expert_parameters

    def flops(self, sequence: int) -> float:
        """The forward FLOPs for one sequence: two for each weight and token, plus causal attention."""
        active = weights(self.attention.matrices + self.dense + self.router) + self.top_k * weights(self.expert)
        return 2 * sequence * active + self.attention.score_flops(sequence)
