"""The JSON and CSV form of each answer: unrounded, in the units that the names give. Keys are a promise."""

from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import Partition
from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import Model
from llmplan.engine.money import cost, sparse_law
from llmplan.engine.money.answers import Answer
from llmplan.engine.money.losses import Loss
from llmplan.engine.money.solve import Solution
from llmplan.engine.planning import Plan
from llmplan.engine.prediction import Prediction
from llmplan.engine.rules import ChinchillaRow, GpuRow
from llmplan.engine.units import GB

Record = dict[str, object]


def picked(source: object, names: str) -> Record:
    """The keys are listed here, so that a result's fields can change without changing the output."""
    return {name: getattr(source, name, None) for name in names.split()}


def layout_record(prediction: Prediction, min_gpus: int | None) -> Record:
    layout, memory, speed = prediction.layout, prediction.memory, prediction.speed
    return {
        "layout": picked(
            layout,
            "tp pp cp ep vpp dp zero micro_batch recompute shard_size accumulation sequence_parallel "
            "rollout_gpus rollout_tp",
        ),
        "memory": {
            **picked(memory, "allocated_gib reserved_gib peak_gib capacity_gib parts_gib verdict host_gib_per_node"),
            "phases_gib": memory.phases_gib,
            "min_gpus": min_gpus,
            "checkpoint_gb": memory.checkpoint_bytes / GB,
        },
        "speed": {
            **picked(speed, "tokens_per_s_per_gpu low high mfu step_s hfu causes_s phases_s bottleneck site_runs"),
            "evidence": speed.evidence.level,
        },
    }


def plan_record(planned: Plan) -> Record:
    job, prediction = planned.job, planned.prediction
    predicted: Record = dict.fromkeys(("layout", "memory", "speed", "time", "cost"))
    if prediction:
        reliability = prediction.time.reliability
        predicted = layout_record(prediction, planned.min_gpus) | {
            "time": {
                **picked(prediction.time, "seconds low high gpu_hours node_hours training_s jobs"),
                **picked(prediction.time, "request_gpu_hours request_parts finish_s"),
                **picked(reliability, "useful_share mtbf_s"),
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
            **picked(job, "params active_params trainable_params flops_per_token"),
            "tower_params": job.counts.towers,
        },
        "data": picked(job.data, "tokens steps seq_len global_batch"),
        "cluster": {"gpu": job.cluster.gpu.id, **picked(job.cluster, "gpus gpus_per_node nodes")},
        "training": {
            "objective": job.objective.name,
            "framework": job.recipe.framework.name,
            **picked(job.recipe, "method precision optimizer offload"),
        },
        "rule": picked(planned.rule, "flops seconds gpu_hours usd memory_gb gpus_to_fit"),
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
        **picked(row.gpu, "name training_tflops memory_gb usd_per_hour price_seller price_date"),
    }


def chinchilla_record(row: ChinchillaRow) -> Record:
    return {
        "model": row.model.id,
        **picked(row, "tokens single_seconds cluster_seconds"),
        "name": row.model.name,
    }


def model_record(model: Model) -> Record:
    counts = count_params(model.shape)
    sizes = picked(model.shape, "layers hidden heads kv_heads vocab experts max_seq_len")
    return {
        "model": model.id,
        "name": model.name,
        "params": counts.total,
        "active_params": counts.active,
        "tower_params": counts.towers,
        **sizes,
    }


def cost_record(planned: Plan) -> Record:
    job, rental, owning = planned.job, cost.rental_of(planned), cost.ownership_of(planned.job)
    both = cost.rent_or_own(job, rental, owning) if rental and owning else None
    asked = None if job.scenario.duration else planned.prediction
    return {
        "rent_usd": rental and rental.usd,
        "rent_usd_low": rental and rental.usd_low,
        "rent_usd_high": rental and rental.usd_high,
        "request_gpu_hours": asked and asked.time.request_gpu_hours,
        **picked(both, "own_usd busy_gpu_hours"),
        "busy_rent_usd": both and both.rent_usd,
        **picked(owning, "break_even_gpu_hours break_even_days break_even_utilization"),
        **picked(rental, "seconds gpu_hours tokens tokens_low tokens_high usd_per_billion_tokens"),
        "usd_per_gpu_hour": job.rent_usd(1),
        "own_usd_per_gpu_hour": owning.usd_per_useful_hour if owning else None,
        **picked(rental and cost.power_of(job, rental.seconds), "provision_kw kwh kg_co2"),
        "verdict": planned.prediction and planned.prediction.memory.verdict,
        "warnings": list(planned.warnings),
    }


def _answer_record(answer: Answer) -> Record:
    fitting = answer.plan.fitting
    return {
        **answer.changes,
        **picked(fitting, "usd usd_low usd_high request_usd"),
        "seconds": fitting and fitting.time.seconds,
        "seconds_low": fitting and fitting.time.low,
        "seconds_high": fitting and fitting.time.high,
        "serving_usd": answer.serving and answer.serving.usd,
        "meets_limits": answer.meets_limits,
    }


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
        **picked(solution, "question reason"),
        "expected": expected and _answer_record(expected),
        "safe": safe and _answer_record(safe),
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


def loss_record(loss: Loss | None) -> Record:
    return {
        "loss": loss and loss.value,
        "loss_law": loss and loss.law,
        "loss_extrapolated": loss and loss.is_extrapolated,
    }


def partition_record(partition: Partition) -> Record:
    fields = "gpu gres_type candidates gpus_per_node nodes nodes_up nodes_idle limit_s is_default is_up"
    return {"partition": partition.name, **picked(partition, fields)}
