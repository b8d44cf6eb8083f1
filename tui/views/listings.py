"""Lists of what there is: models, GPUs and partitions."""

from collections.abc import Iterable, Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.facts.hardware import Gpu, Partition
from llmplan.engine.facts.models import Label, label_of
from llmplan.engine.model.shape import Model
from llmplan.tui.views.blocks import Block, Heading, Row, Table, aside, columns


def label_size(label: Label) -> str:
    is_moe = label.active_params < label.params
    return fmt.compact(label.params) + (f", {fmt.compact(label.active_params)} active" if is_moe else "")


def gpu_summary(gpu: Gpu) -> str:
    price = f", {fmt.usd(gpu.usd_per_hour)} an hour" if gpu.usd_per_hour else ""
    return f"{gpu.memory_gb:g} GB, {gpu.rule_tflops:g} TFLOPS{price}"


def _model_row(model: Model) -> Row:
    shape = model.shape
    sizes = (shape.layers, shape.hidden, shape.vocab, shape.experts, shape.max_seq_len)
    return Row([model.id, label_size(label_of(model)), *(f"{size:,}" if size else "–" for size in sizes)])


def models_view(models: Iterable[Model]) -> list[Block]:
    rows = [_model_row(model) for model in models]
    return [
        Heading("Models"),
        Table(columns("<Model", "Parameters", "Layers", "Hidden", "Vocabulary?", "Experts?", "Context?"), rows),
    ]


def gpu_of(partition: Partition) -> str:
    if partition.gpu:
        return partition.gpu
    if partition.candidates:
        return f"ambiguous: {fmt.listed(partition.candidates)}"
    return f"unknown: {partition.gres_type or 'no type given'}"


def limit_of(partition: Partition) -> str:
    limit = fmt.duration(partition.limit_s) if partition.limit_s else "no limit"
    return limit if partition.is_up else f"{limit}, down"


def cluster_view(partitions: Sequence[Partition]) -> list[Block]:
    rows = [
        Row(
            [
                f"{row.name} (default)" if row.is_default else row.name,
                gpu_of(row),
                *map(str, (row.gpus_per_node, row.nodes, row.nodes_up, row.nodes_idle)),
                limit_of(row),
                "" if (wait_s := row.usual_wait_s()) is None else fmt.duration(wait_s),
            ],
            style="" if row.gpu else "yellow",
        )
        for row in partitions
    ]
    blocks: list[Block] = [
        Heading("Partitions with GPUs"),
        Table(columns("<Partition", "<GPU", "Per node", "Nodes", "Up", "Idle", "Time limit", "Usual wait?"), rows),
    ]
    if not all(row.gpu for row in partitions):
        blocks.append(
            aside(
                "Settle a GPU type by setting gpu, or for everyone under [gres] or [partitions] in the site's catalog."
            )
        )
    return blocks
