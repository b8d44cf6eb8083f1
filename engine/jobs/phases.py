"""A step is phases, each one model in one mode. Plain training has one: the update."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.data import Data
from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.media import VISION, Media
from llmplan.engine.model.architecture import Architecture, BuiltBlock, Layer, Tower, rules_of
from llmplan.engine.model.shape import Shape
from llmplan.engine.operations.base import Divides, Weights
from llmplan.engine.operations.setting import FP32_BYTES, WHOLE, Adapters, Base, Kernels, Setting, is_quantised

PHASES = ("generate", "score", "update", "sync", "evaluate")

# Where a phase's weights are. resident: on the card throughout. shared: they are another phase's.
# swapped: copied in from host RAM over the policy's. parked: they take turns on the card with the policy's states.
Holding = Literal["resident", "shared", "swapped", "parked"]


class Mode(NamedTuple):
    is_trained: bool = False
    adapters: Adapters | None = None
    base: Base = "as used"
    has_backward: bool = True
    slow_blocks: tuple[str, ...] = ()
    trains_copy: bool = False  # of weights that stay frozen beside it, as peft's modules_to_save does


class Part(NamedTuple):
    """A layer, as a phase runs it."""

    layer: Layer
    mode: Mode
    rows: float = 1  # for each token of text
    patches: int = 0  # in a tower: those that attend to each other
    input_bytes: float = 0  # for each row, that come with the batch and stay to its end: a tower's pixels

    @property
    def weights(self) -> Weights:
        return self.layer.weights(self.mode.adapters)

    @property
    def base(self) -> Base:
        """The model's two ends are never quantised."""
        return "as used" if self.layer.is_end and is_quantised(self.mode.base) else self.mode.base

    def setting(self, block: BuiltBlock, kernels: Kernels, length: Length) -> Setting:
        mode = self.mode
        return Setting(
            kernels,
            self.patches or length.positions,
            self.patches or length.span,
            mode.is_trained,
            mode.adapters,
            self.base,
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
    micro_batch: int | None = None  # where it is not the layout's
    has_language_head: bool = True
    other_rules: tuple[Divides, ...] = ()  # of the other models that share its layout

    @cached_property
    def parts(self) -> Counter[Part]:
        """Each distinct one, with how many there are of it."""
        return Counter((*self.first, *self.body, *self.last))

    @cached_property
    def rules(self) -> tuple[Divides, ...]:
        return (*rules_of(part.layer for part in self.parts if part.rows), *self.other_rules)

    @cached_property
    def copied_params(self) -> int:
        """That are trained as copies of frozen ones. The copies are never tied."""
        return sum(part.weights.dense + part.weights.borrowed for part in self.parts if part.mode.trains_copy)

    @cached_property
    def trained_params(self) -> int:
        total = self.copied_params
        for part, count in self.parts.items():
            weights = part.weights
            if not part.mode.is_trained:
                total += count * (weights.adapters + weights.routed_adapters)
            elif not part.mode.trains_copy:
                total += count * weights.total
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
    """What the vision tower works on, counted in the tokens that it makes."""

    per_token: float  # of the whole text
    per_view: float  # that attend to each other: the mean over them all
    is_tower_trained: bool


NO_IMAGES = Images(0, 1, is_tower_trained=False)


def _tower_parts(tower: Tower, mode: Mode, images: Images) -> Iterator[Part]:
    shape = tower.shape
    patches = round(images.per_view * shape.patches_per_token)
    rows = images.per_token * shape.patches_per_token
    if not images.is_tower_trained:
        mode = mode._replace(is_trained=False, adapters=None, has_backward=False)
    patches = min(patches, shape.patches_per_view or patches)
    first, *rest = tower.layers
    yield Part(first, mode, rows, patches, FP32_BYTES * shape.patch_values)
    yield from (Part(layer, mode, rows, patches) for layer in rest)


class Ends(NamedTuple):
    has_language_head: bool = True
    mtp_layers: int = 0
    are_trained: bool = False  # beside adapters


@lru_cache(maxsize=64)
def whole_model(architecture: Architecture, mode: Mode, ends: Ends, images: Images, *, loads_towers: bool) -> Phase:
    """As the policy's update; the other phases are changed copies of it."""
    towers: list[Part] = []
    for name, tower in architecture.towers.items():
        used = images if name == VISION else NO_IMAGES
        if used.per_token or used.is_tower_trained or loads_towers:
            towers += _tower_parts(tower, mode, used)
    end_mode = mode._replace(is_trained=True, adapters=None, trains_copy=True) if ends.are_trained else mode
    last = [Part(architecture.scalar_last, mode)]
    if ends.has_language_head:
        extra = (Part(layer, mode) for layer in architecture.extra_prediction * ends.mtp_layers)
        last = [Part(architecture.last, end_mode), *extra]
    return Phase(
        "update",
        (*towers, Part(architecture.first, end_mode)),
        tuple(Part(layer, mode) for layer in architecture.body),
        tuple(last),
        has_language_head=ends.has_language_head,
    )


def images_of(scenario: Scenario, media: Media, data: Data) -> Images:
    if media.tokens > data.mean_example:
        key, smaller = ("video_frames",) * 2 if media.video.number else ("images_per_example", "image_tokens")
        raise InputError(
            f"they take {media.tokens:,.0f} tokens, more than an example's {data.mean_example:,.0f}; "
            f"count them in tokens_per_example and seq_len, or lower {smaller}",
            key,
        )
    if not (padded_tokens := sum(views.number * views.padded_tokens for views in media)):
        return NO_IMAGES._replace(is_tower_trained=scenario.train_vision)
    example_positions = data.seq_len if data.filling == "max" else data.mean_example
    per_view = sum(views.number * views.padded_tokens**2 for views in media) / padded_tokens
    return Images(padded_tokens / example_positions, per_view, scenario.train_vision)
