"""Each trainer's own loader takes our seeded exports and its own examples, and finds the values that we do."""

import json
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from llmplan.catalogs.exports.kinds import WRITTEN, export
from llmplan.catalogs.trainers.files import read_config
from llmplan.catalogs.trainers.trl.limits import SCRIPTS
from llmplan.engine import InputError
from llmplan.engine.jobs.learning_rate import learning_rate_of
from llmplan.tui.files.folders import write_folder
from support.exports import read_back, seeded_fine_tunes
from support.plans import CATALOG, job

EXPORTS_EACH = 100


def loaded_by(trainer, cases, environments, tiny_model, tmp_path):
    (listing := tmp_path / "cases.json").write_text(json.dumps(cases))
    return json.loads(environments.inside(trainer, "load.py", trainer, listing, tiny_model).splitlines()[-1])


def disagreements(ours, theirs):
    if "error" in theirs:
        return theirs
    return {name: (ours[name], value) for name, value in theirs.items() if ours.get(name, value) != value}


def planned_values(planned):
    job, layout = planned.job, planned.prediction.layout
    return {
        "micro_batch": layout.micro_batch,
        "accumulation": layout.accumulation,
        "global_batch": job.data.global_batch,
        "learning_rate": learning_rate_of(job),
        "recomputes": layout.recompute != "none",
        "lora_rank": job.recipe.lora_rank if job.recipe.is_lora else None,
        "is_4_bit": job.recipe.method == "qlora",
    }


def written(trainer, tmp_path):
    """Those that are refused, with their reason, are passed over."""
    for number, keys in enumerate(seeded_fine_tunes(trainer, 3 * EXPORTS_EACH)):
        with suppress(InputError):
            folder = tmp_path / str(number)
            files = export(job(**keys), trainer, folder=folder).files
            write_folder(folder, {name: text.replace(": FILL_IN", ": 2") for name, text in files.items()})
            yield keys, folder, read_back(files)


@pytest.mark.parametrize("trainer", WRITTEN)
def test_seeded_exports_pass_the_trainers_own_validation(trainer, environments, tiny_model, tmp_path):
    exports = [each for each, _ in zip(written(trainer, tmp_path), range(EXPORTS_EACH), strict=False)]
    config = "train.py" if trainer == "unsloth" else "train.yaml"
    cases = [
        {"config": str(folder / config), "gpus": keys["gpus"], "script": SCRIPTS.get(keys["objective"])}
        for keys, folder, _ in exports
    ]
    results = loaded_by(trainer, cases, environments, tiny_model, tmp_path)
    found = [
        (keys, faults)
        for (keys, _, planned), theirs in zip(exports, results, strict=True)
        if (faults := disagreements(planned_values(planned), theirs))
    ]
    (tmp_path / "faults.json").write_text(json.dumps(found))
    assert (len(results), found) == (EXPORTS_EACH, [])


def shipped_examples(trainer, tmp_path):
    pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--ignore-requires-python"]
    subprocess.run([*pip, "--no-binary", trainer, "-d", tmp_path, trainer], check=True)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as source:
        source.extractall(tmp_path, filter="data")
    return sorted(tmp_path.glob("*/examples/**/*.y*ml"))


def imported_values(path):
    given = read_config(path, CATALOG).scenario.given()
    values = {key: given[key] for key in ("micro_batch", "accumulation", "learning_rate", "seq_len") if key in given}
    values["lora_rank"] = given.get("lora_rank") if given.get("method") != "full" else None
    return values | ({"recomputes": given["recompute"] != "none"} if "recompute" in given else {})


@pytest.mark.parametrize(("trainer", "least"), [("llamafactory", 30), ("axolotl", 100)])
def test_the_shipped_examples_are_read_as_the_trainer_reads_them(trainer, least, environments, tiny_model, tmp_path):
    ours = {}
    for path in shipped_examples(trainer, tmp_path):
        with suppress(InputError):  # such as a config for inference
            ours[path] = imported_values(path)
    cases = [{"config": str(path), "gpus": 8} for path in ours]
    results = zip(ours.items(), loaded_by(trainer, cases, environments, tiny_model, tmp_path), strict=True)
    compared = {path: disagreements(values, theirs) for (path, values), theirs in results if "error" not in theirs}
    assert {Path(path).name: faults for path, faults in compared.items() if faults} == {}
    assert len(compared) >= least
