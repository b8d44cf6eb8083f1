"""A step of post-training as a timeline of its phases, and where its engines could run."""

from collections.abc import Iterator, Sequence

from llmplan.engine import formatting as fmt
from llmplan.engine.generation.engines import ROUNDS_IN_FLIGHT, rollout_of
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.placement import Placement
from llmplan.engine.speed.timeline import Timeline
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import Apply, Block, Heading, Row, Span, Table, aside, columns, facts

_WIDTH = 32
_COLOURS = {"generate": "cyan", "score": "yellow", "update": "green", "sync": "magenta", "evaluate": "blue"}
_WORDS = {
    "generate": "Generation",
    "score": "Scoring",
    "update": "The update",
    "sync": "Weight sync",
    "evaluate": "Evaluation",
}


def _starts_s(timeline: Timeline) -> dict[str, float]:
    training_from_s = 0 if timeline.overlaps else timeline.generate
    return {
        "generate": 0,
        "score": training_from_s,
        "update": training_from_s + timeline.score,
        "sync": timeline.step_s - timeline.evaluate - timeline.sync,
        "evaluate": timeline.step_s - timeline.evaluate,
    }


def _phase_rows(prediction: Prediction) -> Iterator[Row]:
    timeline, phases_gib = prediction.speed.timeline, prediction.memory.phases_gib
    for name, start_s in _starts_s(timeline).items():
        if seconds := timeline.phases_s[name]:
            start = min(_WIDTH - 1, round(_WIDTH * start_s / timeline.step_s))
            end = max(start + 1, round(_WIDTH * (start_s + seconds) / timeline.step_s))
            bar = Span("·" * start + "█" * (end - start) + "·" * (_WIDTH - end), _COLOURS[name])
            memory = fmt.figure(phases_gib[name]) if phases_gib[name] else ""
            yield Row([name, fmt.figure(seconds), fmt.percent(seconds / timeline.step_s), memory, bar])


def _bound_text(timeline: Timeline) -> str:
    if timeline.overlaps:
        side = "Generation" if timeline.generate > timeline.training_s else "Training"
        return f"{side}. The two sides overlap, so the slower one sets the step."
    longest = max(timeline.phases_s, key=timeline.phases_s.__getitem__)
    return f"{_WORDS[longest]}, at {fmt.percent(timeline.phases_s[longest] / timeline.step_s)} of the step."


def _idle_text(prediction: Prediction) -> str:
    timeline, layout = prediction.speed.timeline, prediction.layout

    def idle(busy_s: float) -> str:
        idle_s = max(0, timeline.step_s - timeline.sync - timeline.evaluate - busy_s)
        return f"{fmt.duration(idle_s)} a step ({fmt.percent(idle_s / timeline.step_s)})"

    generating = f"The {layout.rollout_gpus:,} generating GPUs wait {idle(timeline.generate)}"
    return f"{generating}, and the {layout.gpus:,} training GPUs {idle(timeline.training_s)}."


def _engine_facts(planned: Plan, prediction: Prediction) -> Iterator[tuple[str, str]]:
    job, layout, engines = planned.job, prediction.layout, planned.searcher.engines
    if engines is None or (footprint := prediction.memory.engine) is None:
        return
    responses, generation = engines.responses, engines.generation(rollout_of(layout), job)
    prompts = fmt.amount(job.data.sequences_per_step / responses.samples_per_prompt)
    lengths = f"{responses.response_tokens:,.0f} tokens on average, and {responses.max_response_tokens:,} at most"
    yield "A round", f"{prompts} prompts × {fmt.counted(responses.samples_per_prompt, 'response')} of {lengths}."
    if not responses.has_engine:
        rows = fmt.counted(round(generation.sequences), "sequence")
        yield "No engine", f"Each GPU runs model.generate on {rows}, until the longest of them has ended."
        return
    count = fmt.counted((layout.rollout_gpus or job.cluster.gpus) // layout.rollout_tp, "engine")
    held = generation.sequences * min(1, footprint.kv_cache_bytes / (generation.most_kv_cache_bytes or 1))
    room = "all" if held >= generation.sequences else f"about {max(1, held):,.0f}"
    given = fmt.counted(round(generation.sequences), "sequence")
    if prediction.speed.timeline.overlaps:
        given += f", as {ROUNDS_IN_FLIGHT} rounds are in flight"
    yield (
        "Engines",
        f"{count} of tp {layout.rollout_tp}. Each gets {given}, and its KV cache holds {room} of them at once.",
    )
    if (tail_share := generation.tail_s / generation.seconds) > 0.05:
        yield "The tail", f"{fmt.percent(tail_share)} of generation comes after nine responses in ten have ended."


def timeline_view(planned: Plan) -> list[Block]:
    """Plain training has one phase, and needs none."""
    prediction = planned.prediction
    if prediction is None or (planned.job.objective.kind.is_plain and not planned.job.data.eval_every):
        return []
    timeline = prediction.speed.timeline
    about = [("Bound by", _bound_text(timeline))] if planned.job.objective.trains else []
    about += [("Idle", _idle_text(prediction))] if timeline.is_split else []
    if every := planned.job.data.eval_every:
        once = fmt.duration(timeline.evaluate * every)
        about.append(("Evaluation", f"{once} every {fmt.counted(every, 'step')}, spread over them here."))
    return [
        Heading(f"The phases of a step: {fmt.duration(timeline.step_s)}"),
        Table(columns("<Phase", "Seconds", "Share", "GiB", "<"), list(_phase_rows(prediction))),
        facts(*about, *_engine_facts(planned, prediction)),
    ]


def _placement_row(placement: Placement, now: Prediction) -> Row:
    other = placement.prediction
    layout, timeline = other.layout, other.speed.timeline
    where = "colocated"
    if timeline.is_split:
        how = "overlapped" if timeline.overlaps else "in turn"
        where = f"{layout.rollout_gpus:,} generate, {layout.gpus:,} train, {how}"
    is_now = (layout.rollout_gpus, timeline.overlaps) == (now.layout.rollout_gpus, now.speed.timeline.overlaps)
    cells: list[str | Span] = [
        where + (" *" if placement.other_batch else ""),
        "now" if is_now else headline.change(now.time.seconds, other.time.seconds),
        fmt.duration(other.time.seconds),
        headline.memory_cell(other.memory),
        "generation" if timeline.generate > timeline.training_s else "training",
    ]
    return Row(cells, Apply(placement.changes), is_marked=is_now)


def placements_view(planned: Plan, placements: Sequence[Placement]) -> list[Block]:
    if not placements or planned.prediction is None:
        return []
    rows = [_placement_row(placement, planned.prediction) for placement in placements]
    remark = "Overlap trains on samples that are a step old, so the plan uses it only with asynchronous = true."
    if any(placement.other_batch for placement in placements):
        remark += " * These need another batch, so the plan doesn't choose them by itself."
    return [
        Heading("Would separate GPUs for generation pay?"),
        Table(columns("<Placement", "Speed", "Time", "GiB?", "<Slower side?"), rows),
        aside(remark),
    ]
