"""Puts a data set into the form that the trainer reads. run.sh starts this. For an odd shape, change `example_in`."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Row = dict[str, Any]
Turns = list[Row]

ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
CONVERSATIONS = ("messages", "conversations", "conversation")
PROMPTS = ("prompt", "question", "query", "instruction", "input", "problem")
ANSWERS = ("completion", "response", "output", "solution", "answer")
LOADERS = {".jsonl": "json", ".ndjson": "json", ".json": "json", ".csv": "csv", ".tsv": "csv", ".parquet": "parquet"}
SPARE_SHARE = 0.1  # by which a data set may exceed the plan before it is cut


def first(row: Row, names: tuple[str, ...]) -> Any:
    return next((row[name] for name in names if row.get(name)), None)


def turns(value: Any, role: str) -> Turns:
    """From a text, one message, or a list of them in OpenAI's or ShareGPT's form."""
    if isinstance(value, str) and value.startswith('[{"'):  # as a table holds a list
        value = json.loads(value)
    if not isinstance(value, list | dict):
        return [{"role": role, "content": str(value)}] if value else []
    found = []
    for turn in value if isinstance(value, list) else [value]:
        said = {key: item for key, item in turn.items() if item is not None and key not in ("from", "value")}
        speaker = turn.get("role") or turn["from"]
        found.append(said | {"role": ROLES.get(speaker, speaker), "content": first(turn, ("content", "value")) or ""})
    return found


def example_in(row: Row) -> Row:
    """`prompt`, `answer` and `rejected` as lists of messages. The last two may be empty."""
    question = first(row, PROMPTS)
    more = row.get("context") or (row.get("input") if row.get("input") != question else None)
    history = [
        turn for said, reply in row.get("history") or () for turn in turns(said, "user") + turns(reply, "assistant")
    ]
    whole = turns(first(row, CONVERSATIONS), "user")
    if not whole:
        whole = history + turns(f"{question}\n{more}" if more and question else question, "user")
        whole += [] if row.get("chosen") else turns(first(row, ANSWERS), "assistant")
    chosen, rejected = (turns(row.get(side), "assistant") for side in ("chosen", "rejected"))
    if chosen:
        whole = chosen if len(chosen) > 1 else [*whole[: len(whole) - ends_in_answer(whole)], *chosen]
    whole = turns(row.get("system"), "system") * all(turn["role"] != "system" for turn in whole) + whole
    split = len(whole) - ends_in_answer(whole)
    if not split:
        raise ValueError(f"found no prompt among its columns: {', '.join(row)}")
    return {"prompt": whole[:split], "answer": whole[split:], "rejected": rejected[-1:]}


def ends_in_answer(conversation: Turns) -> bool:
    return bool(conversation) and conversation[-1]["role"] == "assistant"


def content(messages: Turns) -> str:
    return "\n\n".join(turn["content"] for turn in messages)


def plain(messages: Turns) -> str:
    """For a base model, which has no chat template."""
    return "".join(f"{turn['role'].title()}: {turn['content']}\n\n" for turn in messages) + "Assistant:"


def truth(row: Row) -> str:
    """What a reward function may check a response against."""
    given = row["reward_model"].get("ground_truth") if isinstance(row.get("reward_model"), dict) else None
    return str(given or first(row, ANSWERS[::-1]) or "")


# Each takes an example and its row.
FORMS: dict[str, Callable[[Row, Row], Row]] = {
    "messages": lambda e, row: {"messages": e["prompt"] + e["answer"]},
    "plain_messages": lambda e, row: {"text": f"{plain(e['prompt'])} {content(e['answer'])}"},
    "pair": lambda e, row: {"prompt": e["prompt"], "chosen": e["answer"], "rejected": e["rejected"]},
    "plain_pair": lambda e, row: {
        "prompt": plain(e["prompt"]),
        "chosen": " " + content(e["answer"]),
        "rejected": " " + content(e["rejected"]),
    },
    "prompt": lambda e, row: {"prompt": e["prompt"], "solution": truth(row)},
    "plain_prompt": lambda e, row: {"prompt": plain(e["prompt"]), "solution": truth(row)},
    "pair_of_turns": lambda e, row: {"messages": e["prompt"], "chosen": e["answer"][0], "rejected": e["rejected"][0]},
    "pair_of_texts": lambda e, row: {
        "system": "",
        "input": content(e["prompt"]),
        "chosen": content(e["answer"]),
        "rejected": content(e["rejected"]),
    },
    "rejected_response": lambda e, row: {
        "messages": e["prompt"] + e["answer"],
        "rejected_response": e["rejected"][0]["content"],
    },
    "open_messages": lambda e, row: {"messages": e["prompt"], "solution": truth(row)},
    "labelled": lambda e, row: {"messages": e["prompt"], "label": row["label"]},
    "positive": lambda e, row: {"messages": e["prompt"], "positive_messages": [turns(content(e["answer"]), "user")]},
    "ground_truth": lambda e, row: {
        "prompt": e["prompt"],
        "data_source": "own",
        "reward_model": {"style": "rule", "ground_truth": truth(row)},
    },
}


def converted(row: Row, form: str, folder: Path) -> Row:
    text = first(row, ("text", "content"))
    if form == "text":
        return {"text": text or content(FORMS["messages"](example_in(row), row)["messages"])}
    is_text = text and not first(row, (*CONVERSATIONS, *PROMPTS, "chosen"))
    if is_text and form.endswith("messages"):
        return {"text": text}
    result = FORMS[form](example_in(row | {"prompt": text} if is_text else row), row)
    if images := first(row, ("images", "image")):
        listed = images if isinstance(images, list) else [images]
        result["images"] = [str(folder / each) if isinstance(each, str) else each for each in listed]
    return result


def loaded(source: str) -> Any:
    from datasets import load_dataset

    suffix = next((suffix for suffix in reversed(Path(source).suffixes) if suffix in LOADERS), None)
    if suffix and Path(source).is_file():
        options = {"delimiter": "\t"} if suffix == ".tsv" else {}
        return load_dataset(LOADERS[suffix], data_files=source, split="train", **options)
    splits = load_dataset(source)
    return splits[next((name for name in splits if name.startswith("train")), next(iter(splits)))]


def has_chat_template(model: str) -> bool:
    from transformers import AutoTokenizer

    return bool(AutoTokenizer.from_pretrained(model).chat_template)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a file or a hub id")
    parser.add_argument("target", type=Path)
    parser.add_argument("--form", choices=["text", *FORMS], required=True)
    parser.add_argument("--planned", type=int, help="the examples that the plan counted")
    parser.add_argument("--column", nargs=2, action="append", default=[], help="a column, and its usual name")
    parser.add_argument("--tokenizer", help="write plain text if this model has no chat template")
    given = parser.parse_args()
    rows, names, form = loaded(given.source), dict(given.column), given.form
    if given.tokenizer and form != "text" and not has_chat_template(given.tokenizer):
        form = f"plain_{form}"
    if given.planned and len(rows) > (1 + SPARE_SHARE) * given.planned:
        print(f"Keeping {given.planned:,} of {len(rows):,} examples, as planned. Remove --planned to keep all.")
        rows = rows.shuffle(seed=0).select(range(given.planned))

    def convert(row: Row) -> Row:
        usual = {name.strip().lower(): value for name, value in row.items()}
        usual |= {name: row[column] for column, name in names.items() if column in row}
        return converted(usual, form, Path(given.source).parent)

    try:
        rows = rows.map(convert, remove_columns=rows.column_names, load_from_cache_file=False)
    except (LookupError, ValueError) as error:
        sys.exit(f"Can't read {given.source} as {form} ({error!r}). Change example_in, in {__file__}.")
    given.target.parent.mkdir(exist_ok=True)
    (rows.to_parquet if given.target.suffix == ".parquet" else rows.to_json)(given.target)


if __name__ == "__main__":
    main()
