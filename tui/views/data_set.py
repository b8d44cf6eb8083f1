"""A measured data set."""

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.job import Job
from llmplan.engine.planning import plan_changed
from llmplan.engine.questions.data_set import DataSet
from llmplan.tui.render.documents import Record
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Block, Heading, Row, Span, Table, aside, columns, facts, notes

_BAR_CELLS = 30
_MICRO_BATCHES = (1, 4, 16)


def data_record(data: DataSet, seq_len: int) -> Record:
    return {
        "examples": data.examples,
        "tokens_per_example": round(data.mean, 1),
        "longest_example": data.longest,
        "truncated_share": round(data.truncated_share(seq_len), 6),
        "exact": data.is_exact,
        "seq_len": seq_len,
        "lost_token_share": round(data.lost_share(seq_len), 6),
        "padding_share": {
            **{f"micro_batch_{size}": round(data.padding_share(seq_len, size), 6) for size in _MICRO_BATCHES},
            "max": round(data.padding_share(seq_len, None), 6),
        },
        "histogram": {str(up_to): round(share, 6) for up_to, share in data.histogram()},
        "shapes": data.shapes,
        "left_out_columns": data.left_out,
        "measured_examples": data.measured,
        "tokenizer": data.tokenizer or None,
        "bad_rows": data.bad_count,
        "warnings": data_warnings(data),
    }


def data_warnings(data: DataSet) -> list[str]:
    warnings = list(data.caveats)
    if data.bad_count:
        named = "; ".join(f"{where}: {why}" for where, why in data.first_bad)
        more = "; and more" if data.bad_count > len(data.first_bad) else ""
        about = "about " if data.is_sampled else ""
        warnings.append(f"Left out {about}{fmt.counted(data.bad_count, 'bad row')}. At {named}{more}.")
    return warnings


def _summary(data: DataSet, seq_len: int) -> Table:
    counted = f"counted with {data.tokenizer}" if data.tokenizer else "estimated"
    sample = f", in a sample of {data.measured:,}" if data.is_sampled else ""
    cut = "very few" if data.longest > seq_len else "nothing"
    if share := data.truncated_share(seq_len):
        cut = f"{fmt.percent(share)} of the examples, which lose {fmt.percent(data.lost_share(seq_len))} of all tokens"
    return facts(
        ("Examples", f"{data.examples:,} ({fmt.listed(data.shapes, 'and')})"),
        ("Tokens", f"mean {fmt.figure(data.mean)}, longest {data.longest:,}; {counted}{sample}"),
        *([("Not counted", fmt.listed([name[:30] for name in data.left_out], "and"))] if data.left_out else []),
        (f"Cut at {seq_len:,}", cut),
    )


def _histogram(data: DataSet, seq_len: int) -> Table:
    bins = data.histogram()
    tallest = max(share for _, share in bins)
    rows = []
    for up_to, share in bins:
        cells = max(1, round(_BAR_CELLS * share / tallest)) if share else 0
        is_cut = up_to > seq_len and data.longest > seq_len
        bar = Span("▒" * cells + " cut", "yellow") if is_cut and cells else Span("█" * cells, "cyan")
        rows.append(Row([f"{up_to:,}", fmt.percent(share), bar]))
    return Table(columns("up to", "share", "<"), rows)


def _padding(data: DataSet, job: Job) -> Table:
    seq_len, pinned = job.data.seq_len, job.scenario.micro_batch
    rows = [
        Row([f"the longest in a micro-batch of {size}", fmt.percent(data.padding_share(seq_len, size))],
            is_marked=size == pinned and job.data.filling == "longest")
        for size in sorted({*_MICRO_BATCHES, pinned or 1})
    ]  # fmt: skip
    whole = fmt.percent(data.padding_share(seq_len, None))
    rows.append(Row([f"seq_len, {seq_len:,}", whole], is_marked=job.data.filling == "max"))
    return Table(columns("<without packing, padded to", "padding, which packing saves"), rows)


def _times(job: Job) -> list[Block]:
    rows = []
    for label, packing in (("packed", True), ("not packed", False)):
        planned = plan_changed(job, packing=packing)
        if prediction := planned and planned.prediction:
            cells: list[str | Span] = [label, headline.time_range(prediction), headline.memory_cell(prediction.memory)]
            rows.append(Row(cells, is_marked=packing == job.scenario.packing))
    if not rows:
        return []
    return [
        Heading(f"{job.model.name} on {job.cluster.label}, with these lengths"),
        Table(columns("<", "<time", "<GiB on a GPU"), rows),
        aside("Packed, a step holds more examples, so there are fewer steps."),
    ]


def data_view(data: DataSet, job: Job) -> list[Block]:
    """`job` has this data's keys. It is planned packed and not, so this is not for the keys' thread."""
    lengths: list[Block] = [
        _summary(data, job.data.seq_len),
        *notes(data_warnings(data)),
        Heading("Lengths, in tokens"),
        _histogram(data, job.data.seq_len),
    ]
    if job.scenario.generates:
        return [*lengths, aside("This run generates its responses, so it takes only the lengths of prompts alone.")]
    times = _times(job) if job.scenario.has("model", "params") else []
    return [*lengths, Heading("Packing"), _padding(data, job), *times]
