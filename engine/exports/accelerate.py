"""accelerate's YAML, with the Trainer arguments that go with it."""

import json
from collections.abc import Iterator, Mapping

from llmplan.engine.exports.common import Export, quoted_flags, refuse_any
from llmplan.engine.exports.deepspeed import deepspeed_config
from llmplan.engine.exports.trainer import mixed_precision, script_notes, trainer_flags
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction


def _by_deepspeed(job: Job, prediction: Prediction) -> dict[str, object]:
    deepspeed_config(job, prediction)  # for its refusals
    layout, offload = prediction.layout, job.recipe.offload
    return {
        "distributed_type": "DEEPSPEED",
        "deepspeed_config": {
            "zero_stage": layout.zero,
            "gradient_accumulation_steps": layout.accumulation,
            "offload_optimizer_device": "none" if offload == "none" else "cpu",
            "offload_param_device": "cpu" if offload == "all" else "none",
            "zero3_init_flag": layout.zero == 3,
            "deepspeed_multinode_launcher": "standard",
        },
    }


def _by_fsdp(job: Job, prediction: Prediction) -> dict[str, object]:
    layout = prediction.layout
    obstacles = (
        (layout.zero == 1, "ZeRO-1 with FSDP; set zero to 2 or 3, or framework = hf"),
        (job.recipe.offload == "optimizer", "offload = optimizer with FSDP, which offloads all or nothing"),
        (layout.shard_size == 1 < layout.dp, "shard_size = 1; set zero = 0"),
    )
    refuse_any("accelerate", obstacles)
    hybrid = {
        "parallelism_config_dp_replicate_size": layout.dp // layout.shard_size,
        "parallelism_config_dp_shard_size": layout.shard_size,
    }
    return {
        "distributed_type": "FSDP",
        "fsdp_config": {
            "fsdp_version": 2,
            "fsdp_reshard_after_forward": layout.zero == 3,
            "fsdp_offload_params": job.recipe.offload == "all",
            "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
            "fsdp_state_dict_type": "SHARDED_STATE_DICT",
            "fsdp_cpu_ram_efficient_loading": True,
        },
        **({"parallelism_config": hybrid} if layout.is_hybrid else {}),
    }


def _lines(values: Mapping[str, object], indent: str = "") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        else:  # YAML reads a bare no as false
            yield f"{indent}{key}: {value if isinstance(value, str) and value != 'no' else json.dumps(value)}"


def accelerate_yaml(job: Job, prediction: Prediction) -> str:
    zero, cluster = prediction.layout.zero, job.cluster
    backend: dict[str, object] = {"distributed_type": "MULTI_GPU" if cluster.gpus > 1 else '"NO"'}
    if job.recipe.state_style(zero) == "deepspeed":
        backend = _by_deepspeed(job, prediction)
    elif zero or job.recipe.offload != "none":
        backend = _by_fsdp(job, prediction)
    config = {
        "compute_environment": "LOCAL_MACHINE",
        "mixed_precision": mixed_precision(job),
        "num_machines": cluster.nodes,
        "num_processes": cluster.gpus,
        "machine_rank": 0,
        "rdzv_backend": "static",
        **backend,
    }
    return "\n".join(_lines(config)) + "\n"


def export_accelerate(job: Job, prediction: Prediction) -> Export:
    arguments = " ".join(quoted_flags(trainer_flags(job, prediction, "accelerate")))
    notes = script_notes(job)
    if job.cluster.nodes > 1:
        notes += ("On each node, give accelerate launch --machine_rank, --main_process_ip and --main_process_port.",)
    return Export(f"{accelerate_yaml(job, prediction)}# Trainer arguments:\n# {arguments}\n", "accelerate.yaml", notes)
