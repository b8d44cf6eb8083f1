"""Does it fit, and what would make it fit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from llmplan.engine import formatting as fmt
from llmplan.engine.jobs.phases import PHASES
from llmplan.engine.jobs.same_work import Changes
from llmplan.engine.memory.peak import Memory
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.questions.changes import is_another_trainer
from llmplan.engine.questions.remedies import Remedy, remedies, slowing_without_packing
from llmplan.engine.units import GIB
from llmplan.tui.views import headline
from llmplan.tui.views.blocks import (
    Apply,
    Bar,
    Block,
    Explain,
    Heading,
    Row,
    Span,
    Table,
    Text,
    aside,
    columns,
    facts,
    say,
)
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.memory_formulas import memory_formulas

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported

# Neighbours differ in shade as well as colour.
_GLYPHS = {
    "weights": Span("█", "blue"),
    "gradients": Span("▓", "cyan"),
    "optimizer": Span("▒", "green"),
    "activations": Span("█", "yellow"),
    "logits": Span("▓", "red"),
    "buffers": Span("▒", "magenta"),
    "other_models": Span("▒", "blue"),
    "engine": Span("▓", "green"),
    "cache": Span("░", "cyan"),
    "slack": Span("░"),
    "runtime": Span("█", "dim"),
}
_NAMES = {
    "buffers": "communication buffers",
    "slack": "fragmentation",
    "other_models": "other models",
    "engine": "generation engine",
    "cache": "KV cache",
}

Methods = Mapping[str, tuple[Changes, Plan]]


def _shown_parts(planned: Plan, memory: Memory) -> dict[str, float]:
    return {part: gib for part, gib in memory.parts_gib.items() if gib or planned.job.objective.kind.is_plain}


def verdict_view(planned: Plan, prediction: Prediction) -> list[Block]:
    memory, layout, parts_gib = prediction.memory, prediction.layout, _shown_parts(planned, prediction.memory)
    stage = ""
    if memory.worst and layout.pp > 1 and not memory.is_in_rollout:
        stage = f" on stage {memory.worst.stage.rank + 1} of {layout.pp}"
    largest = max(parts_gib, key=parts_gib.__getitem__)
    peak = f": {memory.peak_gib:,.1f} of {memory.capacity_gib:.1f} GiB, at {memory.moment}{stage}."
    return [
        Heading("Memory per GPU"),
        Text([headline.verdict(memory), Span(f"{peak} The largest part is {_NAMES.get(largest, largest)}.")]),
        Bar([(gib, _GLYPHS[part]) for part, gib in parts_gib.items()], memory.capacity_gib, "the card"),
    ]


def _parts_table(planned: Plan, prediction: Prediction) -> Table:
    memory, formulas = prediction.memory, memory_formulas(planned.job, prediction)
    rows = [
        Row(
            [_GLYPHS[part], _NAMES.get(part, part), f"{gib:,.1f}", fmt.percent(gib / memory.capacity_gib)],
            Explain(_NAMES.get(part, part).capitalize(), formulas[part]),
        )
        for part, gib in _shown_parts(planned, memory).items()
    ]
    return Table(columns("", "<", "GiB", "of the card"), rows)


def _phases_view(memory: Memory) -> list[Block]:
    """Each phase's own parts, side by side."""
    names = [name for name in PHASES if name in memory.phases]
    if len(names) < 2:
        return []
    sizes = {part: [memory.phases[name][part] for name in names] for part in memory.parts_gib}
    sizes = {_NAMES.get(part, part): gibs for part, gibs in sizes.items() if any(gibs)}
    sizes["in all"] = [memory.phases_gib[name] for name in names]
    rows = [Row([label, *(f"{gib:,.1f}" if gib else "" for gib in gibs)]) for label, gibs in sizes.items()]
    return [Heading("GiB in each phase"), Table(columns("<", *names), rows)]


