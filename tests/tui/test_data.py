import json
import tomllib
from pathlib import Path

import pytest

from support.app import app_with, drive, wait_for


@pytest.fixture(autouse=True)
def data_file(isolated):
    rows = [json.dumps({"input_ids": [0] * length}) for length in (100, 200, 300, 1400)]
    Path("train.jsonl").write_text("\n".join([*rows, "oops"]))


def test_the_json(llmplan):
    result = llmplan("data train.jsonl --seq-len 1024 --json")
    expected = {"examples": 4, "tokens_per_example": 500, "longest_example": 1400, "truncated_share": 0.25}
    assert result.record.items() >= (expected | {"exact": True, "bad_rows": 1}).items()
    assert "line 5" in result.err


def test_an_estimate_says_so(llmplan):
    Path("text.csv").write_text("text\nSome words.\n")
    assert llmplan("data text.csv --json").record["exact"] is False
    assert "estimated" in llmplan("data text.csv").out


def test_saving_changes_only_what_was_measured(llmplan):
    Path("run.toml").write_text('# Mine.\ntokens = "1B"\nseq_len = 256\n')
    assert llmplan("data train.jsonl --save run.toml --gpus 2 --json").record["truncated_share"] == 0.5
    text = Path("run.toml").read_text()
    assert "# Mine." in text
    saved = {"format": 1, "seq_len": 256, "examples": 4, "tokens_per_example": 500, "longest_example": 1400}
    assert tomllib.loads(text) == saved | {"dataset": "train.jsonl"}


def test_a_new_scenario_gets_the_flags_and_steps_stand(llmplan):
    assert llmplan("data train.jsonl --save new.toml --model gpt2 --steps 10").status == 0
    assert set(tomllib.loads(Path("new.toml").read_text())) == {
        "format", "model", "steps", "dataset", "tokens_per_example", "longest_example"
    }  # fmt: skip


def test_the_app_measures_and_applies():
    async def script(keys):
        await keys.press("ctrl+p", *"measure a data", "enter", "enter")
        await wait_for(keys, "use these lengths")
        assert "mean 500, longest 1,400" in keys.screen
        await keys.press("enter")
        assert (keys.app.document.scenario.examples, keys.app.document.job.data.tokens) == (4, 2000)

    drive(app_with(model="llama-3.2-1b", gpus=1), script, size=(80, 24))


def test_the_app_asks_for_the_columns_of_an_unknown_shape():
    Path("pairs.csv").write_text("src,tgt\nsome,words\n")

    async def script(keys):
        await keys.press("ctrl+p", *"measure a data", "enter", *"pairs", "enter")
        await wait_for(keys, "'src' and 'tgt'")
        await keys.type("src, tgt", "enter")
        await wait_for(keys, "1 (src + tgt)")

    drive(app_with(), script)


@pytest.mark.parametrize(
    ("row", "keys"),
    [({"prompt": "a"}, {"prompt_tokens", "max_prompt_tokens"}), ({"prompt": "a", "answer": "b"}, set())],
)
def test_a_run_that_generates_takes_only_the_lengths_of_prompts(llmplan, row, keys):
    Path("rl.jsonl").write_text(json.dumps(row))
    assert llmplan("data rl.jsonl --objective grpo --save rl.toml").status == 0
    assert set(tomllib.loads(Path("rl.toml").read_text())) == {"format", "objective", "examples", "dataset", *keys}
