"""The answer in a few lines, and the phrases that other views share with it."""

from llmplan.engine import formatting as fmt
from llmplan.engine.facts.tariffs import DOLLARS
from llmplan.engine.inputs.budgets import GPU_HOURS
from llmplan.engine.jobs.job import Job
from llmplan.engine.memory.peak import Memory
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.probing.limits import deserves_trial, most_trial_gpu_hours
from llmplan.engine.rules import rule_of
from llmplan.tui.views.blocks import Span

_VERDICT_STYLES = {"fits": "good", "tight": "warn", "no": "bad"}
_DOT = Span("  ·  ", "dim")
_UNSEEN_CHANGE = 0.0005  # it would show as 0.0%
_TIMES_FROM = 3  # a larger change reads better as a multiple


def _is_likely_over(memory: Memory) -> bool:
    return memory.verdict == "tight" and memory.peak_gib > memory.capacity_gib


def verdict(memory: Memory) -> Span:
    words = {"fits": "Fits", "tight": "Tight", "no": "Does not fit"}[memory.verdict]
    if _is_likely_over(memory):
        words = "Tight, likely won't fit"
    if memory.refusal and memory.peak_gib <= memory.capacity_gib:
        words = "The engine won't start"
    return Span(words, _VERDICT_STYLES[memory.verdict])


def memory_cell(memory: Memory) -> Span:
    word = "over" if _is_likely_over(memory) else memory.verdict
    return Span(f"{fmt.figure(memory.peak_gib)} {word}", _VERDICT_STYLES[memory.verdict])


def time_range(prediction: Prediction) -> str:
    return fmt.duration_range(prediction.time.seconds, prediction.time.low, prediction.time.high)


def usd_range(usd: float | None, low: float | None, high: float | None) -> str:
    """$250k (203k–310k)."""
    if usd is None or low is None or high is None or low == high:
        return fmt.usd(usd)
    expected, cheap, dear = (fmt.usd(each)[1:] if high < 100 else fmt.compact(each) for each in (usd, low, high))
    return f"${expected} ({cheap}–{dear})"


def cost_range(prediction: Prediction) -> str:
    return usd_range(prediction.usd, prediction.usd_low, prediction.usd_high)


def mfu_text(job: Job, mfu: float) -> str:
    """An MFU means little without the peak and the FLOP count behind it."""
    peak = f"{job.cluster.training_tflops:g} dense 16-bit TFLOPS"
    return f"{fmt.percent(mfu)} of {peak}, at {fmt.compact(job.flops_per_token)} causal FLOPs a token"


def batch_text(job: Job, prediction: Prediction) -> str:
    layout, data = prediction.layout, job.data
    if not job.objective.trains:
        return fmt.counted(data.global_batch, "sequence")
    product = f"micro-batch {layout.micro_batch} × accumulation {layout.accumulation:,} × dp {layout.dp:,}"
    if data.is_generated:
        updates = fmt.counted(round(data.updates_per_step, 2), "update")
        return f"{updates} a step, of {data.global_batch:,} sequences = {product}"
    up_to = "up to " if data.rows_may_be_short else ""
    return f"{data.global_batch:,} {job.objective.kind.example_name} of {up_to}{data.seq_len:,} = {product}"


def price_of(job: Job) -> str:
    if (price := job.price) is None:
        return "no price; set usd_per_gpu_hour"
    is_typed = price.seller == "your price" and not price.date
    source = price.seller if is_typed else f"{price.seller}, {price.date or 'undated'}"
    return f"{fmt.usd(price.usd_per_gpu_hour)} per GPU-hour ({source})"


def change(new: float | None, old: float | None) -> str:
    if not new or not old:
        return "–"
    ratio = new / old
    if abs(ratio - 1) < _UNSEEN_CHANGE:
        return "same"
    return f"{ratio - 1:+.1%}" if new < _TIMES_FROM * old else f"{ratio:,.1f}×"


def rule_line(job: Job) -> list[Span]:
    rule, cluster = rule_of(job), job.cluster
    work = f"6 × {fmt.compact(job.active_params)} × {fmt.compact(job.data.tokens)} = {fmt.scientific(rule.flops)} FLOPs"
    rate = f"{cluster.rule_tflops:g} TFLOPS × {fmt.percent(job.scenario.mfu)} × {cluster.gpus:,}"
    return [
        Span("Rule ", "dim"),
        Span(f"{work} ÷ ({rate}) = "),
        Span(fmt.duration(rule.seconds), "bold"),
    ]


