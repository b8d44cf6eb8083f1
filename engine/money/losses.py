"""The loss to expect of a job. Only losses from the same fit can be compared."""

from collections.abc import Sequence
from typing import NamedTuple

from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.engine.money import sparse_law
from llmplan.engine.money.scaling_laws import LAWS, MUENNIGHOFF, effective_tokens, loss_with_repeats
from llmplan.engine.planning import Plan


class ExpectedLoss(NamedTuple):
    value: float
    law: str
    is_extrapolated: bool = False  # known only of the joint law


def expected_loss(job: Job, tokens: float, *, is_joint: bool) -> ExpectedLoss:
    """The joint law takes repeated tokens at the worth that Muennighoff gives them, which is our assumption."""
    unique = job.scenario.unique_tokens
    if is_joint:
        law = sparse_law.joint_law(sparse_law.sparsity_of(job))
        value = law.loss(job.active_params, effective_tokens(tokens, unique or tokens))
        return ExpectedLoss(value, law.name, sparse_law.beyond_the_fit(job) > 1)
    if unique:
        return ExpectedLoss(loss_with_repeats(job.active_params, tokens, unique), MUENNIGHOFF.name)
    law = LAWS[job.scenario.scaling_law]
    return ExpectedLoss(law.loss(job.active_params, tokens), law.name)


def comparable_losses(outcomes: Sequence[Plan | InputError]) -> list[ExpectedLoss | None]:
    """By one fit, which is the joint law if any has experts. All are None unless the model or the tokens differ."""
    jobs = [each.job if isinstance(each, Plan) and each.job.scenario.is_pretraining else None for each in outcomes]
    is_joint = any(job and job.counts.is_moe for job in jobs)
    losses = [expected_loss(job, job.data.tokens, is_joint=is_joint) if job else None for job in jobs]
    return losses if len(set(filter(None, losses))) > 1 else [None] * len(losses)
