"""Passes exports through torchtitan 0.2.2's parser, mesh and model, and prints what they made of each."""

import copy
import dataclasses
import json
import sys
import traceback
from unittest import mock

import torch
from torchtitan.config import ConfigManager
from torchtitan.distributed import ParallelDims
from torchtitan.protocols.train_spec import get_train_spec


def read(case):
    config = ConfigManager().parse_args(case["words"])
    given, training = config.parallelism, config.training
    dims = ParallelDims(
        dp_replicate=given.data_parallel_replicate_degree,
        dp_shard=given.data_parallel_shard_degree,
        cp=given.context_parallel_degree,
        tp=given.tensor_parallel_degree,
        pp=given.pipeline_parallel_degree,
        ep=given.expert_parallel_degree,
        etp=given.expert_tensor_parallel_degree,
        world_size=case["gpus"],
    )
    spec = get_train_spec(config.model.name)
    model = copy.deepcopy(spec.model_args[config.model.flavor])
    with mock.patch.object(torch.cuda, "is_available", lambda: False):
        model.update_from_config(config)
    with torch.device("meta"):
        params = sum(weight.numel() for weight in spec.model_cls(model).parameters()) if case["count"] else None
    # These are checked only once there are GPUs, in train.py and each model's parallelize.py.
    assert spec.pipelining_fn or not dims.pp_enabled, "no pipeline for this model"
    assert training.seq_len % dims.seq_len_divisor == 0
    assert dims.fsdp_enabled or dims.dp_replicate in (1, dims.world_size), "DDP with other parallelism"
    is_mixed = training.dtype == "float32" and training.mixed_precision_param == "bfloat16"
    assert dims.fsdp_enabled or not (is_mixed and (dims.tp_enabled or dims.pp_enabled)), "it would train in FP32"
    assert config.checkpoint.keep_latest_k != 1
    dp = dims.dp_replicate * dims.dp_shard
    assert training.global_batch_size % (training.local_batch_size * dp) == 0
    return {
        **{axis: getattr(dims, axis) for axis in ("tp", "pp", "cp", "ep")},
        "dp": dp,
        "tokens": training.global_batch_size * training.seq_len,
        "steps": training.steps,
        "kept": config.checkpoint.keep_latest_k,
        "layers": dataclasses.asdict(model)["n_layers"],
        "params": params,
    }


def main():
    results = []
    for case in json.load(sys.stdin):
        try:
            results.append(read(case))
        except (Exception, SystemExit):
            results.append({"error": traceback.format_exc(limit=-1)[-600:]})
    print("\n" + json.dumps(results))


main()
