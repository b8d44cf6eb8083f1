"""How a model's processor turns an image or a frame into tokens. catalogs/data/images.toml has each family's sizes.

The rules are those of transformers 5.27's image and video processors. The few markers around an image are left out.
"""

import math
from typing import Literal, NamedTuple

from llmplan.engine.inputs.kinds import Pixels


def shrunk(size: Pixels, max_pixels: float) -> Pixels:
    """By area, keeping its shape."""
    scale = min(1, math.sqrt(max_pixels / (size.width * size.height)))
    return Pixels(max(1, int(size.width * scale)), max(1, int(size.height * scale)))


class ImageRule(NamedTuple):
    kind: Literal["area", "longest side", "budget", "tiles", "one view"]
    token_side: int  # in pixels
    most_tokens: int
    least_tokens: int = 1
    tile_side: int = 0  # in pixels
    rounds_up: bool = False  # each side to whole tokens; otherwise to the nearest
    frames_per_view: int = 1  # that become one set of tokens
    most_frame_tokens: int = 0  # where it differs from an image's
    most_video_tokens: int = 0  # over all the frames

    def _by_area(self, size: Pixels) -> int:
        sides = [side / self.token_side for side in size]
        tokens = math.prod(max(1, math.ceil(side) if self.rounds_up else round(side)) for side in sides)
        if tokens > self.most_tokens:
            return self._filling(size)
        if tokens < self.least_tokens:
            scale = math.sqrt(self.least_tokens / math.prod(sides))
            return math.prod(math.ceil(side * scale) for side in sides)
        return tokens

    def _filling(self, size: Pixels) -> int:
        """Scaled up or down to the largest grid within most_tokens."""
        scale = math.sqrt(self.most_tokens / (size.width * size.height))
        return math.prod(max(1, math.floor(side * scale)) for side in size)

    def _by_longest_side(self, size: Pixels) -> int:
        scale = min(1, math.sqrt(self.most_tokens) * self.token_side / max(size))
        return math.prod(max(1, math.ceil(math.floor(side * scale) / self.token_side)) for side in size)

    def _by_tiles(self, size: Pixels) -> int:
        """The grid that enlarges the image least or, failing that, shrinks it least. Several tiles add an overview."""
        tile_tokens = (self.tile_side // self.token_side) ** 2
        most_tiles = self.most_tokens // tile_tokens - 1
        grids = ((wide, high) for wide in range(1, most_tiles + 1) for high in range(1, most_tiles // wide + 1))
        fits = [(self.tile_side * min(wide / size.width, high / size.height), wide * high) for wide, high in grids]
        _, tiles = min(fits, key=lambda fit: (fit[0] < 1, abs(fit[0] - 1), fit[1]))
        return tile_tokens * (tiles + 1 if tiles > 1 else 1)

    def tokens(self, size: Pixels) -> int:
        if self.kind == "one view":
            return self.most_tokens
        rules = {
            "area": self._by_area,
            "longest side": self._by_longest_side,
            "budget": self._filling,
            "tiles": self._by_tiles,
        }
        return rules[self.kind](size)

    def within(self, most_tokens: float) -> "ImageRule":
        most_tokens = max(1, min(self.most_tokens, math.floor(most_tokens)))
        return self._replace(most_tokens=most_tokens, least_tokens=min(self.least_tokens, most_tokens))

    def for_video(self, views: float) -> "ImageRule":
        rule = self._replace(least_tokens=1).within(self.most_frame_tokens or self.most_tokens)
        return rule.within(self.most_video_tokens / views) if self.most_video_tokens else rule
