"""An unknown family's Shape, built from the names and shapes of its parameters."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from llmplan.catalogs.readers.huggingface.headers import Shapes
from llmplan.catalogs.readers.huggingface.unknown import is_causal
from llmplan.catalogs.readers.huggingface.values import Config, Fields, is_on, needed, size
from llmplan.engine.errors import InputError
from llmplan.engine.model.shape import shortest_pattern

_TOWER = re.compile(r"vision|visual|audio|speech|image_|multi_modal|mm_projector|(^|\.)(mlp1|connector)\.")
_PREDICTION = re.compile(r"(^|\.)(mtp|nextn)[._]")
_IN_LAYER = re.compile(r"(.*?)\.(\d{1,9})\.(.*)")
_OUTPUT = re.compile(r"(.*\.)?(lm_head|embed_out|output|head|output_layer|unembed)\.weight")
_ROUTED = re.compile(r"(.*?(?<!shared_)(?<!shared\.)experts)\.(?:(\d+)\.)?(.*)")
_RECURRENT = re.compile(r"(?i)a_log|dt_bias|time_decay")
_TARGETS = {
    "q k v": r"w?qkv(_proj)?|query_key_value|c_attn|w_pack",
    "q": r"q(_[ab])?_proj|wq|query|q|q_lin",
    "k v": r"kv_.*",
    "k": r"k_proj|wk|key|k|k_lin",
    "v": r"v_proj|wv|value|v|v_lin",
    "o": r"(o|out)_proj|wo|dense|o|out_lin",
    "gate up": r"gate_up_proj|input_linear",
    "gate": r"gate_proj|w1",
    "up": r"up_proj|w3|c_fc|fc1|fc_in|dense_h_to_4h",
    "down": r"down_proj|w2|c_proj|fc2|fc_out|dense_4h_to_h|output_linear",
}
_MOST_LOOSE_PARAMS = 10**9  # that one table of a block holds

Matrix = tuple[int, int, str]


def _total(tensors: Shapes) -> int:
    return sum(map(math.prod, tensors.values()))


def _norms(tensors: Shapes, hidden: int) -> int:
    return sum("norm" in name and "bias" not in name and shape == (hidden,) for name, shape in tensors.items())


def _matrix(name: str, shape: tuple[int, ...], hidden: int) -> Matrix:
    """Files differ in which side they store first, so a known matrix is turned to face the stream as it should."""
    leaf = name.removesuffix(".weight").removesuffix("_blocks").rpartition(".")[2].lower()
    target = next((target for target, names in _TARGETS.items() if re.fullmatch(names, leaf)), "other")
    outputs, inputs = shape
    faces_wrongly = inputs == hidden if target in ("o", "down") else outputs == hidden and target != "other"
    return (outputs, inputs, target) if faces_wrongly else (inputs, outputs, target)


def _is_matrix(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and min(shape) > 0 and "embed" not in name and not _RECURRENT.search(name)


def _experts(tensors: Shapes, config: Config, hidden: int) -> Fields | None:
    """They are stored one by one, or stacked in tensors of three dimensions."""
    numbers, matrices = set(), []
    for name, shape in tensors.items():
        if (match := _ROUTED.fullmatch(name)) and match[2]:
            numbers.add(int(match[2]))
            matrices += [_matrix(name, shape, hidden)] if match[2] == "0" and _is_matrix(name, shape) else []
        elif len(shape) == 3 and shape[1] > 1 and (match or shape[0] == size(config, "num_experts")):
            numbers.add(shape[0] - 1)
            matrices.append(_matrix(name, shape[1:], hidden))
    if not matrices:
        return None
    if not 0 < size(config, "num_experts_per_tok") <= max(numbers) + 1:
        raise InputError(
            f"its weights have {max(numbers) + 1} experts, and num_experts_per_tok should say how many run"
        )
    return {"kind": "tensors", "matrices": matrices, "copies": max(numbers) + 1}


def _blocks(tensors: Shapes, config: Config, hidden: int) -> Iterator[Fields]:
    """Of one layer: its experts, and each of its other modules that has matrices."""
    if experts := _experts(tensors, config, hidden):
        yield experts
    modules: dict[str, Shapes] = defaultdict(dict)
    for name, shape in tensors.items():
        if not (experts and _ROUTED.fullmatch(name)):
            modules[name.partition(".")[0]][name] = shape
    for module, own in sorted(modules.items()):
        if matrices := [_matrix(name, shape, hidden) for name, shape in own.items() if _is_matrix(name, shape)]:
            attends = "att" in module and not any(map(_RECURRENT.search, own))
            yield {"kind": "tensors", "matrices": sorted(matrices), "attends": attends}


class _Tables:
    """Gives each distinct block a name."""

    def __init__(self) -> None:
        self.blocks: dict[str, Fields] = {}

    def name(self, block: Fields) -> str:
        name = next((name for name, other in self.blocks.items() if other == block), f"block{len(self.blocks)}")
        self.blocks[name] = block
        return name

    def loose(self, params: int) -> list[str]:
        """Weights that take memory but no FLOPs."""
        if params > 100 * _MOST_LOOSE_PARAMS:
            raise InputError("most of its weights are not in matrices that are understood")
        sizes = [_MOST_LOOSE_PARAMS] * (params // _MOST_LOOSE_PARAMS) + [params % _MOST_LOOSE_PARAMS]
        return [self.name({"kind": "projection", "other_params": each}) for each in sizes]

    def layer(self, tensors: Shapes, config: Config, hidden: int, norms: int) -> str:
        blocks = list(_blocks(tensors, config, hidden))
        counted = sum(block.get("copies", 1) * i * o for block in blocks for i, o, _ in block["matrices"])
        if (loose := _total(tensors) - counted - norms * hidden) < 0:
            raise InputError("its experts differ in size, or some are missing")
        return " ".join([*map(self.name, blocks), *self.loose(loose)])


def _layers(tensors: Shapes, most: int) -> tuple[list[Shapes], Shapes]:
    """The largest numbered stack, less any layers past `most`, which predict further tokens; and all the rest."""
    stacks: dict[str, dict[int, Shapes]] = defaultdict(lambda: defaultdict(dict))
    for name, shape in tensors.items():
        if match := _IN_LAYER.fullmatch(name):
            stacks[match[1]][int(match[2])][match[3]] = shape
    if not stacks:
        raise InputError("its weights have no numbered layers")
    prefix = max(stacks, key=lambda name: sum(map(_total, stacks[name].values())))
    if most and len(stacks[prefix]) < most:
        raise InputError(f"its weights have {len(stacks[prefix])} layers, and num_hidden_layers says {most}")
    rest = {name: shape for name, shape in tensors.items() if not re.match(rf"{re.escape(prefix)}\.\d+\.", name)}
    return [layer for _, layer in sorted(stacks[prefix].items())][: most or None], rest


def tower_fields(tensors: Shapes) -> dict[str, Fields]:
    """Whatever sees or hears, as weights alone: nothing says how it runs."""
    if not (params := _total({name: shape for name, shape in tensors.items() if _TOWER.search(name)})):
        return {}
    tables = _Tables()
    nothing = {"layers": 1, "hidden": 1, "heads": 1, "ffn": 1, "norms_per_layer": 0, "outer_norms": 0}
    return {"other": nothing | {"pattern": [" ".join(tables.loose(params))], "blocks": tables.blocks}}


def _ends(rest: Shapes, config: Config, hidden: int) -> tuple[Fields, int]:
    """With the parameters that are left over. A tied output layer may be stored or not."""
    output = next((name for name, shape in rest.items() if _OUTPUT.fullmatch(name) and len(shape) == 2), None)
    tables: list[tuple[int, ...]] = [shape for name, shape in rest.items() if name != output and len(shape) == 2]
    tables = [shape for shape in tables if shape[1] == hidden] or ([rest[output]] if output else [])
    if not tables:
        raise InputError(f"its weights have no embedding as wide as hidden_size ({hidden:,})")
    vocab, _ = embedding = max(tables)
    is_stored_twice = output is not None and rest[output] == embedding and list(rest.values()).count(embedding) > 1
    is_tied = not is_stored_twice or is_on(config, "tie_word_embeddings")
    left_over = _total(rest) - vocab * hidden * (2 if is_stored_twice else 1) - _norms(rest, hidden) * hidden
    return {"vocab": vocab, "tied_embeddings": is_tied, "outer_norms": _norms(rest, hidden)}, max(0, left_over)


def _hidden(tensors: Shapes, config: Config) -> int:
    """The embedding's width, where the file has its own word for this."""
    tables = [shape for name, shape in tensors.items() if len(shape) == 2 and re.search("emb|wte", name)]
    return size(config, "hidden_size") or max(tables, default=(0, 0))[1] or needed(config, "hidden_size")


