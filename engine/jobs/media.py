"""An example's images and video, as tokens for the language model and patches for its tower."""

import math
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.frameworks import VisionTraits
from llmplan.engine.inputs.kinds import Pixels
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.model.architecture import architecture_of
from llmplan.engine.model.image_rules import ImageRule, shrunk
from llmplan.engine.model.shape import Model

VISION = "vision"  # the name of a model's tower for images
_COLOURS = 3
USUAL_IMAGE_SIZE = Pixels(1024, 1024)
USUAL_FRAME_SIZE = Pixels(1280, 720)


class Views(NamedTuple):
    """Of one kind: images, or a video's frames in the groups that the tower takes."""

    number: float = 0
    tokens: int = 0  # of each
    padded_tokens: int = 0  # that the tower works on


class Media(NamedTuple):
    images: Views = Views()
    video: Views = Views()

    @property
    def tokens(self) -> float:
        return sum(views.number * views.tokens for views in self)


def image_rule_of(model: Model, catalog: Catalog) -> ImageRule | None:
    """Rules go by the language model's family, which LLaVA shares with Mistral. So its tokens must be the tower's."""
    rule, tower = catalog.image_rule(model.family), architecture_of(model.shape).towers[VISION].shape
    token_values = tower.patch_values * tower.patches_per_token
    return rule if rule and token_values % (_COLOURS * rule.token_side**2) == 0 else None


class MediaSizer:
    """The trainer's caps, and then the processor's rule. Without a rule, every image is the tower's usual."""

    def __init__(self, scenario: Scenario, catalog: Catalog, model: Model, traits: VisionTraits) -> None:
        self._usual_tokens = architecture_of(model.shape).towers[VISION].shape.image_tokens
        self._rule, self.traits = image_rule_of(model, catalog), traits
        self.image_max_pixels = scenario.image_max_pixels or traits.image_max_pixels
        self.video_max_pixels = scenario.video_max_pixels or traits.video_max_pixels

    def _views(self, number: float, size: Pixels, rule: ImageRule, max_pixels: int) -> Views:
        if max_pixels and rule.kind == "area" and not self.traits.resizes_first:
            rule = rule.within(max_pixels / rule.token_side**2)
        elif max_pixels:
            size = shrunk(size, max_pixels)
        tokens = rule.tokens(size)
        return Views(number, tokens, rule.most_tokens if rule.kind == "budget" else tokens)

    def images(self, number: float, size: Pixels | None) -> Views:
        if self._rule is None:
            return Views(number, self._usual_tokens, self._usual_tokens)
        return self._views(number, size or USUAL_IMAGE_SIZE, self._rule, self.image_max_pixels)

    def video(self, frames: float, size: Pixels | None) -> Views:
        if self._rule is None or not frames:
            return self.images(frames, size)
        number = math.ceil(frames / self._rule.frames_per_view)
        rule = self._rule.for_video(number)
        if self.traits.frame_max_tokens and rule.kind == "area" and not self.video_max_pixels:
            rule = rule.within(self.traits.frame_max_tokens)
        return self._views(number, size or USUAL_FRAME_SIZE, rule, self.video_max_pixels)


def media_of(scenario: Scenario, catalog: Catalog, model: Model, traits: VisionTraits) -> Media:
    count, frames = scenario.images_per_example, scenario.video_frames
    if not count and not frames:
        return Media()
    if VISION not in model.shape.towers:
        raise InputError("this model has no vision tower", "images_per_example" if count else "video_frames")
    if image_rule_of(model, catalog) is None and (scenario.image_size or scenario.video_size):
        key = "image_size" if scenario.image_size else "video_size"
        raise InputError("how this model's processor sizes an image is not known; set image_tokens instead", key)
    sizer = MediaSizer(scenario, catalog, model, traits)
    images = sizer.images(count, scenario.image_size)
    if tokens := scenario.image_tokens:
        images = Views(count, tokens, tokens)
    return Media(images, sizer.video(frames, scenario.video_size))
