"""Counts tokens with a model's tokenizer.json, or estimates them."""

import re
from collections.abc import Callable, Iterator, Sized
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from llmplan.catalogs.readers.datasets.estimate import estimate_for
from llmplan.catalogs.readers.datasets.media import MediaCounter
from llmplan.catalogs.readers.huggingface.finding import hub_cache
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.jobs.media import VISION

TOKENIZER_FILE = "tokenizer.json"
# A tokenizer needs some hundred bytes for each token, so a long text goes in pieces that are cut before a word.
_PIECE_CHARS = 2**16
_PIECE = re.compile(rf"(?s).{{1,{_PIECE_CHARS}}}\Z|.{{1,{_PIECE_CHARS}}}(?<=\S)(?= \S)|.{{{_PIECE_CHARS}}}")
# How much text each way of counting gets through in a few seconds.
_ESTIMATE_SAMPLE_BYTES = 2**24
_EXACT_SAMPLE_BYTES = 2**23

_USUAL_VOCAB = 128_256  # Llama 3's


class TokenCounter(NamedTuple):
    tokens_in: Callable[[str], float]
    sample_bytes: int
    source: str = ""  # empty for the estimate
    why_estimated: str = ""
    media: MediaCounter | None = None  # where the model takes images


def _estimate(why: str, vocab: int) -> TokenCounter:
    estimate = estimate_for(vocab)
    why = f"by a tokenizer of like size ({estimate.name}), as {why}"
    return TokenCounter(estimate.tokens_in, _ESTIMATE_SAMPLE_BYTES, why_estimated=why)


def _encoder(path: Path) -> Callable[..., Sized]:
    """It neither cuts nor pads, whatever the file asks for. transformers holds many users to tokenizers 0.x."""
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):
        return partial(tokenizer.compile().encode, padding=None, truncation=None)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return partial(tokenizer.encode)


def _exact(path: Path) -> TokenCounter:
    try:
        encode = _encoder(path)
    except ImportError:
        raise InputError(
            f"reading {path} needs tokenizers: install llmplan with its data extra (install.sh --data)"
        ) from None
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{path} is not a tokenizer.json that can be read ({str(error)[:200]})") from None

    def tokens_in(text: str) -> int:
        whole = text.encode(errors="replace").decode()  # JSON may hold half of a surrogate pair
        pieces = _PIECE.findall(whole) if len(whole) > _PIECE_CHARS else [whole]
        return sum(len(encode(piece, add_special_tokens=False)) for piece in pieces)

    return TokenCounter(tokens_in, _EXACT_SAMPLE_BYTES, str(path))


def _places(model: str, folder: Path) -> Iterator[Path]:
    """Beside the model's config.json, then in the hub's cache under its id or, from any owner, its name."""
    path = folder / Path(model).expanduser()
    yield (path.parent if path.is_file() else path) / TOKENIZER_FILE
    ending = "--" + model.lower().replace("/", "--")
    for repository in sorted(hub_cache().expanduser().glob("models--*")):
        if repository.name.lower().endswith((ending, f"{ending}-instruct")):
            yield from repository.glob(f"snapshots/*/{TOKENIZER_FILE}")


def counter_for(model: str | None, folder: Path, given: Path | None = None, vocab: int = _USUAL_VOCAB) -> TokenCounter:
    """`given` is a tokenizer.json or its folder, and must work. The model's own is used if it is on disk."""
    found = given / TOKENIZER_FILE if given and given.is_dir() else given
    if found is None and model:
        with suppress(OSError, RuntimeError, ValueError):  # a name too long for a path, or ~ of no user
            found = next(filter(Path.is_file, _places(model, folder)), None)
    if found is None:
        return _estimate(f"no {TOKENIZER_FILE} for {model} is on disk" if model else "no model is set", vocab)
    try:
        return _exact(found)
    except InputError as error:
        if given:
            raise
        return _estimate(str(error), vocab)


def counter_of(job: Job, folder: Path, given: Path | None = None) -> TokenCounter:
    """For one pass over a data set: of its text and, for a model with a vision tower, of its images and video."""
    counter = counter_for(job.scenario.model, folder, given, job.shape.vocab)
    return counter._replace(media=MediaCounter(job)) if VISION in job.shape.towers else counter