def fields_from_tensors(tensors: Shapes, config: Config) -> Fields:
    own = {name: shape for name, shape in tensors.items() if not _TOWER.search(name) and not _PREDICTION.search(name)}
    hidden, heads = _hidden(own, config), size(config, "num_attention_heads") or 1
    layers, rest = _layers(own, size(config, "num_hidden_layers"))
    norms = min(_norms(layer, hidden) for layer in layers)
    tables = _Tables()
    pattern = [tables.layer(layer, config, hidden, norms) for layer in layers]
    ends, left_over = _ends(rest, config, hidden)
    experts = max(block.get("copies", 0) for block in tables.blocks.values())
    routing = {"experts": experts, "experts_per_token": size(config, "num_experts_per_tok"), "expert_ffn": hidden}
    return {
        "layers": len(layers),
        "hidden": hidden,
        "heads": heads,
        "kv_heads": size(config, "num_key_value_heads") or heads,
        "head_dim": max(1, hidden // heads),
        "ffn": 4 * hidden,
        "causal": is_causal(config),
        "max_seq_len": size(config, "max_position_embeddings"),
        "published_mtp_layers": size(config, "num_nextn_predict_layers"),
        "norms_per_layer": norms,
        "pattern": shortest_pattern(pattern),
        "first_blocks": " ".join(tables.loose(left_over)),
        "blocks": tables.blocks,
        "towers": tower_fields(tensors),
        **ends,
        **(routing if experts else {}),
    }
