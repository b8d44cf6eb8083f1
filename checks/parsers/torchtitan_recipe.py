"""Loads exported recipes with torchtitan 0.4's own loader, which validates them, and prints what it made of each."""

import importlib
import json
import sys
import tempfile
import traceback
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy
import torch.distributed.pipelining as pipelining

# 0.4 asks for a nightly PyTorch. Only its training loop uses these.
for name in ("analyze_pipeline_activation_liveness", "PipelineStageInfo"):
    vars(pipelining).setdefault(name, mock.Mock())

from torchtitan.config import ConfigLoader, transform  # noqa: E402
from torchtitan.distributed import ParallelismContext  # noqa: E402
from torchtitan.distributed.pipeline_parallel import _get_pipeline_metadata  # noqa: E402

UNCONVERTED = SimpleNamespace(convert=lambda model: model)


def made_up_tokens(config, rows, folder):
    """Of a trial's first row."""
    (folder / "rows.jsonl").write_text(rows)
    made_up = config.dataloader.dataset.dataset
    return len(made_up.processor.build(context=None)(made_up.source.build()[0], numpy.random.default_rng(0)).input_ids)


def read(case, module, folder):
    (folder / f"{module}.py").write_text(case["text"])
    importlib.invalidate_caches()
    with (
        mock.patch("torchtitan.distributed.cuda_graph.cuda_graphs_supported", lambda: True),
        # The conversions to MXFP8 need a GPU, so only their settings are checked.
        mock.patch.object(transform.MXFP8LinearConverter.Config, "build", lambda _: UNCONVERTED),
        mock.patch.object(transform.MXFP8GroupedLinearConverter.Config, "build", lambda _: UNCONVERTED),
    ):
        config = ConfigLoader().load(["--module", module, "--config", "planned", "--output-dir", str(folder)])
    given, training = config.parallelism, config.training
    topology = SimpleNamespace(world_size=case["gpus"], real_pp_group_for_fake_spmd=None)
    dims = ParallelismContext.from_config(given, topology, dump_folder=str(folder))
    dp, rounds = dims.dp_replicate * dims.dp_shard, given.num_pp_microbatches if dims.pp > 1 else 1
    assert training.num_tokens_per_train_step % (training.num_tokens_per_microbatch_per_dp_rank * rounds * dp) == 0
    chunks = _get_pipeline_metadata(SimpleNamespace(pp=dims.pp), given, config.model)[0]
    return {
        **{axis: getattr(dims, axis) for axis in ("tp", "pp", "cp", "ep")},
        "dp": dp,
        "vpp": chunks // dims.pp,
        "tokens": training.num_tokens_per_train_step,
        "steps": training.steps,
        "kept": config.checkpointer and config.checkpointer.keep_latest_k,
        "made_up_tokens": made_up_tokens(config, case["rows"], folder) if "rows" in case else None,
        "layers": len(config.model.layers),
    }


def main():
    results = []
    with tempfile.TemporaryDirectory() as folder:
        sys.path.insert(0, folder)
        for number, case in enumerate(json.load(sys.stdin)):
            try:
                results.append(read(case, f"recipe_{number}", Path(folder)))
            except (Exception, SystemExit):
                results.append({"error": traceback.format_exc(limit=-1)[-600:]})
    print("\n" + json.dumps(results))


main()
