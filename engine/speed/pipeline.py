"""The pipeline's bubble, and the hand-over between stages."""

from llmplan.engine.jobs.layout import Layout
from llmplan.engine.jobs.workload import Workload
from llmplan.engine.step.collectives import Fabric

HANDOVER_S = 0.15e-3  # to start a transfer and wait for it, whatever its size; no source


def bubble_s(*, slowest_stage_s: float, all_stages_s: float, vpp: int) -> float:
    """The slowest stage waits while one micro-batch passes through all the others.

    With equal stages this is (pp - 1) / (vpp · m) of the useful time (Narayanan et al. 2021).
    """
    return (all_stages_s - slowest_stage_s) / vpp


def handover_s(job: Workload, fabric: Fabric, layout: Layout, tokens: float) -> float:
    """For one micro-batch on one stage: each chunk sends activations on and gradients back."""
    if layout.pp == 1:
        return 0
    constants = job.constants
    values = tokens * job.shape.stream_copies * job.shape.hidden / layout.tp
    send_s = fabric.route(layout.pp, layout.tp * layout.replicas).send_s(values * job.recipe.value_bytes)
    exposed = constants.pp_exposed
    if job.recipe.framework.overlaps.pipeline:  # it sends both ways at once and, interleaved, while it computes
        exposed = constants.overlap_residue if layout.vpp > 1 else 1
    return 2 * layout.vpp * (exposed * send_s + HANDOVER_S)
