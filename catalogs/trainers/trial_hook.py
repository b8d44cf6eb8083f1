"""Python runs this as it starts. In a trial, it has transformers' Trainer time each step, keep the rows in their
order, and stop without saving."""

import importlib.util
import os
import sys
import time
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

GIB = 2**30
UPDATES_PER_LINE = int(os.environ.get("TRIAL_UPDATES_PER_STEP", "1"))  # a round's first also generates


def memory_text(torch: Any) -> str:
    if not torch.cuda.is_initialized():
        return ""
    allocated, reserved = torch.cuda.max_memory_allocated() / GIB, torch.cuda.max_memory_reserved() / GIB
    return f", {allocated:.2f} GiB allocated, {reserved:.2f} GiB reserved"


def timer_for(trainer: Any) -> type:
    torch = trainer.torch

    class Timer(trainer.TrainerCallback):  # type: ignore[misc]  # it is not installed beside llmplan
        def on_train_begin(self, *_: Any, **__: Any) -> None:
            self.since_s = time.perf_counter()

        def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
            if state.global_step % UPDATES_PER_LINE or not state.is_world_process_zero:
                return
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            before_s, self.since_s = self.since_s, time.perf_counter()
            step_s = (self.since_s - before_s) / UPDATES_PER_LINE
            print(f"\nTrial step {state.global_step}/{state.max_steps}: {step_s:.4f} s{memory_text(torch)}", flush=True)

        def on_train_end(self, *_: Any, **__: Any) -> None:
            """Each tool saves the model after this, whatever it was told."""
            if torch.distributed.is_initialized():
                torch.distributed.barrier()
                time.sleep(1)  # until the others are through it
            sys.stdout.flush()
            os._exit(0)

    return Timer


def patch(trainer: Any) -> None:
    data, usual_sampler = trainer.torch.utils.data, trainer.Trainer._get_train_sampler

    def in_order(*arguments: Any, **named: Any) -> Any:
        sampler = usual_sampler(*arguments, **named)
        return data.SequentialSampler(sampler.data_source) if isinstance(sampler, data.RandomSampler) else sampler

    trainer.Trainer._get_train_sampler = in_order
    trainer.DEFAULT_CALLBACKS.append(timer_for(trainer))


class AfterImport:
    """Importing transformers here would be too early: Unsloth must come before it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == "transformers.trainer" else None
        if spec:
            run = spec.loader.exec_module

            def run_and_patch(module: Any) -> None:
                run(module)
                patch(module)

            spec.loader.exec_module = run_and_patch
        return spec


def run_the_hidden_one() -> None:
    """This file hides any of the environment's own."""
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    if (spec := PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, AfterImport())
    run_the_hidden_one()
