"""The shapes of a model's parameters, from its safetensors files' headers. No weight is read."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.readers.huggingface.values import Config, json_object, size, table
from llmplan.catalogs.text import decode, read_bytes
from llmplan.engine.errors import InputError, quoted

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_LENGTH_BYTES = 8
_LFS_POINTER = b"version "
_INTEGER_BITS = {"U8": 8, "I8": 8, "I16": 16, "U16": 16, "I32": 32, "U32": 32, "I64": 64, "U64": 64}
# What quantisers store beside a matrix: bitsandbytes, GPTQ, AWQ, compressed-tensors, ModelOpt, FP8, MXFP4 and MLX.
_QUANTISERS_OWN = re.compile(
    r".*\.weight\.(absmax|quant_map|nested_\w+|quant_state\..*)"
    r"|.*[._](SCB|weight_format|qzeros|scales|biases|g_idx|weight_shape|scale_inv"
    r"|(weight|input|output|[qkv]|kv)(_global)?_(scale(_2)?|zero_point))"
)
_BUFFERS = re.compile(r".*(inv_freq|masked_bias|position_ids|\.(attn|attention)\.bias|correction_bias|expert_bias)")

Shapes = dict[str, tuple[int, ...]]


class _Stored(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


def _stored(name: str, entry: object) -> _Stored:
    shape = entry.get("shape") if isinstance(entry, dict) else None
    if not isinstance(entry, dict) or not isinstance(shape, list) or len(shape) > 8:
        raise InputError(f"the tensor {quoted(name)} has no shape")
    if not all(isinstance(length, int) and 0 <= length < 2**40 for length in shape):
        raise InputError(f"the shape of the tensor {quoted(name)} is not a list of sizes")
    return _Stored(str(entry.get("dtype")), tuple(shape))


def _header(path: Path) -> dict[str, _Stored]:
    """Empty for a file that Git LFS has not fetched."""
    try:
        with path.open("rb") as file:
            start = file.read(_LENGTH_BYTES)
            if start == _LFS_POINTER:
                return {}
            if (length := int.from_bytes(start, "little")) > MAX_HEADER_BYTES:
                raise InputError(f"its length is above the format's limit of {MAX_HEADER_BYTES // 10**6} MB")
            data = file.read(length)
        if len(start) < _LENGTH_BYTES or len(data) < length:
            raise InputError("the file ends inside it; is the download finished?")
        entries = json_object(data.decode(errors="replace"))
        return {name: _stored(name, entry) for name, entry in entries.items() if name != "__metadata__"}
    except OSError as error:
        raise InputError(f"{path.name}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path.name} has a broken header: {error}") from None


def _files(folder: Path) -> list[Path]:
    """The index's, if there is one. A folder may also hold an adapter, and a second copy in another layout."""
    found = {path.name: path for path in folder.glob("*.safetensors") if not path.name.startswith((".", "adapter"))}
    names = [name for name in found if name.startswith("model")] or list(found)
    numbered = [match for name in names if (match := re.fullmatch(r".*-\d+-of-(\d{1,6})\.safetensors", name))]
    if names and (index := folder / "model.safetensors.index.json").is_file():
        try:
            weight_map = table(json_object(decode(read_bytes(index, MAX_HEADER_BYTES))), "weight_map")
        except InputError as error:
            raise InputError(f"{index.name}: {error}") from None
        names = list(set(map(str, weight_map.values()))) or names
    elif numbered and len(numbered) < int(numbered[0][1]):
        raise InputError(f"only {len(numbered)} of its {int(numbered[0][1])} .safetensors files are here")
    if missing := sorted(set(names) - set(found)):
        raise InputError(f"{quoted(missing[0])} is missing; is the download finished?")
    return [found[name] for name in sorted(names)]


def _bits(config: Config) -> int:
    method = table(config, "quantization_config") or table(config, "quantization")
    groups = table(method, "config_groups")
    weights = table(table(groups, next(iter(groups), "")), "weights")
    return size(method, "bits") or size(weights, "num_bits") or 4


def _unpacked(name: str, tensor: _Stored, stored: dict[str, _Stored], config: Config) -> tuple[int, ...]:
    """A quantised matrix as outputs and inputs, after any experts. Its companions say how it was packed."""
    module, shape, word_bits = name.rpartition(".")[0], tensor.shape, _INTEGER_BITS.get(tensor.dtype, 0)
    if f"{name}.absmax" in stored:  # bitsandbytes flattens it; one side is the hidden size, as a rule
        storage_bits = word_bits or (32 if tensor.dtype == "F32" else 16)
        values, hidden = math.prod(shape) * storage_bits // 4, size(config, "hidden_size") or 1
        return (values // hidden, hidden) if values % hidden == 0 else (values, 1)
    is_one_a_byte = tensor.dtype == "I8" and name.endswith(".weight") and config.get("expert_dtype") != "fp4"
    if not word_bits or len(shape) < 2 or is_one_a_byte:
        return shape
    if name.endswith("_blocks") and len(shape) > 2:  # MXFP4
        return *shape[:-2], 2 * shape[-2] * shape[-1]
    bits, scales = _bits(config), stored.get(f"{module}.scales")
    if name.endswith(".qweight") and scales and scales.shape:
        outputs = scales.shape[-1]
        return outputs, math.prod(shape) * word_bits // bits // max(1, outputs)
    if scales or f"{module}.weight_scale" in stored:
        return *shape[:-1], shape[-1] * word_bits // bits
    raise InputError(f"the tensor {quoted(name)} is packed in a way that is not understood; use the unquantised model")


def _parameters(stored: dict[str, _Stored], config: Config) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name, tensor in stored.items():
        is_index = tensor.dtype in ("BOOL", "I64")
        if not is_index and not _QUANTISERS_OWN.fullmatch(name) and not _BUFFERS.fullmatch(name):
            yield re.sub(r"\.(qweight|weight_packed)$", ".weight", name), _unpacked(name, tensor, stored, config)


def tensors_in(folder: Path, config: Config) -> Shapes:
    """Empty if the weights are not in the folder."""
    headers = [_header(path) for path in _files(folder)]
    if not all(headers):
        return {}
    return dict(_parameters({name: tensor for header in headers for name, tensor in header.items()}, config))
