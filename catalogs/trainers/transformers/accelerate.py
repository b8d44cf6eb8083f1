"""accelerate's YAML, with the Trainer arguments that go with it."""

import json
from collections.abc import Iterator, Mapping

from llmplan.catalogs.trainers.options import Settings, Values, nested
from llmplan.catalogs.trainers.transformers.arguments import package_notes, script_notes, trainer_flags
from llmplan.catalogs.trainers.transformers.sharding_options import ACCELERATE, ACCELERATE_DEEPSPEED, ACCELERATE_FSDP
from llmplan.catalogs.trainers.values import plan_values
from llmplan.catalogs.trainers.writing import Export, quoted_flags
from llmplan.engine.jobs.job import Job
from llmplan.engine.prediction import Prediction


def _backend(values: Values) -> Settings:
    if values["framework"] == "deepspeed":
        return {
            "distributed_type": "DEEPSPEED",
            **ACCELERATE_DEEPSPEED.write(values),
            "deepspeed_config.zero3_init_flag": values["zero"] == 3,
            "deepspeed_config.deepspeed_multinode_launcher": "standard",
        }
    if values["zero"]:
        return {
            "distributed_type": "FSDP",
            "fsdp_config.fsdp_version": 2,
            **ACCELERATE_FSDP.write(values),
            "fsdp_config.fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
            "fsdp_config.fsdp_state_dict_type": "SHARDED_STATE_DICT",
            "fsdp_config.fsdp_cpu_ram_efficient_loading": True,
        }
    return {"distributed_type": "MULTI_GPU" if values["gpus"] > 1 else "NO", **ACCELERATE.write(values)}


def _lines(values: Mapping[str, object], indent: str = "") -> Iterator[str]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield f"{indent}{key}:"
            yield from _lines(value, indent + "  ")
        else:  # YAML reads a bare no as false
            yield f"{indent}{key}: {value if isinstance(value, str) and value.lower() != 'no' else json.dumps(value)}"


def accelerate_yaml(job: Job, prediction: Prediction) -> str:
    layout, cluster = prediction.layout, job.cluster
    settings = {
        "compute_environment": "LOCAL_MACHINE",
        "mixed_precision": "no",
        "num_machines": cluster.nodes,
        "num_processes": cluster.gpus,
        "machine_rank": 0,
        "rdzv_backend": "static",
        **_backend(plan_values(job, layout)),
    }
    return "\n".join(_lines(nested(settings))) + "\n"


def export_accelerate(job: Job, prediction: Prediction) -> Export:
    arguments = " ".join(quoted_flags(trainer_flags(job, prediction, "accelerate")))
    notes = (*script_notes(job), *package_notes(job, prediction.layout))
    if job.cluster.nodes > 1:
        notes += ("On each node, give accelerate launch --machine_rank, --main_process_ip and --main_process_port.",)
    return Export(f"{accelerate_yaml(job, prediction)}# Trainer arguments:\n# {arguments}\n", "accelerate.yaml", notes)
