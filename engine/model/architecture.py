"""A shape built into layers: each a few blocks, and each block a few operations."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from llmplan.engine.blocks.base import block_class
from llmplan.engine.inputs.entries import validated
from llmplan.engine.model.shape import Shape, Stack, Table
from llmplan.engine.operations import embedding
from llmplan.engine.operations.base import Divides, Operation, Weights, sum_weights
from llmplan.engine.operations.elementwise import ResidualAdd
from llmplan.engine.operations.linear import Linear
from llmplan.engine.operations.loss import Loss
from llmplan.engine.operations.norm import Norm
from llmplan.engine.operations.recomputation import LAYER_NORM
from llmplan.engine.operations.setting import Adapters

if TYPE_CHECKING:
    from llmplan.engine.model.tower import TowerShape


@dataclass(frozen=True, eq=False)
class BuiltBlock:
    """Layers share these, and costs are cached for each one."""

    operations: tuple[Operation, ...]
    kind: str = ""  # empty for what any framework runs: the norms around blocks, the embedding and the output
    adds_to_stream: bool = False

    @cached_property
    def weights(self) -> Weights:
        return sum_weights(operation.weights(None) for operation in self.operations)


@dataclass(frozen=True, eq=False)
class Layer:
    blocks: tuple[BuiltBlock, ...]
    input_width: int = 0  # what recomputation starts from; 0 for an end of the model, which is never run again

    @property
    def is_end(self) -> bool:
        return not self.input_width

    @property
    def operations(self) -> Iterator[Operation]:
        return (operation for block in self.blocks for operation in block.operations)

    def weights(self, adapters: Adapters | None = None) -> Weights:
        if adapters is None:
            return sum_weights(block.weights for block in self.blocks)
        return sum_weights(operation.weights(adapters) for operation in self.operations)


def weights_of(layers: Iterable[Layer], adapters: Adapters | None = None) -> Weights:
    counted = Counter(layers).items()
    return sum_weights(Weights(*(count * size for size in layer.weights(adapters))) for layer, count in counted)


def rules_of(layers: Iterable[Layer]) -> tuple[Divides, ...]:
    operations = (operation for layer in dict.fromkeys(layers) for operation in layer.operations)
    return tuple(dict.fromkeys(rule for operation in operations for rule in operation.rules()))


class Tower(NamedTuple):
    shape: "TowerShape"
    layers: tuple[Layer, ...]  # with its two ends


@dataclass(frozen=True, eq=False)
class Architecture:
    first: Layer
    body: tuple[Layer, ...]
    last: Layer
    scalar_last: Layer  # in its place, with a head that gives one number or a few: a score, a value or a class
    extra_prediction: tuple[Layer, ...]  # one depth of multi-token prediction
    towers: dict[str, Tower]

    @property
    def layers(self) -> tuple[Layer, ...]:
        """A tower's layers are not among them."""
        return self.first, *self.body, self.last

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(block.kind for layer in self.layers for block in layer.blocks if block.kind))

    @cached_property
    def allows_any_pp_and_cp(self) -> bool:
        return all({"pp", "cp"}.isdisjoint(rule.axes) for rule in rules_of(self.layers))


