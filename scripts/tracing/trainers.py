"""A row of scenario keys as a real trainer. It imports nothing of llmplan, so that it can check it."""

import json
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
import trl
from datasets import Dataset
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, models, pre_tokenizers

Row = Mapping[str, str]

_WORDS = 200  # that the text is drawn from; the ids above them are free for markers
_STEPS_ON_CPU, _STEPS_ON_GPU = 2, 4
_GENERATING_STEPS_ON_GPU = 3
_ATTENTION = {"": "sdpa", "sdpa": "sdpa", "eager": "eager", "flash2": "flash_attention_2"}
_LABELS = {"reward": 1, "classify": 2}


def _tokenizer() -> transformers.PreTrainedTokenizerFast:
    vocabulary = {"<pad>": 0, "<eos>": 1} | {f"w{number}": number for number in range(2, _WORDS)}
    words = Tokenizer(models.WordLevel(vocabulary, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def _ids(count: int) -> list[int]:
    return [random.randrange(2, _WORDS) for _ in range(count)]


def _text(tokens: int) -> str:
    return "".join(f"w{number} " for number in _ids(tokens))


def _base_model(row: Row, config_file: Path) -> Any:
    config = transformers.AutoConfig.for_model(**json.loads(config_file.read_text()))
    config.pad_token_id = config.get_text_config().pad_token_id = 0
    kind: Any = transformers.AutoModelForCausalLM
    if row["images_per_example"]:
        kind = transformers.AutoModelForImageTextToText
    elif row["objective"] in _LABELS:
        kind, config.num_labels = transformers.AutoModelForSequenceClassification, _LABELS[row["objective"]]
    else:
        config = config.get_text_config()
    is_fp32 = row["base_precision"] == "fp32" if row["method"] == "lora" else row["precision"] != "pure-bf16"
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        dtype = torch.float32 if is_fp32 else torch.bfloat16
        return kind.from_config(config, dtype=dtype, attn_implementation=_ATTENTION[row["attention_kernel"]])


def _model(row: Row, config_file: Path) -> Any:
    model = _base_model(row, config_file)
    if row["images_per_example"] and row["train_vision"] != "true":
        model.model.visual.requires_grad_(requires_grad=False)
    if row["method"] != "lora":
        return model
    names = row["lora_targets"].split()
    adapters = LoraConfig(
        r=int(row["lora_rank"]),
        target_modules=[f"{name}_proj" for name in names] or "all-linear",
        task_type="SEQ_CLS" if row["objective"] in _LABELS else "CAUSAL_LM",
        modules_to_save=["embed_tokens", "lm_head"] if row["train_embeddings"] == "true" else None,
    )
    return get_peft_model(model, adapters)


def _arguments(row: Row, folder: str) -> dict[str, Any]:
    steps = _GENERATING_STEPS_ON_GPU if row["objective"] == "grpo" else _STEPS_ON_GPU
    arguments = {
        "output_dir": folder,
        "per_device_train_batch_size": int(row["micro_batch"]),
        "gradient_accumulation_steps": int(row["global_batch"]) // int(row["micro_batch"]),
        "gradient_checkpointing": row["recompute"] == "full",
        "bf16": row["precision"] == "bf16",
        "optim": "adamw_torch_fused",
        "max_steps": steps if torch.cuda.is_available() else _STEPS_ON_CPU,
        "use_cpu": not torch.cuda.is_available(),
        "report_to": "none",
        "save_strategy": "no",
        "logging_strategy": "no",
        "disable_tqdm": True,
    }
    if row["eval_micro_batch"]:
        arguments |= {"eval_strategy": "steps", "eval_steps": 1}
        arguments |= {"per_device_eval_batch_size": int(row["eval_micro_batch"])}
    return arguments


def _with_images(row: Row, config: Any) -> dict[str, Any]:
    """One sequence of a Qwen-VL model, as its processor would give it."""
    vision, count = config.vision_config, int(row["images_per_example"])
    width, height = (int(side) // vision.patch_size for side in row["image_size"].split("x"))
    image = [config.vision_start_token_id, *[config.image_token_id] * (width * height // 4), config.vision_end_token_id]
    ids = torch.tensor(image * count + _ids(int(row["seq_len"]) - count * len(image)))
    return {
        "input_ids": ids,
        "labels": ids,
        "mm_token_type_ids": (ids == config.image_token_id).long(),
        "pixel_values": torch.randn(count * width * height, 3 * vision.temporal_patch_size * vision.patch_size**2),
        "image_grid_thw": torch.tensor([[1, height, width]] * count),
    }


def _joined(examples: list[dict[str, Any]]) -> dict[str, Any]:
    joins = {"pixel_values": torch.cat, "image_grid_thw": torch.cat}
    return {name: joins.get(name, torch.stack)([each[name] for each in examples]) for name in examples[0]}


def _example(row: Row, config: Any) -> dict[str, Any]:
    if row["images_per_example"]:
        return _with_images(row, config)
    ids = torch.tensor(_ids(int(row["seq_len"])))
    return {"input_ids": ids, "labels": torch.tensor(1) if row["objective"] == "classify" else ids}


def _plain_trainer(row: Row, model: Any, folder: str) -> transformers.Trainer:
    examples = [_example(row, model.config) for _ in range(int(row["global_batch"]))]
    held_out = [_example(row, model.config) for _ in range(int(row["eval_examples"] or 0))]
    arguments = transformers.TrainingArguments(**_arguments(row, folder), remove_unused_columns=False)
    return transformers.Trainer(model, arguments, _joined, examples, held_out or None)


def _trl_example(row: Row) -> dict[str, Any]:
    if row["objective"] == "grpo":
        return {"prompt": _text(int(row["prompt_tokens"]))}
    tokens = int(row["seq_len"]) - 1  # the trainer adds the last
    if row["objective"] == "dpo":
        return {"prompt": _text(1), "chosen": _text(tokens - 1), "rejected": _text(tokens - 1)}
    if row["objective"] == "reward":
        return {"chosen": _text(tokens), "rejected": _text(tokens)}
    return {"text": _text(tokens)}


def _random_rewards(completions: list[str], **kwargs: Any) -> list[float]:
    return [random.random() for _ in completions]


def _grpo_trainer(row: Row, model: Any, arguments: dict[str, Any], data: dict[str, Any]) -> transformers.Trainer:
    length = int(row["max_response_tokens"])
    config = trl.GRPOConfig(
        **arguments,
        num_generations=int(row["samples_per_prompt"]),
        max_completion_length=length,
        generation_kwargs={"min_new_tokens": length},
        beta=0.04 if row["reference"] == "true" else 0,
    )
    return trl.GRPOTrainer(model, _random_rewards, config, **data)


def trainer_for(row: Row, config_file: Path, folder: str) -> transformers.Trainer:
    random.seed(0)
    torch.manual_seed(0)
    model = _model(row, config_file)
    if row["framework"] == "hf":
        return _plain_trainer(row, model, folder)
    arguments, data = _arguments(row, folder), {"processing_class": _tokenizer()}
    for name, count in (("train_dataset", row["global_batch"]), ("eval_dataset", row["eval_examples"])):
        if count:
            data[name] = Dataset.from_list([_trl_example(row) for _ in range(int(count))])
    if row["objective"] == "grpo":
        return _grpo_trainer(row, model, arguments, data)
    arguments["max_length"] = int(row["seq_len"])
    if row["objective"] == "dpo":
        reference = None if row["method"] == "lora" else _base_model(row, config_file)
        return trl.DPOTrainer(model, reference, trl.DPOConfig(**arguments), **data)
    if row["objective"] == "reward":
        return trl.RewardTrainer(model, trl.RewardConfig(**arguments), **data)
    return trl.SFTTrainer(model, trl.SFTConfig(**arguments), **data)
