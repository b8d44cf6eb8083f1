"""Which columns of a data set are counted."""

import json
from pathlib import Path

import pyarrow.parquet
import pytest

from llmplan.catalogs.readers.datasets.estimate import estimate_for
from llmplan.catalogs.readers.datasets.measuring import measure_files
from llmplan.catalogs.readers.datasets.tokens import TokenCounter
from support.configs import imported

WORDS = TokenCounter(lambda text: len(text.split()), 2**30, "words")
ROW = {"q": "a " * 3, "response": "b " * 7, "working": "c " * 100, "id": 4}
TWO_TURNS = 10  # tokens of the template


def measured(row, name="d.jsonl", **options):
    if name.endswith(".parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), name)
    else:
        Path(name).write_text(json.dumps(row))
    return measure_files([Path(name)], WORDS, **options)


@pytest.mark.parametrize(("name", "config"), [
    ("a.yaml", "base_model: m\ndatasets:\n- path: d.jsonl\n  type: {field_instruction: q, field_output: working}"),
    ("a.sh", """swift sft --model m --dataset d.jsonl --columns '{"q": "query", "working": "response"}'"""),
    ("a.sh", "python -m verl.trainer.sft_trainer model.path=m data.prompt_key=q data.response_key=working"),
    ("a.yaml", "model_name_or_path: m\nstage: sft\ndataset: d\ndataset_dir: ."),
])  # fmt: skip
@pytest.mark.parametrize("data", ["d.jsonl", "d.parquet"])
def test_the_columns_that_a_config_names_are_counted(name, config, data):
    Path("dataset_info.json").write_text(json.dumps({"d": {"columns": {"prompt": "q", "response": "working"}}}))
    counted = measured(ROW, data, roles=imported(name, config).columns)
    assert (counted.mean, counted.left_out[0]) == (3 + 100 + TWO_TURNS, "response")


def test_a_long_column_that_is_left_out_is_named():
    data = measured({"prompt": "a", "completion": "b", "thinking": "c " * 100, "source": "web"})
    assert data.left_out == ("thinking", "source")
    assert data.caveats == ("The column 'thinking' is not counted. It would add about 100 tokens to an example.",)


def test_a_solution_is_counted_before_its_final_answer():
    assert measured({"problem": "a", "answer": "4", "solution": "b " * 50}).mean == 1 + 50 + TWO_TURNS


def test_an_object_is_counted_as_its_json():
    assert measured({"before": {"a": "b c"}}, columns=["before"]).mean == len(["{a:", "b", "c}", "end"])


# Counted with each maker's own tokenizer.
@pytest.mark.parametrize(("vocab", "tokens"), [(151_936, 18), (32_000, 29), (49_152, 46)])
def test_the_estimate_follows_the_models_tokenizer(vocab, tokens):
    text = "在预订集群之前，先测量数据，并确认最长的样本能够放入显存。"
    assert estimate_for(vocab).tokens_in(text) == pytest.approx(tokens, rel=0.25)
