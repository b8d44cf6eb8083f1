"""Fits the estimate of tokens to real tokenizers, and prints its errors on texts that were kept out of the fit.

    python scripts/fit_tokens.py FOLDER > catalogs/data/tokenizers.toml

FOLDER holds tokenizers/NAME.{json,tiktoken,model}, and UTF-8 texts in fitted/ and held_out/.
docs/importing.md names them.
It needs scipy, tokenizers, tiktoken and sentencepiece.
"""

import base64
import sys
from collections.abc import Callable, Sized
from pathlib import Path

import sentencepiece
import tiktoken
import tomli_w
from scipy.optimize import nnls
from tokenizers import Tokenizer

from llmplan.catalogs.readers.datasets.estimate import FEATURES, TokenEstimate, features_of

Encoder = Callable[[str], Sized]

_PIECE_CHARS, _PIECES_OF_A_TEXT = 1500, 200
# GPT-4's rule for where a token may start. Qwen and Mistral take digits singly.
_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)
_SINGLE_DIGITS = ("Qwen", "Mistral")


def load(path: Path) -> tuple[Encoder, int]:
    """With the size of its vocabulary."""
    if path.suffix == ".json":
        tokenizer = Tokenizer.from_file(str(path))
        return lambda text: tokenizer.encode(text, add_special_tokens=False), tokenizer.get_vocab_size()
    if path.suffix == ".model":
        pieces = sentencepiece.SentencePieceProcessor(model_file=str(path))
        return pieces.encode, pieces.vocab_size()
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, path.read_text().splitlines())}
    pattern = _SPLIT.replace("DIGITS", "" if path.stem.startswith(_SINGLE_DIGITS) else "{1,3}")
    encoding = tiktoken.Encoding(path.stem, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return encoding.encode_ordinary, len(ranks)


def pieces_of(path: Path) -> list[str]:
    text = path.read_text("utf-8")
    stride = max(_PIECE_CHARS, len(text) // _PIECES_OF_A_TEXT)
    return [text[at : at + _PIECE_CHARS] for at in range(0, len(text) - _PIECE_CHARS, stride)]


def fitted(encode: Encoder, pieces: list[str]) -> tuple[float, ...]:
    """Least squares of each piece's relative error."""
    rows = [[count / tokens for count in features_of(piece)] for piece in pieces if (tokens := len(encode(piece)))]
    return tuple(round(float(weight), 3) for weight in nnls(rows, [1] * len(rows))[0])


def main(folder: Path) -> None:
    pieces = [piece for path in sorted((folder / "fitted").iterdir()) for piece in pieces_of(path)]
    tables = {}
    for path in sorted((folder / "tokenizers").iterdir()):
        encode, vocab = load(path)
        estimate = TokenEstimate(path.stem, vocab, fitted(encode, pieces))
        tables[path.stem] = {"vocab": vocab, **dict(zip(FEATURES, estimate.weights, strict=True))}
        for text in sorted((folder / "held_out").iterdir()):
            whole = "".join(pieces_of(text))
            print(
                f"{path.stem}, {text.stem}: {estimate.tokens_in(whole) / len(encode(whole)) - 1:+.0%}", file=sys.stderr
            )
    print("# Tokens for each kind of character. Written by scripts/fit_tokens.py.\n")
    print(tomli_w.dumps(tables), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