class _Builder:
    """Builds each distinct block and layer of a stack once."""

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._blocks: dict[str, BuiltBlock] = {}
        self._surrounds: dict[int, BuiltBlock] = {}
        self._layers: dict[tuple[str, ...], Layer] = {}

    def _block(self, name: str) -> BuiltBlock:
        if name not in self._blocks:
            table = dict(self.stack.blocks.get(name, {}))
            usual_kind = "latent_attention" if name == "attention" and self.stack.kv_lora_rank else name
            kind = str(table.pop("kind", usual_kind))
            sizes = block_class(kind)
            inherited = {field: value for field, value in self.stack if field in sizes.model_fields}
            block = validated(sizes, inherited | table, f"blocks.{name}")
            self._blocks[name] = BuiltBlock(
                tuple(block.operations()), "" if block.is_plain else kind, block.adds_to_stream
            )
        return self._blocks[name]

    def _surround(self, blocks: int) -> BuiltBlock:
        """A layer's norms and residual additions. Norms that read the same input cost as one."""
        if blocks not in self._surrounds:
            stack = self.stack
            norms = [Norm(stack.hidden, stack.norm, role=LAYER_NORM)] * stack.norms_per_layer
            if stack.parallel_blocks:
                norms = [Norm(stack.hidden, stack.norm, stack.norms_per_layer * stack.hidden, role=LAYER_NORM)]
            additions = [ResidualAdd(stack.hidden, stack.dropout)] * blocks
            self._surrounds[blocks] = BuiltBlock((*norms, *additions))
        return self._surrounds[blocks]

    def _names(self, index: int, blocks: str) -> tuple[str, ...]:
        stack = self.stack
        is_dense = (
            index < stack.dense_layers or (index + 1) % stack.expert_layer_step or index in stack.other_dense_layers
        )
        experts = "experts" if stack.experts else "mlp"
        meanings = {"experts": experts, "ffn": "mlp" if is_dense else experts}
        return tuple(meanings.get(name, name) for name in blocks.split())

    def layer(self, index: int, blocks: str = "") -> Layer:
        """With the pattern's blocks, unless others are named."""
        names = self._names(index, blocks or self.stack.pattern[index % len(self.stack.pattern)])
        if names not in self._layers:
            built = tuple(map(self._block, names))
            surround = self._surround(sum(block.adds_to_stream for block in built))
            self._layers[names] = Layer((surround, *built), self.stack.stream_copies * self.stack.hidden)
        return self._layers[names]

    def body(self) -> tuple[Layer, ...]:
        return tuple(map(self.layer, range(self.stack.layers)))

    def first(self, operations: Sequence[Operation] = ()) -> Layer:
        positions = embedding.Embedding(self.stack.positions * self.stack.hidden)
        return Layer((BuiltBlock((*operations, positions)), *map(self._block, self.stack.first_blocks.split())))

    def last(self, operations: Sequence[Operation] = ()) -> Layer:
        """Only one of the outer norms is at this end, but any other is as small."""
        stack = self.stack
        norms = [Norm(stack.hidden, stack.norm, stack.outer_norms * stack.hidden)] if stack.outer_norms else []
        return Layer((*map(self._block, stack.last_blocks.split()), BuiltBlock((*norms, *operations))))


def _tower(name: str, table: Table) -> Tower:
    from llmplan.engine.model.tower import TowerShape  # few models have one, and its schema is slow to build

    builder = _Builder(shape := validated(TowerShape, table, f"towers.{name}"))
    return Tower(shape, (builder.first(), *builder.body(), builder.last()))


def _logits(shape: Shape, *, is_tied: bool) -> list[Operation]:
    width = shape.embedding_dim or shape.hidden
    output = Linear(width, shape.vocab, (), shape.logit_bias, is_tied=is_tied, is_exact=True, makes_logits=True)
    return [output, Loss(shape.vocab, shape.logit_softcap)]


def _extra_prediction(shape: Shape, last_layer: Layer) -> tuple[Layer, ...]:
    """The stream and the next token's embedding are joined, and pass one more layer and the shared output layer
    (DeepSeek-V3, arXiv 2412.19437)."""
    norm = Norm(shape.hidden, shape.norm)
    joining = BuiltBlock((norm, norm, Linear(2 * shape.hidden, shape.hidden, ())))
    layer = Layer((joining, *last_layer.blocks), last_layer.input_width)
    return layer, Layer((BuiltBlock((norm, *_logits(shape, is_tied=True))),))


@lru_cache(maxsize=256)
def architecture_of(shape: Shape) -> Architecture:
    builder = _Builder(shape)
    entering: list[Operation] = [embedding.Embedding(shape.embedding_weights)]
    leaving = _logits(shape, is_tied=shape.tied_embeddings)
    if shape.embedding_dim:
        entering.append(Linear(shape.embedding_dim, shape.hidden, split="none", is_exact=True))
        leaving.insert(0, Linear(shape.hidden, shape.embedding_dim, split="none", is_exact=True))
    towers = {name: _tower(name, table) for name, table in shape.towers.items()}
    extra_prediction = _extra_prediction(shape, builder.layer(shape.layers - 1, shape.mtp_blocks))
    scalar_last = builder.last([Linear(shape.hidden, 1, (), split="none", is_exact=True)])
    first, last = builder.first(entering), builder.last(leaving)
    return Architecture(first, builder.body(), last, scalar_last, extra_prediction, towers)
