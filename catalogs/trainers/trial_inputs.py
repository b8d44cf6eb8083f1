"""Makes up what a trial trains on: rows of the planned lengths, and random weights. The trial's script starts this."""

import argparse
import json
import random
from pathlib import Path
from typing import Any

POOL_WORDS = 200_000
WORDS_SEEN = 20_000  # of the vocabulary. Varied text spreads an MoE's tokens over its experts
PROMPT_SHARE = 0.25
EXPERT_COUNTS = ("num_experts", "num_local_experts", "n_routed_experts")


class Writer:
    """Text of a given number of tokens, by the model's own tokenizer."""

    def __init__(self, model: str, longest: int) -> None:
        from transformers import AutoTokenizer

        self.tokenizer, self.chance = AutoTokenizer.from_pretrained(model), random.Random(0)
        pieces = (self.tokenizer.decode([number]).strip() for number in range(min(WORDS_SEEN, len(self.tokenizer))))
        words = [piece for piece in pieces if piece.isascii() and piece.isalpha()]
        self.pool = self.tokens_of(" ".join(self.chance.choices(words, k=POOL_WORDS + longest)))

    def tokens_of(self, text: str) -> Any:
        return self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def text(self, tokens: int) -> str:
        start = self.chance.randrange(len(self.pool) - tokens)
        return str(self.tokenizer.decode(self.pool[start : start + max(1, tokens)])).strip() or "a"

    def template_tokens(self) -> int:
        turns = [{"role": role, "content": "a"} for role in ("user", "assistant")]
        if not self.tokenizer.chat_template:
            return len(self.tokens_of("User: a\n\nAssistant: a")) - 1
        return len(self.tokens_of(self.tokenizer.apply_chat_template(turns, tokenize=False))) - 2


def row(writer: Writer, kind: str, tokens: int) -> dict[str, Any]:
    if kind in ("text", "prompt"):
        return {kind: writer.text(tokens)}
    prompt = int(PROMPT_SHARE * tokens)
    answers = ("chosen", "rejected") if kind == "pair" else ("answer",)
    return {"prompt": writer.text(prompt), "label": 0} | {name: writer.text(tokens - prompt) for name in answers}


def write_rows(model: str, target: Path, plan: dict[str, Any]) -> None:
    writer, lengths = Writer(model, plan["longest"]), list(plan["lengths"])
    added = 1 if plan["kind"] == "text" else writer.template_tokens()
    with target.open("w", encoding="utf-8") as file:
        for number in range(plan["rows"]):
            if number % len(lengths) == 0:
                writer.chance.shuffle(lengths)
            tokens = plan["longest"] if number in plan["longest_rows"] else lengths[number % len(lengths)]
            print(json.dumps(row(writer, plan["kind"], tokens - added)), file=file)


def write_weights(model: str, target: Path, plan: dict[str, Any]) -> None:
    """Only the config and the tokenizer are fetched."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    config = AutoConfig.from_pretrained(model).get_text_config()
    for name, value in vars(config).items():
        if name.endswith("layer_types") and value:
            setattr(config, name, value[: plan["layers"]])
    config.num_hidden_layers = plan["layers"]
    for name in (name for name in EXPERT_COUNTS if getattr(config, name, None)):
        setattr(config, name, plan["experts"])
    with torch.device("meta"):
        made = AutoModelForCausalLM.from_config(config)
    made.to(torch.bfloat16).to_empty(device="cpu").requires_grad_(False).tie_weights()
    for weight in made.state_dict().values():
        weight.normal_(0, 0.02) if weight.dim() > 1 and weight.is_floating_point() else weight.fill_(1)
    made.save_pretrained(target)
    AutoTokenizer.from_pretrained(model).save_pretrained(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder or a hub id")
    model, folder = parser.parse_args().model, Path(__file__).parent
    plan = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))
    write_rows(model, folder / "rows.jsonl", plan | {"longest_rows": set(plan["longest_rows"])})
    if "layers" in plan:
        write_weights(model, folder / "random-weights", plan)


if __name__ == "__main__":
    main()
