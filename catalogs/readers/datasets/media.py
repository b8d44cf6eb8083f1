"""The images and video that a data set's rows name, as the tokens that a job's trainer and model make of them."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from llmplan.engine.inputs.kinds import Pixels
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.media import USUAL_IMAGE_SIZE, MediaSizer

FRAMES_PER_S = 2  # LLaMA-Factory's, qwen-vl-utils' and the Qwen3-VL processor's
_UNREAD_VIDEO_S = 30  # a judgement, with no source
_MOST_FILES_READ = 2000  # each takes a trip to the file system. Later ones are taken to be like these
_COLUMNS = {"image": ("image", "images"), "video": ("video", "videos")}
_TURNS = ("messages", "conversations", "prompt")


class Seen(NamedTuple):
    """In one row, or summed over rows."""

    images: float = 0
    image_tokens: float = 0
    frames: float = 0
    video_tokens: float = 0

    @property
    def tokens(self) -> float:
        return self.image_tokens + self.video_tokens

    def plus(self, other: "Seen", weight: float = 1) -> "Seen":
        return Seen(*(ours + weight * theirs for ours, theirs in zip(self, other, strict=True)))


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _named_in(row: Mapping[str, object], kind: str) -> Iterator[object]:
    """In a column of their own or, failing that, as parts of the messages."""
    if column := next((name for name in _COLUMNS[kind] if name in row), None):
        yield from _listed(row[column]) if column.endswith("s") or kind == "image" else [row[column]]
        return
    turns = (turn for name in _TURNS for turn in _listed(row.get(name)) if isinstance(turn, Mapping))
    for part in (part for turn in turns for part in _listed(turn.get("content")) if isinstance(part, Mapping)):
        if str(part.get("type")).startswith(kind):
            yield part.get(kind) or part.get("path") or ""


class MediaCounter:
    """Only files' headers are read. One that is not on disk has the scenario's size, or the usual one."""

    def __init__(self, job: Job) -> None:
        self._job, self._sizer = job, MediaSizer(job.scenario, job.catalog, job.model, job.recipe.framework.vision)
        self._read: dict[str, list[Seen]] = {kind: [] for kind in _COLUMNS}
        self._turn = 0
        self.unread: set[str] = set()  # the kinds of which some file could not be read

    @property
    def _unread_size(self) -> Pixels:
        """Whoever raises the cap above the usual size has images that reach it."""
        scenario = self._job.scenario
        side = math.isqrt(scenario.image_max_pixels or 0)
        return scenario.image_size or max(Pixels(side, side), USUAL_IMAGE_SIZE)

    @staticmethod
    def _file(named: object, folder: Path) -> Path | None:
        name = named.get("path") if isinstance(named, Mapping) else named
        places = (start / name for start in (folder, Path())) if isinstance(name, str) and name else ()
        return next(filter(os.path.isfile, places), None)

    def _image(self, named: object, folder: Path) -> Seen:
        import imagesize

        scenario, size = self._job.scenario, None
        with suppress(Exception):  # the library raises nothing narrower
            if (path := self._file(named, folder)) and min(sides := imagesize.get(path)) > 0:
                size = Pixels(*sides)
        if size is None and not scenario.has("image_size", "image_tokens"):
            self.unread.add("image")
        if size is None and scenario.image_tokens:
            return Seen(1, scenario.image_tokens)
        return Seen(1, self._sizer.images(1, size or self._unread_size).tokens)

    def _frames(self, named: object, folder: Path) -> float:
        from tinytag import TinyTag, TinyTagException

        if isinstance(named, list):  # of frames that were taken already
            return len(named)
        with suppress(TinyTagException, OSError):
            if (path := self._file(named, folder)) and (seconds := TinyTag.get(path, tags=False).duration):
                return max(1, int(seconds * FRAMES_PER_S))
        if not self._job.scenario.video_frames:
            self.unread.add("video")
        return self._job.scenario.video_frames or _UNREAD_VIDEO_S * FRAMES_PER_S

    def _video(self, named: object, folder: Path) -> Seen:
        frames = min(self._frames(named, folder), self._sizer.traits.most_frames)
        return Seen(frames=frames, video_tokens=self._video_tokens(frames))

    def _video_tokens(self, frames: float) -> float:
        views = self._sizer.video(frames, self._job.scenario.video_size)
        return views.number * views.tokens

    def _one(self, kind: str, named: object, folder: Path) -> Seen:
        read = self._read[kind]
        if len(read) < _MOST_FILES_READ:
            read.append(self._image(named, folder) if kind == "image" else self._video(named, folder))
            return read[-1]
        self._turn += 1
        return read[self._turn % _MOST_FILES_READ]

    def in_row(self, row: Mapping[str, object], folder: Path) -> Seen:
        seen = Seen()
        for kind in _COLUMNS:
            for named in _named_in(row, kind):
                seen = seen.plus(self._one(kind, named, folder))
        return seen

    def keys_for(self, mean: Seen) -> dict[str, object]:
        """For the tower's work. They never make more tokens than were counted."""
        keys: dict[str, object] = {}
        if mean.images:
            tokens = int(mean.image_tokens / mean.images + 1e-6)
            keys |= {"images_per_example": round(mean.images, 3), "image_tokens": tokens}
        frames = round(mean.frames)
        while frames and self._video_tokens(frames) > mean.video_tokens + 1:
            frames -= 1
        return keys | ({"video_frames": frames} if frames else {})

    def caveats(self) -> Iterator[str]:
        if "image" in self.unread:
            width, height = self._unread_size
            yield f"Some images could not be read here, and are taken to be {width}x{height}; set image_size if not."
        if "video" in self.unread:
            seconds = _UNREAD_VIDEO_S
            yield f"Some videos could not be read here, and are taken to last {seconds} s; set video_frames if not."
