"""The JSON and CSV form of each answer: unrounded, in the units that the names give.

Keys are a promise, so each is spelt out here, and mypy catches a result whose field was renamed.
"""

from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import Partition
from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import Model
from llmplan.engine.money import cost, sparse_law
from llmplan.engine.money.answers import Answer
from llmplan.engine.money.losses import ExpectedLoss
from llmplan.engine.money.solve import Solution
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.rules import ChinchillaRow, GpuRow
from llmplan.engine.units import GB
from llmplan.tui.views.money.prices import market_record

Record = dict[str, object]


def layout_record(prediction: Prediction, min_gpus: int | None) -> Record:
    layout, memory, speed = prediction.layout, prediction.memory, prediction.speed
    return {
        "layout": {
            "tp": layout.tp,
            "pp": layout.pp,
            "cp": layout.cp,
            "ep": layout.ep,
            "vpp": layout.vpp,
            "dp": layout.dp,
            "zero": layout.zero,
            "micro_batch": layout.micro_batch,
            "recompute": layout.recompute,
            "shard_size": layout.shard_size,
            "accumulation": layout.accumulation,
            "sequence_parallel": layout.sequence_parallel,
            "rollout_gpus": layout.rollout_gpus,
            "rollout_tp": layout.rollout_tp,
        },
        "memory": {
            "allocated_gib": memory.allocated_gib,
            "reserved_gib": memory.reserved_gib,
            "peak_gib": memory.peak_gib,
            "capacity_gib": memory.capacity_gib,
            "parts_gib": memory.parts_gib,
            "verdict": memory.verdict,
            "host_gib_per_node": memory.host_gib_per_node,
            "phases_gib": memory.phases_gib,
            "min_gpus": min_gpus,
            "checkpoint_gb": memory.checkpoint_bytes / GB,
        },
        "speed": {
            "tokens_per_s_per_gpu": speed.tokens_per_s_per_gpu,
            "low": speed.low,
            "high": speed.high,
            "mfu": speed.mfu,
            "step_s": speed.step_s,
            "hfu": speed.hfu,
            "causes_s": speed.causes_s,
            "phases_s": speed.phases_s,
            "bottleneck": speed.bottleneck,
            "site_runs": speed.site_runs,
            "evidence": speed.evidence.level,
        },
    }


def plan_record(planned: Plan) -> Record:
    job, prediction = planned.job, planned.prediction
    predicted: Record = dict.fromkeys(("layout", "memory", "speed", "time", "cost"))
    if prediction:
        time, reliability = prediction.time, prediction.time.reliability
        predicted = layout_record(prediction, planned.min_gpus) | {
            "time": {
                "seconds": time.seconds,
                "low": time.low,
                "high": time.high,
                "gpu_hours": time.gpu_hours,
                "node_hours": time.node_hours,
                "training_s": time.training_s,
                "jobs": time.jobs,
                "request_gpu_hours": time.request_gpu_hours,
                "request_parts": time.request_parts,
                "finish_s": time.finish_s,
                "useful_share": reliability.useful_share,
                "mtbf_s": reliability.mtbf_s,
                "checkpoint_interval_s": reliability.interval_s,
                "storage_gb": reliability.storage_bytes / GB,
            },
            "cost": {
                "usd": prediction.usd,
                "usd_per_gpu_hour": job.rent_usd(1),
                "low": prediction.usd_low,
                "high": prediction.usd_high,
                "request_usd": prediction.request_usd,
            },
        }
    return {
        "model": {
            "name": job.model.name,
            "params": job.params,
            "active_params": job.active_params,
            "trainable_params": job.trainable_params,
            "flops_per_token": job.flops_per_token,
            "tower_params": job.counts.towers,
        },
        "data": {
            "tokens": job.data.tokens,
            "steps": job.data.steps,
            "seq_len": job.data.seq_len,
            "global_batch": job.data.global_batch,
        },
        "cluster": {
            "gpu": job.cluster.gpu.id,
            "gpus": job.cluster.gpus,
            "gpus_per_node": job.cluster.gpus_per_node,
            "nodes": job.cluster.nodes,
        },
        "training": {
            "objective": job.objective.kind.name,
            "framework": job.recipe.framework.name,
            "method": job.recipe.method,
            "precision": job.recipe.precision,
            "optimizer": job.recipe.optimizer,
            "offload": job.recipe.offload,
        },
        "rule": {
            "flops": planned.rule.flops,
            "seconds": planned.rule.seconds,
            "gpu_hours": planned.rule.gpu_hours,
            "usd": planned.rule.usd,
            "memory_gb": planned.rule.memory_gb,
            "gpus_to_fit": planned.rule.gpus_to_fit,
        },
        **predicted,
        "warnings": list(planned.warnings),
    }


def outcome_record(outcome: Plan | InputError) -> Record:
    return plan_record(outcome) if isinstance(outcome, Plan) else {"error": str(outcome)}


def gpu_record(row: GpuRow, min_gpus: int | None) -> Record:
    return {
        "gpu": row.gpu.id,
        "fp16_tflops": row.tflops,
        "seconds": row.seconds,
        "min_gpus": min_gpus,
        "name": row.gpu.name,
        "training_tflops": row.gpu.training_tflops,
        "memory_gb": row.gpu.memory_gb,
        "usd_per_hour": row.gpu.usd_per_hour,
        "price_seller": row.gpu.price_seller,
        "price_date": row.gpu.price_date,
    }


def chinchilla_record(row: ChinchillaRow) -> Record:
    return {
        "model": row.model.id,
        "tokens": row.tokens,
        "single_seconds": row.single_seconds,
        "cluster_seconds": row.cluster_seconds,
        "name": row.model.name,
    }


