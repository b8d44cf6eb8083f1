"""A step is phases, each one model in one mode. Plain training has one: the update."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import VISION, Data, image_tokens_of
from llmplan.engine.jobs.lengths import Length
from llmplan.engine.model.architecture import Architecture, BuiltBlock, Layer, Tower, rules_of
from llmplan.engine.model.shape import Shape
from llmplan.engine.operations.base import Divides, Weights
from llmplan.engine.operations.setting import WHOLE, Adapters, Kernels, Setting

PHASES = ("generate", "score", "update", "sync")

# Where a phase's weights are. resident: on the card throughout. shared: they are another phase's.
# swapped: copied in from host RAM over the policy's. parked: they take turns on the card with the policy's states.
Holding = Literal["resident", "shared", "swapped", "parked"]


class Mode(NamedTuple):
    is_trained: bool = False
    adapters: Adapters | None = None
    is_quantised: bool = False
    has_backward: bool = True
    slow_blocks: tuple[str, ...] = ()


class Part(NamedTuple):
    """A layer, as a phase runs it."""

    layer: Layer
    mode: Mode
    rows: float = 1  # for each token of text
    patches: int = 0  # in a tower: those that attend to each other

    @property
    def weights(self) -> Weights:
        return self.layer.weights(self.mode.adapters)

    def setting(self, block: BuiltBlock, kernels: Kernels, length: Length) -> Setting:
        mode = self.mode
        return Setting(
            kernels,
            self.patches or length.positions,
            self.patches or length.span,
            mode.is_trained,
            mode.adapters,
            mode.is_quantised and not self.layer.is_end,
            has_fast_kernel=block.kind not in mode.slow_blocks,
        )


@dataclass(frozen=True, eq=False)
class Phase:
    name: str
    first: tuple[Part, ...]  # on the first pipeline stage
    body: tuple[Part, ...]  # shared out among the stages
    last: tuple[Part, ...]
    model: str = "policy"
    shape: Shape | None = None  # where it is not the job's
    holding: Holding = "resident"
    logit_share: float = 1  # of the logits that plain cross-entropy holds
    epochs: int = 1  # passes over each sequence
    other_rules: tuple[Divides, ...] = ()  # of the other models that share its layout

    @cached_property
    def parts(self) -> Counter[Part]:
        """Each distinct one, with how many there are of it."""
        return Counter((*self.first, *self.body, *self.last))

    @cached_property
    def rules(self) -> tuple[Divides, ...]:
        return (*rules_of(part.layer for part in self.parts if part.rows), *self.other_rules)

    @cached_property
    def trained_params(self) -> int:
        total = 0
        for part, count in self.parts.items():
            weights = part.weights
            total += count * (weights.total if part.mode.is_trained else weights.adapters + weights.routed_adapters)
        return total

    def flops_per_token(self, kernels: Kernels, length: Length) -> float:
        return self.epochs * _flops_per_token(self, kernels, length)


@lru_cache(maxsize=64)
def _flops_per_token(phase: Phase, kernels: Kernels, length: Length) -> float:
    total = 0.0
    for part, count in phase.parts.items():
        for block in part.layer.blocks:
            setting = part.setting(block, kernels, length)
            for operation in block.operations:
                cost = operation.cost(setting, WHOLE)
                total += count * part.rows * (cost.flops + (cost.backward_flops if part.mode.has_backward else 0))
    return total


class Images(NamedTuple):
    per_token: float
    tokens: int | None  # of one image
    is_tower_trained: bool


NO_IMAGES = Images(0, None, is_tower_trained=False)


def _tower_parts(tower: Tower, mode: Mode, images: Images) -> Iterator[Part]:
    shape = tower.shape
    patches = (images.tokens or shape.image_tokens) * shape.patches_per_token
    if not images.is_tower_trained:
        mode = mode._replace(is_trained=False, adapters=None, has_backward=False)
    for layer in tower.layers:
        yield Part(layer, mode, images.per_token * patches, max(1, min(patches, shape.patches_per_view or patches)))


@lru_cache(maxsize=64)
def whole_model(
    architecture: Architecture, mode: Mode, mtp_layers: int, images: Images, *, loads_towers: bool
) -> Phase:
    """As the policy's update; the other phases are changed copies of it."""
    towers: list[Part] = []
    for name, tower in architecture.towers.items():
        used = images if name == VISION else NO_IMAGES
        if used.per_token or used.is_tower_trained or loads_towers:
            towers += _tower_parts(tower, mode, used)
    last = (architecture.last, *architecture.extra_prediction * mtp_layers)
    return Phase(
        "update",
        (*towers, Part(architecture.first, mode)),
        tuple(Part(layer, mode) for layer in architecture.body),
        tuple(Part(layer, mode) for layer in last),
    )


def images_of(scenario: Scenario, architecture: Architecture, data: Data) -> Images:
    count = scenario.images_per_example
    if VISION not in architecture.towers:
        if count:
            raise InputError("this model has no vision tower", "images_per_example")
        return NO_IMAGES
    image_tokens = image_tokens_of(scenario, architecture)
    if image_tokens > data.mean_example:
        raise InputError(
            f"the images take {image_tokens:,.0f} tokens, more than an example's {data.mean_example:,.0f}; "
            "count them in tokens_per_example and seq_len, or lower image_tokens",
            "images_per_example",
        )
    example_positions = data.seq_len if data.filling == "max" else data.mean_example
    return Images(count / example_positions, scenario.image_tokens, scenario.train_vision)
