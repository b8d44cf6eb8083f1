"""A path in a file starts from that file's folder, and one in a flag from the working folder."""

import csv
import json
from pathlib import Path

import pytest

from llmplan.catalogs.data.loading import user_folder
from llmplan.tui.app.launch import opened_document

LAYERS = {"small": 2, "large": 6, "runs/small": 3, "runs/large": 7}
FILE = 'objective = "distill"\nmodel = "./small"\nteacher = "./large"\ngpus = 1\ntokens = "1M"\n'
FLAGS = [{}, {"model": "./small"}, {"teacher": "./large"}, {"model": "./small", "teacher": "./large"}]


@pytest.fixture(autouse=True)
def models(isolated):
    for folder, layers in LAYERS.items():
        sizes = {"hidden_size": 256, "num_hidden_layers": layers, "num_attention_heads": 4, "intermediate_size": 512}
        Path(folder).mkdir(parents=True)
        Path(folder, "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": 1000, **sizes}))
    Path("runs/plain.toml").write_text(FILE)
    Path("runs/staged.toml").write_text(FILE + '[[stage]]\nname = "only"\n')


def meant(flags):
    return {
        "model": "small" if "model" in flags else "runs/small",
        "teacher": "large" if "teacher" in flags else "runs/large",
    }


def words(flags):
    return [word for key, path in flags.items() for word in (f"--{key}", path)]


@pytest.mark.parametrize("file", ["runs/plain.toml", "runs/staged.toml"])
@pytest.mark.parametrize("flags", FLAGS)
def test_in_the_app(file, flags):
    job = opened_document([file], flags, None).job
    assert [job.shape.layers, job.objective.teacher.shape.layers] == [LAYERS[path] for path in meant(flags).values()]


@pytest.mark.parametrize("file", ["runs/plain.toml", "runs/staged.toml"])
@pytest.mark.parametrize("flags", FLAGS)
def test_in_a_command(llmplan, file, flags):
    direct = llmplan("plan --objective distill --gpus 1 --tokens 1M --json", *words(meant(flags))).record
    assert llmplan("plan --json", file, *words(flags)).record["speed"] == direct["speed"]


def test_a_remembered_run_names_the_model_that_was_planned(llmplan):
    Path("runs/train.toml").write_text('gpus = 1\ntokens = "1B"\n')
    speed = llmplan("plan runs/train.toml --model ./small --json").record["speed"]["tokens_per_s_per_gpu"]
    assert llmplan("track runs/train.toml --model ./small --remember --speed", round(speed)).status == 0
    (row,) = csv.DictReader((user_folder() / "remembered.csv").read_text().splitlines())
    assert row["model"] == str(Path("small").resolve())
