"""One fitted loss for dense and MoE models (Ludziejewski et al. 2025, arXiv 2502.05172, table 3).

L = a·Ê^δ·N^(α + γ·ln Ê) + b·Ê^ω·D^(β + ζ·ln Ê) + c, for N active parameters and D tokens.
"""

import math

from llmplan.engine.jobs.job import Job
from llmplan.engine.money.scaling_laws import Law

NAME = "Ludziejewski 2025"
_A, _ALPHA, _DELTA, _GAMMA = 35.91, -0.1889, -0.2285, 0.0098
_B, _BETA, _OMEGA, _ZETA = 35.98, -0.1775, 0.5529, -0.0259
_E_START, _E_MAX, _C = 2.0732, 290.4521, 1.3637
# The largest models that it was fitted to.
MOST_ACTIVE_PARAMS = 2.7e9
MOST_PARAMS = 5e9
MOST_SPARSITY = 32
FAR_BEYOND = 10  # times those, from which it picks no size and no winner; a judgement


def joint_law(sparsity: float) -> Law:
    """For so many experts for each one that a token visits, where 1 is dense. It then has the usual form."""
    saturated = 1 / (1 / (sparsity - 1 + 1 / (1 / _E_START - 1 / _E_MAX)) + 1 / _E_MAX)
    return Law(
        NAME,
        e=_C,
        a=_A * math.pow(saturated, _DELTA),
        b=_B * math.pow(saturated, _OMEGA),
        alpha=-(_ALPHA + _GAMMA * math.log(saturated)),
        beta=-(_BETA + _ZETA * math.log(saturated)),
    )


def sparsity_of(job: Job) -> float:
    """The paper's tokens visit one expert. Reading 8 of 256 as 1 of 32 is our assumption."""
    return job.shape.experts / job.shape.experts_per_token if job.counts.is_moe else 1


def times_beyond(active_params: float, params: float, sparsity: float) -> float:
    """How many times the largest fitted model this one is, by the measure in which it is furthest out."""
    return max(active_params / MOST_ACTIVE_PARAMS, params / MOST_PARAMS, sparsity / MOST_SPARSITY)


def beyond_the_fit(job: Job) -> float:
    return times_beyond(job.active_params, job.params, sparsity_of(job))
