"""What a layer holds for each token: what its operations save, less what activation checkpointing computes again.

The accounting is that of Korthikanti et al. 2022, with each operation's own saved tensors in place of their 34·s·b·h.
"""

import math
from typing import NamedTuple

from llmplan.engine.jobs.lengths import Length
from llmplan.engine.jobs.phases import Part
from llmplan.engine.operations.recomputation import Policy, kept_input_share
from llmplan.engine.operations.setting import Kernels, Shard
from llmplan.engine.operations.work import Collective
from llmplan.engine.step.costs import costs_of, policy_for, recomputed_of, uses_of


class LayerBytes(NamedTuple):
    kept: float  # from the forward pass to the backward pass
    kept_input: float  # the part of that which recomputation starts from
    rebuilt: float  # on top of that, while this one layer runs
    logits: float
    logit_tokens: float  # the most whose logits are alive at once
    messages: dict[str, float]  # the largest on each axis


def layer_bytes(part: Part, kernels: Kernels, length: Length, shard: Shard, policy: Policy) -> LayerBytes:
    policy = policy_for(part, policy)
    uses = list(uses_of(part, kernels, length, shard))
    costs = [cost for use in uses for cost in costs_of(use)]
    saved = sum(cost.saved_bytes for cost in costs)
    layer_input = part.layer.input_width * kernels.stream_bytes * uses[0].shard.stream_share
    kept_input = kept_input_share(policy) * layer_input
    kept = min(saved, kept_input + sum(recomputed_of(use, policy).kept_bytes for use in uses))
    rebuilt = {"none": 0, "core": saved - kept}.get(policy, saved)
    if not part.mode.has_backward:
        kept, rebuilt = 0, saved
    messages: dict[str, float] = {}
    for work in (work for cost in costs for work in cost.work if isinstance(work, Collective)):
        messages[work.axis] = max(messages.get(work.axis, 0), part.rows * work.amount * work.copies)
    return LayerBytes(
        part.rows * (kept + part.input_bytes),
        part.rows * min(kept, kept_input),
        part.rows * (rebuilt + max((cost.scratch_bytes for cost in costs), default=0)),
        sum(cost.logit_bytes for cost in costs),
        min((cost.logit_tokens for cost in costs), default=math.inf),
        messages,
    )
