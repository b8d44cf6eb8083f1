"""The JSON and CSV form of each answer: unrounded, in the units that the names give. Keys are a promise."""

from llmplan.engine.errors import InputError
from llmplan.engine.facts.hardware import Partition
from llmplan.engine.model.counts import count_params
from llmplan.engine.model.shape import Model
from llmplan.engine.money import cost
from llmplan.engine.money.solve import Answer, Solution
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
                **picked(prediction.time, "request_gpu_hours request_parts"),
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
    return {
        "rent_usd": rental and rental.usd,
        "own_usd": owning.usd_per_useful_hour * rental.gpu_hours if owning and rental else None,
        **picked(owning, "break_even_gpu_hours break_even_days break_even_utilization"),
        **picked(rental, "seconds gpu_hours tokens usd_per_billion_tokens"),
        "usd_per_gpu_hour": job.rent_usd(1),
        "own_usd_per_gpu_hour": owning.usd_per_useful_hour if owning else None,
        **picked(rental and cost.power_of(job, rental.seconds), "provision_kw kwh kg_co2"),
        "verdict": planned.prediction and planned.prediction.memory.verdict,
        "warnings": list(planned.warnings),
    }


def solve_record(solution: Solution) -> Record:
    def brief(answer: Answer) -> Record:
        fitting = answer.plan.fitting
        return {**answer.changes, "usd": fitting and fitting.usd, "seconds": fitting and fitting.time.seconds,
                "meets_limits": answer.meets_limits}  # fmt: skip

    about: Record = {"question": solution.question, "reason": solution.reason}
    if not solution.answers:
        parts = dict.fromkeys(("model", "data", "cluster", "rule", "layout", "memory", "speed", "time", "cost"))
        return {**parts, "warnings": [solution.reason], "binding": "memory", "meets_limits": False, **about}
    best = solution.answers[0]
    warnings = [*[solution.reason] * (not best.meets_limits), *best.plan.warnings]
    return plan_record(best.plan) | {
        "warnings": warnings,
        "binding": best.binding,
        "meets_limits": best.meets_limits,
        **about,
        "changes": best.changes,
        "alternatives": [brief(answer) for answer in solution.answers[1:]],
    }


def partition_record(partition: Partition) -> Record:
    fields = "gpu gres_type candidates gpus_per_node nodes nodes_up nodes_idle limit_s is_default is_up"
    return {"partition": partition.name, **picked(partition, fields)}
