"""A model's sizes, as a catalog or a config.json gives them. architecture.py builds its layers from these."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.entries import Entry, Flag, Share, Size, SizeOrZero, Text, read_as
from llmplan.engine.operations.elementwise import ActivationStyle
from llmplan.engine.operations.norm import NormStyle

MAX_LAYERS = 4096
Table = dict[str, Any]


def shortest_pattern(layers: Sequence[str]) -> list[str]:
    """That repeats to give these layers."""
    periods = range(1, len(layers) + 1)
    return next(list(layers[:period]) for period in periods if layers[period:] == layers[: len(layers) - period])


class Stack(Entry):
    """Layers of blocks. Unless `pattern` says otherwise, each is attention and then an MLP or experts."""

    layers: Annotated[int, read_as(kinds.count(1, MAX_LAYERS))]
    hidden: Size
    heads: Annotated[int, read_as(kinds.count(1, 4096))]
    kv_heads: Size
    head_dim: Size  # of queries and keys
    ffn: Size
    gated_mlp: Flag = True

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

    causal: Flag = True
    window: SizeOrZero = 0
    window_share: Share = 1  # of the layers
    chunked_window: Flag = False  # fixed blocks, not a sliding window

    qkv_bias: Flag = False
    output_bias: Flag = False
    mlp_bias: Flag = False
    expert_bias: Flag = False  # on the router and the routed experts
    attention_sinks: Flag = False
    norm: NormStyle = "rms"
    norms_per_layer: SizeOrZero = 2
    parallel_blocks: Flag = False  # attention and the MLP read the same input
    outer_norms: SizeOrZero = 1
    qk_norm: Literal["none", "head", "full"] = "none"
    positions: SizeOrZero = 0  # learned position embeddings
    fused_qkv: Flag = False
    fused_gate_up: Flag = False
    dropout: Flag = False
    activation: ActivationStyle = "usual"

    # Each layer's blocks by name, with spaces between; it repeats to fill `layers`. A name is a table of
    # `blocks`, or a kind. "ffn" is "experts" or "mlp", as dense_layers and its kin decide.
    pattern: tuple[Text, ...] = ("attention ffn",)
    blocks: dict[str, Table] = Field(default_factory=dict)  # each has a `kind`, by default its name
    first_blocks: Text = ""  # before the layers
    last_blocks: Text = ""  # after them
    stream_copies: Size = 1  # how many times wider than hidden the residual stream is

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
            raise ValueError("an MoE model needs expert_ffn")
        if self.rope_head_dim > self.head_dim:
            raise ValueError(f"head_dim must be at least its rotary part ({self.rope_head_dim})")
        if not self.pattern or not all(layer.split() for layer in self.pattern):
            raise ValueError("pattern needs a block's name for each layer")
        return self

    def __hash__(self) -> int:
        """pydantic's own can't take the tables."""
        return hash((self.layers, self.hidden, self.heads, self.ffn, self.experts, self.pattern))


class Shape(Stack):
    """A language model."""

    vocab: Size
    tied_embeddings: Flag = False
    max_seq_len: SizeOrZero = 0
    embedding_dim: SizeOrZero = 0  # where it differs from hidden
    logit_softcap: Flag = False
    logit_bias: Flag = False
    mtp_blocks: Text = ""  # of a depth of multi-token prediction, where those are not the last layer's
    published_mtp_layers: SizeOrZero = 0  # for multi-token prediction; transformers builds none, so none is counted
    towers: dict[str, Table] = Field(default_factory=dict)  # with the fields of tower.py; images go through "vision"

    __hash__ = Stack.__hash__

    @property
    def embedding_weights(self) -> int:
        return self.vocab * (self.embedding_dim or self.hidden)


class Model(Entry):
    id: Text
    name: Text
    aliases: tuple[Text, ...] = ()
    # Other releases that are planned as this one. Unlike an alias, a site's table of that name is a new model.
    stands_for: tuple[Text, ...] = ()
    family: Text = ""  # transformers' model_type
    # The size in its name. Only the Chinchilla table uses it.
    nominal_params: Annotated[int | None, read_as(kinds.count(10**5, 10**14, in_billions=True))] = None
    source: Text = ""
    caveats: tuple[Text, ...] = ()
    settings: Table = Field(default_factory=dict)  # config.json's, that cost nothing; the exports state them
    shape: Shape

    @property
    def names(self) -> tuple[str, ...]:
        return self.name, *self.aliases, *self.stands_for

    def __hash__(self) -> int:
        return hash((self.id, self.name, self.shape))