def _speed_source(job: Job, prediction: Prediction) -> list[Span]:
    if job.scenario.measured_tokens_per_s_per_gpu:
        return [_DOT, Span("measured speed", "warn")]
    if job.scenario.speed_factor:
        return [_DOT, Span(f"speed ×{job.scenario.speed_factor:g}", "warn")]
    if count := prediction.speed.site_runs:
        return [_DOT, Span(f"from {fmt.counted(count, 'run')} here", "dim")]
    return [_DOT, Span("no evidence", "warn")] if prediction.speed.evidence.level == "none" else []


def trainer_text(job: Job) -> str:
    recipe = job.recipe
    return recipe.framework.name + "+liger" * bool(recipe.fused_kernels and recipe.framework.models.fused_model_types)


def memory_line(planned: Plan, *, is_brief: bool = False) -> list[Span]:
    """In brief, a fine-tune goes without its MFU, and any other run without its accumulation."""
    job, prediction = planned.job, planned.prediction
    if prediction is None:
        return [Span(planned.no_layout.hint)]
    memory, layout = prediction.memory, prediction.layout
    is_fine_tune = job.recipe.is_lora or bool(job.scenario.example_count)
    line = [verdict(memory), Span(f": {fmt.figure(memory.peak_gib)} of {fmt.figure(memory.capacity_gib)} GiB")]
    if planned.fits_only_in_pure_bf16:
        line.append(Span("; fits in pure-bf16", "good"))
    if not (is_brief and is_fine_tune):
        line += [_DOT, Span(f"{fmt.percent(prediction.speed.mfu)} MFU")]
    line += [_DOT, Span(f"{trainer_text(job)}: {layout.label}")]
    if job.objective.trains and (is_fine_tune or not is_brief):
        line.append(Span(f", accumulation {layout.accumulation:,}"))
    return line


def _work_text(job: Job) -> str:
    if examples := job.scenario.example_count:
        return f"{fmt.amount(examples)} examples"
    return (
        f"{job.data.steps:,} steps" if job.objective.kind.is_reinforcement else f"{fmt.compact(job.data.tokens)} tokens"
    )


def _budget_line(job: Job, prediction: Prediction) -> list[Span]:
    gpu_hours, tariff = prediction.time.request_gpu_hours, job.tariff
    line = [Span("Budget "), Span(job.charge_text(gpu_hours), "bold"), Span(" with margins")]
    if tariff.unit == DOLLARS:
        return [*line, Span(f": {fmt.amount(gpu_hours)} GPU-hours at {fmt.usd(tariff.per_gpu_hour)}", "dim")]
    if tariff.unit != GPU_HOURS:
        return [*line, Span(f": {fmt.amount(gpu_hours)} GPU-hours", "dim")]
    return line if job.price or job.budget else [*line, Span(". For a price, set usd_per_gpu_hour", "dim")]


def prediction_lines(planned: Plan) -> list[list[Span]]:
    """Always three lines: one time, whether it fits, and one figure to budget on."""
    job, prediction = planned.job, planned.prediction
    if prediction is None:
        return [[Span(f"No layout is legal on {job.cluster.label}", "bad")], memory_line(planned), []]
    time = Span(time_range(prediction), "accent" if planned.fitting else "dim")
    where = f" for {_work_text(job)} on {job.cluster.label}" + ", if it fitted" * (prediction.memory.verdict == "no")
    budget = _budget_line(job, prediction)
    if job.cluster.nodes > 1:
        budget += [_DOT, Span(f"network {job.cluster.network_gbit_per_gpu:g} Gbit/s a GPU", "dim")]
    return [[time, Span(where), *_speed_source(job, prediction)], memory_line(planned), budget]


def trial_price(planned: Plan) -> str:
    """The most that it can be. Empty unless the plan is large enough to deserve a trial."""
    return planned.job.charge_text(most_trial_gpu_hours(planned.job)) if deserves_trial(planned) else ""


def trial_offer(planned: Plan) -> str:
    return (price := trial_price(planned)) and f"Measure it first: short trials narrow the range, for at most {price}"


def difference_line(planned: Plan, pinned: Plan) -> list[Span]:
    new, old = planned.prediction, pinned.prediction
    if new is None or old is None:
        return [Span("Against the pin ", "dim"), Span("no prediction to compare")]
    parts = (
        ("time", new.time.seconds, old.time.seconds),
        ("GPU-hours", new.time.gpu_hours, old.time.gpu_hours),
        ("cost", new.usd, old.usd),
        ("memory", new.memory.peak_gib, old.memory.peak_gib),
    )
    return [
        Span("Against the pin ", "dim"),
        Span(", ".join(f"{name} {change(a, b)}" for name, a, b in parts), "warn"),
    ]
