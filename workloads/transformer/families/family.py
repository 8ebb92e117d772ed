"""A family turns a model's dimensions into its layers. The base class is a plain Llama, which each overrides."""

from typing import Any, ClassVar, NamedTuple

from stepwire.workloads.transformer.dimensions import Dimensions
from stepwire.workloads.transformer.layer import Attention, Layer, Matrix


class GroupLimit(NamedTuple):
    """A router that first picks some groups of experts, and then experts within those."""

    groups: int
    picked: int
    scored_by: int  # a group's score is the sum of so many of its best experts' scores


class Family:
    name: ClassVar[str]  # its `model_type`
    other_names: ClassVar[tuple[str, ...]] = ()
    wrapped_by: ClassVar[str | None] = None  # a multimodal `model_type` that has this one as its `text_config`
    defaults: ClassVar[dict[str, Any]]  # its own keys, as in its configuration class in transformers 5.27
    is_gated: ClassVar[bool] = True
    has_chunked_attention: ClassVar[bool] = False
    norms_in_a_layer: ClassVar[int] = 2

    def __init__(self, model: Dimensions) -> None:
        self.model = model

    @property
    def norm_parameters(self) -> int:
        return self.model.hidden_size

    @property
    def learned_positions(self) -> int:
        return 0

    @property
    def group_limit(self) -> GroupLimit | None:
        return None

    @property
    def qkv_width(self) -> int:
        return (self.model.num_attention_heads + 2 * self.model.key_value_heads) * self.model.head_width

    @property
    def attention_vectors(self) -> int:
        """The parameters of attention's biases and inner norms."""
        return self.qkv_width + self.model.hidden_size if self.model.attention_bias else 0

    @property
    def has_feed_forward_biases(self) -> bool:
        return self.model.mlp_bias

    @property
    def expert_width(self) -> int:
        return self.model.moe_intermediate_size or self.model.intermediate_size

    @property
    def shared_expert_width(self) -> int:
        return (self.model.n_shared_experts or 0) * self.expert_width

    def is_local(self, layer: int) -> bool:
        """Whether a layer attends only within the model's window, unless `layer_types` says."""
        return True

    def is_sparse(self, layer: int) -> bool:
        model = self.model
        if not model.num_local_experts or layer in (model.mlp_only_layers or ()):
            return False
        return layer >= (model.first_k_dense_replace or 0) and (layer + 1) % (model.decoder_sparse_step or 1) == 0

    def _window(self, layer: int) -> int | None:
        model = self.model
        is_local = model.layer_types[layer] != "full_attention" if model.layer_types else self.is_local(layer)
        if model.use_sliding_window is False or not is_local:
            return None
        return model.sliding_window or model.attention_chunk_size

    def attention(self, layer: int) -> Attention:
        model = self.model
        queries = model.num_attention_heads * model.head_width
        return Attention(
            matrices=(
                Matrix(model.hidden_size, self.qkv_width, "outputs"),
                Matrix(queries, model.hidden_size, "inputs"),
            ),
            heads=model.num_attention_heads,
            query_width=queries,
            value_width=queries,
            key_value_width=self.qkv_width - queries,
            window=self._window(layer),
            chunked=self.has_chunked_attention,
        )

    def _feed_forward(self, width: int) -> tuple[Matrix, ...]:
        """A gate and its up projection are one matrix."""
        hidden = self.model.hidden_size
        up = Matrix(hidden, 2 * width if self.is_gated else width, "outputs")
        return (up, Matrix(width, hidden, "inputs")) if width else ()

    def layer(self, number: int) -> Layer:
        model = self.model
        is_sparse = self.is_sparse(number)
        dense_width = self.shared_expert_width if is_sparse else model.intermediate_size_mlp or model.intermediate_size
        dense = self._feed_forward(dense_width)
        vectors = self.attention_vectors + self.norms_in_a_layer * self.norm_parameters
        if self.has_feed_forward_biases:
            vectors += sum(matrix.outputs for matrix in dense)
        if not is_sparse:
            return Layer(attention=self.attention(number), dense=dense, vector_parameters=vectors)
        assert model.num_local_experts and model.num_experts_per_tok
        return Layer(
            attention=self.attention(number),
            dense=dense,
            expert=self._feed_forward(self.expert_width),
            experts=model.num_local_experts,
            top_k=model.num_experts_per_tok,
            vector_parameters=vectors,
        )