def _rule_view(planned: Plan, prediction: Prediction) -> list[Block]:
    job, memory = planned.job, prediction.memory
    low, high = planned.rule.gpus_to_fit
    cards = fmt.counted(low, "GPU") if low == high else f"{low:,}–{high:,} GPUs"
    fewest = f"{planned.min_gpus:,}" if planned.min_gpus else "none, without another change"
    host = (
        f"{memory.host_gib_per_node:,.0f} GiB a node for offload" if memory.host_gib_per_node else "nothing offloaded"
    )
    if memory.worst is None:
        return [Heading("How many GPUs"), facts(("Fewest that fit", fewest))]
    blocks: list[Block] = [
        Heading("How many GPUs"),
        facts(
            ("Fewest that fit", fewest),
            ("The 4-to-8-bytes rule", f"{'–'.join(map(fmt.figure, planned.rule.memory_gb))} GB, so {cards}"),
            ("Batch", headline.batch_text(job, prediction)),
            ("Host RAM", f"{host}; loading the weights takes {2 * job.params / GIB:,.0f} GiB"),
            ("A checkpoint", fmt.size(memory.checkpoint_bytes)),
        ),
    ]
    if not job.objective.kind.is_plain:
        return [*blocks, aside("The rule counts one model in training, and no other model or engine.")]
    per_param, share = memory.worst.per_param, memory.worst.share
    if job.recipe.is_lora:
        frozen_bytes = share.frozen_bytes / share.params
        return [*blocks, aside(f"The rule is for full training. This base takes {frozen_bytes:.2g} bytes a weight.")]
    is_hopeful = (planned.min_gpus or high + 1) > high or (not planned.fitting and job.cluster.gpus >= low)
    if is_hopeful and (state_bytes := per_param.weight + per_param.gradient + per_param.optimizer) > 8:
        why = (
            f"The rule is too hopeful here: this recipe keeps {state_bytes:.0f} bytes a parameter before "
            "activations. It holds for lean ones: precision = pure-bf16 keeps 8, and with optimizer = adamw-8bit, 6."
        )
        return [*blocks, aside(why)]
    return [*blocks, aside("The rule leaves out activations, logits and buffers.")] if is_hopeful else blocks


def ranked_remedies(planned: Plan, imported: "Imported | None") -> list[Remedy]:
    if imported is None:
        return remedies(planned)
    from llmplan.catalogs.trainers.what_if import in_own_tool_first

    return in_own_tool_first(imported, remedies(planned))


def remedies_view(planned: Plan, found: Sequence[Remedy]) -> list[Block]:
    if planned.prediction is None or planned.prediction.memory.verdict == "fits":
        return []
    heading = Heading("Changes that " + ("give it room" if planned.fitting else "make it fit") + ", best first")
    rows = [
        Row(
            [
                changes_text(remedy.changes),
                headline.memory_cell(remedy.prediction.memory),
                fmt.duration(remedy.prediction.time.seconds),
                remedy.side_effect,
            ],
            Apply(remedy.changes),
            hotkey=str(number),
        )
        for number, remedy in enumerate(found[:9], 1)
    ]
    table = Table(columns("<Change", "GiB", "Time", "<Side effect"), rows)
    return [
        heading,
        table if rows else say("No change is enough on these GPUs. Try a larger card, or another framework."),
    ]


def _about_methods(planned: Plan, plans: Methods) -> Iterator[str]:
    yield "Each takes its fastest layout, so it may use more than the least that it needs."
    lora, qlora = (plans[method][1] if method in plans else None for method in ("lora", "qlora"))
    if lora and qlora and qlora.job.recipe.fp32_embeddings and (qlora.least_gib or 0) > (lora.least_gib or 0):
        yield "QLoRA needs more than LoRA here, as peft then keeps activations in FP32 (fp32_embeddings)."
    yield "Time follows all the parameters, not the trained ones: every token still passes through the base."
    if (slowing := slowing_without_packing(planned)) is not None:
        yield f"These pack the examples; with packing off, this run would take {fmt.decimal(slowing)}× as long."


def methods_view(planned: Plan, plans: Methods) -> list[Block]:
    rows = [
        Row(
            [
                method,
                fmt.compact(other.job.trainable_params),
                fmt.figure(other.least_gib or 0),
                headline.memory_cell(other.prediction.memory),
                fmt.duration(other.prediction.time.seconds),
                f"{headline.trainer_text(other.job)}: {other.prediction.layout.label}",
            ],
            Apply(changes),
            is_marked=method == planned.job.recipe.method and not is_another_trainer(planned.job, other.job),
        )
        for method, (changes, other) in plans.items()
        if other.prediction
    ]
    table = Table(columns("<Method", "Trained", "Least GiB", "GiB", "Time", "<Layout"), rows)
    return [Heading("Full, LoRA and QLoRA"), table, aside(" ".join(_about_methods(planned, plans)))]


def memory_view(planned: Plan, found: Sequence[Remedy], methods: Methods) -> list[Block]:
    if (prediction := planned.prediction) is None:
        return [say(str(planned.no_layout), "warn")]
    cures = remedies_view(planned, found)
    return [
        *verdict_view(planned, prediction),
        *([*cures, Heading("What takes the memory")] if cures else []),
        _parts_table(planned, prediction),
        *_phases_view(prediction.memory),
        *(methods_view(planned, methods) if methods and planned.job.objective.trains else []),
        *_rule_view(planned, prediction),
    ]
