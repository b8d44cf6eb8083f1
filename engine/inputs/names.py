"""Names, matched without regard to case or punctuation."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import lru_cache

# Words that leave a model's shape as it is: how it was tuned, how its weights are stored, and when it came out.
_TUNING = r"instruct|it|chat|base|pt|hf|thinking|think|reasoning|preview|sft|dpo|rl|distill(ed)?|exp|meta|nvidia|\d{4}"
_QUANTISED = r"(nv|mx)?fp[48]|int[248]|[2-8]bits?|bnb|awq|gptq|gguf|qat|nf4|w\d+a\d+|i?q\d(_\w+)?|quantized"
_STORED = r"b?f(p|loat)?(16|32)|unsloth|mlx|dynamic|unquantized|safetensors"
_SAME_SHAPE = re.compile(f"{_TUNING}|{_QUANTISED}|{_STORED}")
# These go only if the name isn't known with them: mistral-7b-v0.3 is a model of its own.
_LAST_TO_GO = re.compile(r"v\d+(\.\d+)?|coder|math")
_NOT_THE_NAME = re.compile(r"config\.json|checkpoint-\d+|snapshots|[0-9a-f]{40}|original|\.{0,2}")
_SIZE = r"[0-9][0-9.,]* *[mbt]"
_TYPO_LIKENESS = 0.75
_SMALLER_CLASSES = {"lite", "mini", "tiny", "air"}
_BEYOND_THE_BLOCKS = {
    r"(flan-|m|um|by)?t5.*|m?bart.*|whisper.*": "an encoder-decoder",
    r"llama-3\.2-\d+b-vision.*": "a model with cross-attention layers",
    r".*nemotron-(super-49b|ultra-253b|51b).*": "a model whose layers differ, built by remote code",
}


def folded(name: str) -> str:
    """`H100 SXM`, `h100_sxm` and `h100-sxm` fold to the same text."""
    return re.sub(r"[\W_]", "", name.lower())


@lru_cache(maxsize=1024)
def key_name(typed: str) -> str:
    """`Seq-Len` and `seq len` are `seq_len`."""
    return re.sub(r"[\s-]+", "_", typed.strip().lower())


def sizes_typed(text: str) -> tuple[str, str | None] | None:
    """The total and the active size of `70B` or `30B-A3B`, typed where a name was expected."""
    match = re.fullmatch(rf"({_SIZE})(?:[-_ ]*a({_SIZE}))?", text.strip().lower())
    return (match[1], match[2]) if match else None


def looks_like_size(text: str) -> bool:
    return sizes_typed(text) is not None


def sizes_in(name: str) -> set[str]:
    """Those that stand as words. Folding would take qwen3-17b for qwen3-1.7b, and these tell them apart."""
    return {word for word in re.split(r"[-\s]", name.lower()) if re.fullmatch(r"\d[\d.]+[mbt]", word)}


def _last_part(text: str) -> str:
    """Of a hub id, a link, or a path; in the Hugging Face cache too."""
    parts = [part for part in re.split(r"[/\\]", text.lower()) if not _NOT_THE_NAME.fullmatch(part)]
    return parts[-1].split("--")[-1] if parts else ""


def _words_of(text: str) -> list[str]:
    name = re.sub(r"\.(?=[a-z])|(?<!q\d)_(?![kms]\b|k_)", "-", _last_part(text))
    return re.split(r"[-\s:]+", name)


def base_names(text: str) -> Iterator[str]:
    """What a model's hub id or path may be called in a catalog, from the most exact name to the least."""
    if _last_part(text).endswith((".json", ".toml")):
        return
    yield _last_part(text)
    words = _words_of(text)
    for end in range(len(words) - 1, 0, -1):
        if not _SAME_SHAPE.fullmatch(words[end]):
            break
        yield "-".join(words[:end])
    yield (plain := plain_name(text))
    yield "-".join(word for word in plain.split("-") if not _LAST_TO_GO.fullmatch(word))


def plain_name(text: str) -> str:
    """Without its owner or folder, and the words of a variant."""
    return "-".join(word for word in _words_of(text) if not _SAME_SHAPE.fullmatch(word))


def unplannable_kind(text: str) -> str | None:
    return next((kind for names, kind in _BEYOND_THE_BLOCKS.items() if re.fullmatch(names, plain_name(text))), None)


def says_quantised(text: str) -> bool:
    return any(re.fullmatch(_QUANTISED, word) for word in _words_of(text))


def _pieces(name: str) -> list[str]:
    return re.findall(r"\d+(?:\.\d+)?(?:[bmt](?![a-z]))?|[a-z]+", name.lower()[:200])


def _is_alike(typed: str, known: str) -> bool:
    """A number or a short word is a size or a class, so only a longer word can be misspelt."""
    if typed == known:
        return True
    is_word = known.isalpha() and min(len(known), len(typed)) > (2 if typed[0] == known[0] else 3)
    return is_word and (sorted(typed) == sorted(known) or SequenceMatcher(None, typed, known).ratio() >= _TYPO_LIKENESS)


def may_mean(typed: str, known: str) -> bool:
    """Whether `typed` is `known` with parts left out, or a word misspelt; never with another number or class."""
    pieces, remaining = _pieces(typed), iter(_pieces(known))
    is_unfinished = bool(pieces) and pieces[-1].isalpha() and len(pieces[-1]) > 2

    def is_found(position: int, piece: str) -> bool:
        may_continue = is_unfinished and position == len(pieces) - 1
        return any(_is_alike(piece, other) or (may_continue and other.startswith(piece)) for other in remaining)

    if _SMALLER_CLASSES & (set(_pieces(known)) - set(pieces)):
        return False
    return len(folded(typed)) > 2 and bool(pieces) and all(is_found(*each) for each in enumerate(pieces))
