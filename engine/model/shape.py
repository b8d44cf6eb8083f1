"""One description of a decoder-only transformer."""

from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import model_validator

from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.entries import Entry, Flag, Size, SizeOrZero, Text, read_as


class Matrix(NamedTuple):
    targets: tuple[str, ...]  # the LoRA target names that select it; several when projections are fused
    inputs: int
    outputs: int
    bias: bool = False

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs

    @property
    def params(self) -> int:
        return self.weights + self.bias * self.outputs


class Shape(Entry):
    layers: Annotated[int, read_as(kinds.count(1, 4096))]
    hidden: Size
    heads: Annotated[int, read_as(kinds.count(1, 4096))]
    kv_heads: Size
    head_dim: Size  # of queries and keys
    ffn: Size
    vocab: Size
    gated_mlp: Flag = True
    tied_embeddings: Flag = False
    max_seq_len: SizeOrZero = 0

    experts: SizeOrZero = 0
    experts_per_token: SizeOrZero = 0
    expert_ffn: SizeOrZero = 0
    shared_experts: SizeOrZero = 0
    shared_expert_ffn: SizeOrZero = 0  # where it differs from expert_ffn
    shared_expert_gate: Flag = False
    dense_layers: SizeOrZero = 0
    expert_layer_step: Size = 1  # 2: every second layer has experts
    other_dense_layers: tuple[SizeOrZero, ...] = ()

    kv_lora_rank: SizeOrZero = 0  # above 0 for latent attention
    q_lora_rank: SizeOrZero = 0
    rope_head_dim: SizeOrZero = 0
    v_head_dim: SizeOrZero = 0

    window: SizeOrZero = 0
    window_share: Annotated[float, read_as(kinds.number(0, 1))] = 1  # of the layers
    chunked_window: Flag = False  # fixed blocks, not a sliding window

    qkv_bias: Flag = False
    output_bias: Flag = False
    mlp_bias: Flag = False
    expert_bias: Flag = False  # on the router and the routed experts
    attention_sinks: Flag = False
    # "rms-fp32" applies its weight before casting down, so it saves an FP32 copy more.
    norm: Literal["rms", "rms-fp32", "layer", "layer-plain"] = "rms"
    norms_per_layer: SizeOrZero = 2
    parallel_blocks: Flag = False  # attention and the MLP read the same input
    outer_norms: SizeOrZero = 1
    qk_norm: Literal["none", "head", "full"] = "none"
    positions: SizeOrZero = 0  # learned position embeddings
    embedding_dim: SizeOrZero = 0  # where it differs from hidden
    fused_qkv: Flag = False
    fused_gate_up: Flag = False
    dropout: Flag = False
    activation: Literal["usual", "relu", "stepwise"] = "usual"  # stepwise: written out as several operations
    logit_softcap: Flag = False

    @model_validator(mode="before")
    @classmethod
    def _fill_heads(cls, values: Any) -> Any:
        if isinstance(values, dict) and "heads" in values and "hidden" in values:
            hidden, heads = (kinds.count(1, 10**8).parse(values[key]) for key in ("hidden", "heads"))
            if "head_dim" not in values and hidden % heads:
                raise ValueError(f"heads ({heads}) must divide hidden ({hidden}), or set head_dim")
            return {"kv_heads": heads, "head_dim": hidden // heads} | values
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError(f"kv_heads ({self.kv_heads}) must divide heads ({self.heads})")
        if self.experts and not 1 <= self.experts_per_token <= self.experts:
            raise ValueError(f"experts_per_token must be from 1 to experts ({self.experts})")
        if self.experts and not self.expert_ffn:
            raise ValueError("a model with experts needs expert_ffn")
        if self.rope_head_dim > self.head_dim:
            raise ValueError(f"head_dim must be at least its rotary part ({self.rope_head_dim})")
        return self

    @cached_property
    def has_experts(self) -> tuple[bool, ...]:
        """For each layer."""
        dense = set(self.other_dense_layers)
        return tuple(
            bool(self.experts)
            and layer >= self.dense_layers
            and (layer + 1) % self.expert_layer_step == 0
            and layer not in dense
            for layer in range(self.layers)
        )

    @cached_property
    def expert_layers(self) -> int:
        return sum(self.has_experts)

    @cached_property
    def query_width(self) -> int:
        return self.heads * self.head_dim

    @cached_property
    def key_width(self) -> int:
        return self.query_width if self.kv_lora_rank else self.kv_heads * self.head_dim

    @cached_property
    def value_width(self) -> int:
        return self.context_width if self.kv_lora_rank else self.key_width

    @cached_property
    def context_width(self) -> int:
        """Of attention's output."""
        return self.heads * (self.v_head_dim or self.head_dim)

    @cached_property
    def shared_width(self) -> int:
        return self.shared_experts * (self.shared_expert_ffn or self.expert_ffn)

    @cached_property
    def embedding_weights(self) -> int:
        return self.vocab * (self.embedding_dim or self.hidden)

    @cached_property
    def attention_matrices(self) -> tuple[Matrix, ...]:
        hidden, query, key, bias = self.hidden, self.query_width, self.key_width, self.qkv_bias
        output = Matrix(("o",), self.context_width, hidden, self.output_bias)
        if self.kv_lora_rank:
            return (*self._latent_matrices(), output)
        if self.fused_qkv:
            return Matrix(("q", "k", "v"), hidden, query + 2 * key, bias), output
        widths = (("q", query), ("k", key), ("v", key))
        return (*(Matrix((name,), hidden, width, bias) for name, width in widths), output)

    def _latent_matrices(self) -> tuple[Matrix, ...]:
        hidden, q_rank, kv_rank = self.hidden, self.q_lora_rank, self.kv_lora_rank
        expanded = self.heads * (self.head_dim - self.rope_head_dim) + self.context_width
        return (
            *([Matrix(("q",), hidden, q_rank, self.qkv_bias)] if q_rank else []),
            Matrix(("q",), q_rank or hidden, self.query_width),
            Matrix(("k", "v"), hidden, kv_rank + self.rope_head_dim, self.qkv_bias),
            Matrix(("k", "v"), kv_rank, expanded),
        )

    @cached_property
    def expert_matrices(self) -> tuple[Matrix, ...]:
        return tuple(matrix._replace(bias=self.expert_bias) for matrix in self.mlp_matrices(self.expert_ffn))

    def mlp_matrices(self, width: int) -> tuple[Matrix, ...]:
        if not width:
            return ()
        up = Matrix(("up",), self.hidden, width, self.mlp_bias)
        down = Matrix(("down",), width, self.hidden, self.mlp_bias)
        if not self.gated_mlp:
            return up, down
        if self.fused_gate_up:
            return Matrix(("gate", "up"), self.hidden, 2 * width, self.mlp_bias), down
        return up._replace(targets=("gate",)), up, down


class Model(Entry):
    id: Text
    name: Text
    aliases: tuple[Text, ...] = ()
    family: Text = ""  # transformers' model_type
    # The size in its name. Only the Chinchilla table uses it.
    nominal_params: Annotated[int | None, read_as(kinds.count(10**5, 10**14, in_billions=True))] = None
    source: Text = ""
    caveats: tuple[Text, ...] = ()
    shape: Shape
