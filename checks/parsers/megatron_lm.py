"""Passes exports through Megatron-LM's parser, validation and configurations, and prints what they made of each."""

import argparse
import contextlib
import dataclasses
import io
import json
import os
import sys
import traceback
import typing
from unittest import mock

import typing_extensions

typing.override = typing_extensions.override  # from Python 3.12

import torch  # noqa: E402
from megatron.core.optimizer import OptimizerConfig  # noqa: E402
from megatron.core.transformer import transformer_config  # noqa: E402
from megatron.training import argument_utils, arguments  # noqa: E402

CAPABILITIES = {"volta": 7, "turing": 7, "ampere": 8, "ada": 8, "hopper": 9, "blackwell": 10}
USERS_OWN = ["--mock-data", "--tokenizer-type", "NullTokenizer", "--lr", "1e-4", "--save", "x"]


def stand_ins(architecture):
    """For a GPU, and for Transformer Engine, which can't be installed without one."""
    major = CAPABILITIES.get(architecture, 9)
    yield mock.patch.object(torch.cuda, "get_device_capability", lambda *_: (major, 0))
    yield mock.patch.object(arguments, "get_device_arch_version", lambda: major)
    for module in list(sys.modules.values()):
        if getattr(module, "__name__", "").startswith("megatron.") and "is_te_min_version" in vars(module):
            yield mock.patch.object(module, "is_te_min_version", lambda *_, **__: True)
    permutations = ["fused_permute", "fused_permute_with_probs", "fused_sort_chunks_by_index", "fused_unpermute"]
    for name in (*permutations, "fused_sort_chunks_by_index_with_probs"):
        yield mock.patch(f"megatron.core.transformer.moe.moe_utils.{name}", object())


def read(case):
    words = [*case["words"], "--no-rope-fusion"]  # fused rotary needs Transformer Engine's kernels
    words += [] if case.get("is_whole") else USERS_OWN
    environment = case["environment"] | {"WORLD_SIZE": str(case["gpus"]), "RANK": "0"}
    with contextlib.ExitStack() as stack:
        for patch in (*stand_ins(case["architecture"]), mock.patch.dict(os.environ, environment)):
            stack.enter_context(patch)
        stack.enter_context(mock.patch.object(sys, "argv", ["pretrain", *words]))
        args = arguments.validate_args(arguments.parse_args())
        build = getattr(argument_utils, "core_transformer_config_from_args", None)
        config = (build or arguments.core_transformer_config_from_args)(args)
        assert isinstance(config, transformer_config.TransformerConfig)
        fields = [field.name for field in dataclasses.fields(OptimizerConfig)]
        OptimizerConfig(**{name: getattr(args, name) for name in fields if hasattr(args, name)})
    return vars(args) | vars(config) | {"activation": config.activation_func.__name__}


def main():
    parser = arguments.add_megatron_arguments(argparse.ArgumentParser(allow_abbrev=False))
    arguments.add_megatron_arguments = lambda _: parser  # building it takes most of a second
    results = []
    for case in json.load(sys.stdin):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            try:
                results.append(read(case))
            except (Exception, SystemExit):
                results.append({"error": traceback.format_exc(limit=-1)[-600:] + errors.getvalue()[-300:]})
    print("\n" + json.dumps(results, default=str))


main()