def model_record(model: Model) -> Record:
    counts = count_params(model.shape)
    return {
        "model": model.id,
        "name": model.name,
        "params": counts.total,
        "active_params": counts.active,
        "tower_params": counts.towers,
        "layers": model.shape.layers,
        "hidden": model.shape.hidden,
        "heads": model.shape.heads,
        "kv_heads": model.shape.kv_heads,
        "vocab": model.shape.vocab,
        "experts": model.shape.experts,
        "max_seq_len": model.shape.max_seq_len,
    }


def cost_record(planned: Plan) -> Record:
    job, rental, owning = planned.job, cost.rental_of(planned), cost.ownership_of(planned.job)
    both = cost.rent_or_own(job, rental, owning) if rental and owning else None
    power = rental and cost.power_of(job, rental.seconds)
    asked = None if job.scenario.duration else planned.prediction
    return {
        "rent_usd": rental and rental.usd,
        "rent_usd_low": rental and rental.usd_low,
        "rent_usd_high": rental and rental.usd_high,
        "request_gpu_hours": asked and asked.time.request_gpu_hours,
        "own_usd": both and both.own_usd,
        "busy_gpu_hours": both and both.busy_gpu_hours,
        "busy_rent_usd": both and both.rent_usd,
        "break_even_gpu_hours": owning and owning.break_even_gpu_hours,
        "break_even_days": owning and owning.break_even_days,
        "break_even_utilization": owning and owning.break_even_utilization,
        "seconds": rental and rental.seconds,
        "gpu_hours": rental and rental.gpu_hours,
        "tokens": rental and rental.tokens,
        "tokens_low": rental and rental.tokens_low,
        "tokens_high": rental and rental.tokens_high,
        "usd_per_billion_tokens": rental and rental.usd_per_billion_tokens,
        "usd_per_gpu_hour": job.rent_usd(1),
        "market": market_record(job.market),
        "own_usd_per_gpu_hour": owning.usd_per_useful_hour if owning else None,
        "provision_kw": power and power.provision_kw,
        "kwh": power and power.kwh,
        "kg_co2": power and power.kg_co2,
        "verdict": planned.prediction and planned.prediction.memory.verdict,
        "warnings": list(planned.warnings),
    }


def _answer_record(answer: Answer) -> Record:
    fitting = answer.plan.fitting
    return {
        **answer.changes,
        "usd": fitting and fitting.usd,
        "usd_low": fitting and fitting.usd_low,
        "usd_high": fitting and fitting.usd_high,
        "request_usd": fitting and fitting.request_usd,
        "request_gpu_hours": fitting and fitting.time.request_gpu_hours,
        "seconds": fitting and fitting.time.seconds,
        "seconds_low": fitting and fitting.time.low,
        "seconds_high": fitting and fitting.time.high,
        "serving_usd": answer.serving and answer.serving.usd,
        "meets_limits": answer.meets_limits,
    }


def _recipe_record(answer: Answer) -> Record:
    job = answer.plan.job
    recipe = {"method": job.recipe.method, "framework": job.recipe.framework.name}
    return {**recipe, **_answer_record(answer), "changes": answer.changes, "market": market_record(job.market)}


def _design_record(design: Answer) -> Record:
    job, prediction = design.plan.job, design.plan.prediction
    return {
        **_answer_record(design),
        "active_params": job.active_params,
        "tokens": job.data.tokens,
        "sparsity": sparse_law.sparsity_of(job),
        "loss": design.score,
        "extrapolated": sparse_law.beyond_the_fit(job) > 1,
        "peak_gib": prediction and prediction.memory.peak_gib,
        "mfu": prediction and prediction.speed.mfu,
        "changes": design.changes,
    }


def solve_record(solution: Solution) -> Record:
    best = next(iter(solution.answers), None)
    expected, safe = (solution.beside, best) if solution.limits.is_safe else (best, solution.beside)
    about: Record = {
        "binding": solution.binding,
        "meets_limits": bool(best and best.meets_limits),
        "question": solution.question,
        "reason": solution.reason,
        "expected": expected and _answer_record(expected),
        "safe": safe and _answer_record(safe),
        "recipes": [_recipe_record(each) for each in solution.recipes],
        "designs": [_design_record(each) | {"is_best": each is solution.best_design} for each in solution.designs],
    }
    if best is None:
        parts = dict.fromkeys(("model", "data", "cluster", "rule", "layout", "memory", "speed", "time", "cost"))
        return {**parts, "warnings": [solution.reason], **about}
    missed = [] if best.meets_limits else [solution.reason]
    return plan_record(best.plan) | {
        "warnings": [*missed, *best.plan.warnings],
        **about,
        "serving_usd": best.serving and best.serving.usd,
        "changes": best.changes,
        "alternatives": [_answer_record(answer) for answer in solution.answers[1:]],
    }


def loss_record(loss: ExpectedLoss | None) -> Record:
    return {
        "loss": loss and loss.value,
        "loss_law": loss and loss.law,
        "loss_extrapolated": loss and loss.is_extrapolated,
    }


def partition_record(partition: Partition) -> Record:
    return {
        "partition": partition.name,
        "gpu": partition.gpu,
        "gres_type": partition.gres_type,
        "candidates": partition.candidates,
        "gpus_per_node": partition.gpus_per_node,
        "nodes": partition.nodes,
        "nodes_up": partition.nodes_up,
        "nodes_idle": partition.nodes_idle,
        "limit_s": partition.limit_s,
        "is_default": partition.is_default,
        "is_up": partition.is_up,
        "queue_wait_s": partition.usual_wait_s(),
    }
