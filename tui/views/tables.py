"""The per-GPU table and the Chinchilla table."""

from collections.abc import Callable, Mapping, Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.rules import CHINCHILLA_CLUSTER_GPUS, GpuRow, chinchilla_table, per_gpu_table
from llmplan.engine.units import MONTH_S
from llmplan.tui.views.blocks import Apply, Block, Heading, Row, Table, aside, columns

Predicted = Mapping[str, float | None]  # seconds by a GPU's or a model's id, for those that have been worked out


def _fit_cell(fewest: Mapping[str, int | None], gpu_id: str) -> str:
    if gpu_id not in fewest:
        return "…"
    return "none" if (count := fewest[gpu_id]) is None else f"{count:,}"


def _predicted_cells(predicted: Predicted | None, key: str, show: Callable[[float], str], width: int) -> list[str]:
    """Of a set width, so that the table stays still as they arrive."""
    if predicted is None:
        return []
    text = "…" if key not in predicted else "won't fit" if (seconds := predicted[key]) is None else show(seconds)
    return [text.rjust(width)]


def per_gpu_view(
    job: Job, fewest: Mapping[str, int | None], rows: Sequence[GpuRow] = (), predicted: Predicted | None = None
) -> list[Block]:
    """`fewest` holds the counts that have been worked out so far."""
    work = (
        f"{fmt.compact(job.active_params)} on {fmt.compact(job.data.tokens)} tokens at "
        f"{fmt.percent(job.scenario.mfu)} MFU"
    )
    times = ["Single-card time"] if predicted is None else ["One card, by rule", "Predicted"]
    table = Table(
        columns("<GPU", "FP16 TFLOPS?", *times, "GPUs to fit"),
        [
            Row(
                [
                    f"{gpu.label} *" if gpu.trains_at_half_rate else gpu.label,
                    fmt.decimal(tflops).replace(",", ""),
                    fmt.single_card_time(seconds).rjust(22 if predicted is None else 0),
                    *_predicted_cells(predicted, gpu.id, fmt.single_card_time, 16),
                    _fit_cell(fewest, gpu.id),
                ],
                Apply(job.changes_for_gpu(gpu.id)),
                is_marked=gpu.id == job.cluster.gpu.id,
            )
            for gpu, tflops, seconds in rows or per_gpu_table(job)
        ],
    )
    remark = "* Trains at half this rate, so it takes twice as long."
    if predicted is not None:
        remark = f"* Trains at half this rate. Predicted adds up {fmt.counted(job.cluster.gpus, 'GPU')} of each type."
    return [Heading(f"Per-GPU training time: {work}"), table, aside(remark)]


def gpu_catalog_view(rows: Sequence[GpuRow]) -> list[Block]:
    table = Table(
        columns("<id", "<Name?", "Memory GB", "$/GPU-hour", "<Seller and date"),
        [
            Row(
                [
                    gpu.id,
                    gpu.name,
                    f"{gpu.memory_gb:g}",
                    fmt.usd(gpu.usd_per_hour),
                    f"{gpu.price_seller} {gpu.price_date}",
                ]
            )
            for gpu, _, _ in rows
        ],
    )
    return [Heading("The catalog; prices are examples"), table]


def chinchilla_view(job: Job, predicted: Predicted | None = None) -> list[Block]:
    gpu, scenario = job.cluster.gpu.label.removesuffix(" SXM"), job.scenario
    table = Table(
        columns(
            "<Model",
            "Tokens",
            f"1 × {gpu}",
            f"{CHINCHILLA_CLUSTER_GPUS} × {gpu}",
            *["Predicted"] * (predicted is not None),
        ),
        [
            Row(
                [
                    row.model.name,
                    f"{fmt.decimal(row.tokens / 1e9).replace(',', '')}B",
                    f"{row.single_seconds / MONTH_S:,.1f} GPU-months".rjust(22 if predicted is None else 0),
                    fmt.duration(row.cluster_seconds),
                    *_predicted_cells(predicted, row.model.id, fmt.duration, 11),
                ],
                Apply({"model": row.model.id}),
            )
            for row in chinchilla_table(job)
        ],
    )
    assumed = f"{scenario.tokens_per_param:g} tokens per parameter at {fmt.percent(scenario.mfu)} MFU"
    remark = "The last column is wall-clock time, not GPU-hours."
    if predicted is not None:
        remark = "The last two are wall-clock times: by the rule, and predicted."
    return [Heading(f"Chinchilla pretrains: {assumed}"), table, aside(remark)]
