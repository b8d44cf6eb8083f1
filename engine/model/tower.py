"""An encoder beside the language model, which turns an image or a sound into tokens."""

from llmplan.engine.inputs.entries import Flag, Size, SizeOrZero
from llmplan.engine.model.shape import Stack


class TowerShape(Stack):
    """Its rows are patches. `first_blocks` embed them, and `last_blocks` merge them into tokens."""

    causal: Flag = False
    image_tokens: SizeOrZero = 0  # what an image usually becomes
    patches_per_token: Size = 1
    patches_per_view: SizeOrZero = 0  # that attend to each other, where an image is cut into views of one size

    @property
    def patch_values(self) -> int:
        """The pixels' values in one patch: what its first block reads."""
        widths = self.blocks.get(self.first_blocks, {}).get("widths")
        return int(widths[0]) if isinstance(widths, list | tuple) else 0

    __hash__ = Stack.__hash__
