"""A two-layer Llama on the CPU, under transformers' Trainer, for the chain that checks/test_slurm.py runs.

It takes the exported arguments as they are, but for those that need a GPU.
"""

import os
import sys
import time

import torch
from transformers import HfArgumentParser, LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments


class Slowly(TrainerCallback):
    def on_step_end(self, args, state, control, **more):
        if state.is_world_process_zero:
            with open("steps", "a") as steps:  # noqa: PTH123
                print(os.environ["SLURM_JOB_ID"], state.global_step, args.world_size, file=steps)
        time.sleep(0.5)


on_cpu = ["--use_cpu", "--bf16", "false", "--optim", "adamw_torch", "--ddp_backend", "gloo", "--report_to", "none"]
(arguments,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses(sys.argv[1:] + on_cpu)
shape = LlamaConfig(vocab_size=64, hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=2)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(64, (256, 16), generator=torch.Generator())]
trainer = Trainer(LlamaForCausalLM(shape), arguments, train_dataset=rows, callbacks=[Slowly()])
trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)
