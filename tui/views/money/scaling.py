"""Scaling laws: what this compute could have bought."""

import math

from llmplan.engine import formatting as fmt
from llmplan.engine.inputs.keys import MAX_TOKENS, SHAPE_KEYS
from llmplan.engine.jobs.job import Job
from llmplan.engine.money import scaling_laws as laws
from llmplan.engine.money.scaling_laws import LAWS, Law, Sizing
from llmplan.engine.money.sparse_law import beyond_the_fit, joint_law, sparsity_of
from llmplan.tui.views.blocks import Apply, Block, Curve, GoTo, Heading, Plot, Row, Table, aside, columns, say

_SIZE_RATIOS = (0.1, 1 / 3, 1, 3, 10)


def _row(law: Law, name: str, sizing: Sizing, *, is_plan: bool = False) -> Row:
    params, tokens = (float(f"{value:.3g}") for value in sizing)
    cells = [
        name,
        fmt.compact(params),
        fmt.compact(tokens),
        fmt.figure(sizing.tokens / sizing.params),
        f"{law.loss(*sizing):.4f}",
    ]
    can_apply = not is_plan and 1e5 <= params <= 1e14 and 1e3 <= tokens <= MAX_TOKENS
    changes = dict.fromkeys(SHAPE_KEYS) | {"params": int(params), "tokens": int(tokens)}
    return Row(cells, Apply(changes) if can_apply else None, is_plan)


def _sizings(rows: list[Row]) -> Table:
    return Table(columns("<", "Parameters", "Tokens", "Per parameter", "Loss"), rows)


def flatness_view(law: Law, flops: float) -> list[Block]:
    best = law.optimum(flops)

    def loss_at(ratio: float) -> float:
        return law.loss(best.params * ratio, best.tokens / ratio)

    x = [step / 10 for step in range(-10, 11)]
    ticks = {math.log10(ratio): fmt.compact(best.params * ratio) for ratio in _SIZE_RATIOS}
    lost = loss_at(1 / 3) - loss_at(1)
    return [
        Heading("How flat the optimum is"),
        Plot(
            [Curve("", x, [loss_at(10**at) for at in x])],
            "parameters, at the same FLOPs",
            "Loss",
            ticks,
            from_zero=False,
        ),
        say(
            f"A model a third the size, on three times the tokens, loses {lost:.4f} ({fmt.percent(lost / loss_at(1))})."
        ),
    ]


def _experts_view(job: Job, plan: Sizing) -> list[Block]:
    def row(name: str, law: Law, sizing: Sizing) -> Row:
        return Row([name, fmt.compact(sizing.params), fmt.compact(sizing.tokens), f"{law.loss(*sizing):.4f}"])

    sparse, dense = joint_law(sparsity_of(job)), joint_law(1)
    rows = [
        row("This plan", sparse, plan)._replace(is_marked=True),
        row("The optimum at this sparsity", sparse, sparse.optimum(plan.flops)),
        row("The dense optimum", dense, dense.optimum(plan.flops)),
    ]
    beyond = (
        f" This model is {fmt.figure(times)} times beyond those fitted." if (times := beyond_the_fit(job)) > 1 else ""
    )
    return [
        Heading(f"With experts, at the same FLOPs ({sparse.name})"),
        Table(columns("<", "Active", "Tokens", "Loss"), rows),
        aside(f"Experts run at a lower MFU, which solve counts and this doesn't.{beyond}"),
    ]


def _lifetime_view(job: Job, law: Law, plan: Sizing) -> list[Block]:
    heading, served = Heading("With a lifetime of inference"), job.scenario.inference_tokens
    if not served:
        return [
            heading,
            say("Set inference_tokens to size the model for serving too.", "dim", GoTo("inference_tokens")),
        ]
    best = law.lifetime_optimum(law.loss(*plan), served)
    share = fmt.percent(best.lifetime_flops(served) / plan.lifetime_flops(served))
    return [
        heading,
        _sizings([_row(law, f"Best for {fmt.compact(served)} served", best)]),
        say(f"It has this plan's loss, for {share} of its FLOPs in training and serving together."),
    ]


def _repeats_view(job: Job, plan: Sizing) -> list[Block]:
    heading, unique = Heading("Repeated data (Muennighoff 2023)"), job.scenario.unique_tokens
    if not unique:
        return [
            heading,
            say("Set unique_tokens to see what repeating the data is worth.", "dim", GoTo("unique_tokens")),
        ]
    worth, best = laws.effective_tokens(plan.tokens, unique), laws.optimum_with_repeats(plan.flops, unique)
    return [
        heading,
        say(
            f"{fmt.decimal(plan.tokens / unique)} epochs are worth {fmt.compact(worth)} fresh tokens, "
            f"{fmt.percent(worth / plan.tokens)} of those trained on."
        ),
        say(
            f"The best use of this compute and data is {fmt.compact(best.params)} parameters for "
            f"{fmt.decimal(best.tokens / unique)} epochs."
        ),
    ]


def scaling_laws_view(job: Job) -> list[Block]:
    law, plan = LAWS[job.scenario.scaling_law], Sizing(job.active_params, job.data.tokens)
    best, cheapest = law.optimum(plan.flops), law.cheapest_for(law.loss(*plan))
    rows = [
        _row(law, "This plan", plan, is_plan=True),
        _row(law, "Twenty tokens a parameter", laws.twenty_to_one(plan.flops)),
        _row(law, "The fit's optimum", best),
    ]
    if not job.scenario.is_pretraining:  # another size would be another model, with no weights to start from
        rows = [row._replace(action=None) for row in rows]
    kind = "overtraining" if plan.params < best.params else "undertraining"
    price = (
        f"The price of {kind}: {fmt.percent(max(0, plan.flops / cheapest.flops - 1))} more compute than the "
        "cheapest way to this loss"
    )
    caveat = "The loss is for comparing plans. It is not a forecast of yours."
    if job.counts.is_moe or not job.scenario.is_pretraining:
        caveat += " These fits are of dense models trained from scratch, which this is not."
    return [
        Heading(f"{fmt.scientific(plan.flops)} FLOPs, by {law.name}"),
        _sizings(rows),
        say(f"{price}, {fmt.compact(cheapest.params)} on {fmt.compact(cheapest.tokens)} tokens."),
        say(caveat, "dim", GoTo("scaling_law")),
        *(_experts_view(job, plan) if job.counts.is_moe else ()),
        *flatness_view(law, plan.flops),
        *_lifetime_view(job, law, plan),
        *_repeats_view(job, plan),
    ]


def scaling_record(job: Job) -> dict[str, object]:
    law, plan = LAWS[job.scenario.scaling_law], Sizing(job.active_params, job.data.tokens)
    best, loss, scenario = law.optimum(plan.flops), law.loss(*plan), job.scenario
    lifetime = law.lifetime_optimum(loss, scenario.inference_tokens) if scenario.inference_tokens else None
    return {
        "flops": plan.flops,
        "loss": loss,
        "joint_loss": joint_law(sparsity_of(job)).loss(*plan),
        "joint_loss_extrapolated": beyond_the_fit(job) > 1,
        "optimum": {"params": best.params, "tokens": best.tokens, "loss": law.loss(*best)},
        "compute_over_cheapest": plan.flops / law.cheapest_for(loss).flops,
        "lifetime_optimum": lifetime and {"params": lifetime.params, "tokens": lifetime.tokens},
        "effective_tokens": laws.effective_tokens(plan.tokens, scenario.unique_tokens or plan.tokens),
    }
