"""Rewrites the generated parts of docs/, which stand between <!-- name --> and <!-- /name -->, and the output
of each `$ llmplan` command in a console block."""

import asyncio
import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import BytesIO, StringIO, TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory

from llmplan.catalogs.data.calibration import held_out_errors
from llmplan.engine.facts.hardware import Gpu, Partition
from llmplan.engine.inputs.aliases import help_with_aliases
from llmplan.engine.inputs.keys import KEYS, PANELS, default_text, keys_in
from llmplan.engine.model.shape import Model, Shape
from llmplan.tui.app import keymap
from llmplan.tui.app.app import Planner
from llmplan.tui.app.document import Document
from llmplan.tui.app.launch import opened_document
from llmplan.tui.cli.arguments import COMMANDS
from llmplan.tui.main import main
from llmplan.tui.views.records import partition_record

DOCS = Path(__file__).parent.parent / "docs"
JSON_SAMPLES = ("plan", "gpus", "chinchilla", "flops", "models", "cost", "scaling", "report", "validate",
                "track --speed 9000", "layouts", "solve --gpu h100 --budget 9k", "sweep --vary gpus=8",
                "schedule examples/11-programme.toml", "data examples/8-will-it-run.jsonl",
                "probe --gpus 64 --out {scratch}")  # fmt: skip
# The key's meaning says what kind of number it is.
_WORDY = re.compile(r"^(a (whole number|number|share|time)|US dollars) from |^text of at most |, such as 6w.*?:00:00")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join("| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *rows))


def output_of(command: str) -> str:
    with redirect_stdout(text := TextIOWrapper(BytesIO(), "utf-8")), redirect_stderr(StringIO()):
        main(shlex.split(command))
    text.seek(0)
    return text.read()


def scenario_keys() -> str:
    def rows(panel: str) -> Iterable[list[str]]:
        return (
            [f"`{key}`", help_with_aliases(key), _WORDY.sub("", KEYS[key].kind.wanted), default_text(key)]
            for key in keys_in(panel)
        )

    return "\n\n".join(
        f"## {panel}\n\n{table(['key', 'meaning', 'takes', 'default'], rows(panel))}" for panel in PANELS
    )


def sample_records() -> dict[str, dict[str, object]]:
    with TemporaryDirectory() as scratch, chdir(DOCS.parent):
        outputs = [output_of(f"{sample.format(scratch=scratch)} --json") for sample in JSON_SAMPLES]
    firsts = (json.loads(output.splitlines()[0]) for output in outputs)
    return {sample.split()[0]: record for sample, record in zip(JSON_SAMPLES, firsts, strict=True)}


def json_keys() -> str:
    records = sample_records()
    plan, rows = records["plan"], []
    for command, record in records.items():
        shared = [key for key in record if key in plan] if command in ("layouts", "solve", "sweep") else []
        own = {key: value for key, value in record.items() if key not in shared}
        own |= {key: own[key][0] for key in ("stages", "months") if key in own}
        own |= {key: None for key in ("histogram", "padding_share", "shapes") if key in own}  # their keys are values
        cells = [f"`{key}`: `{' '.join(value)}`" for key, value in own.items() if isinstance(value, dict)]
        cells += [f"`{' '.join(flat)}`"] if (flat := [key for key in own if not isinstance(own[key], dict)]) else []
        cells += [f"`{' '.join(shared)}` as in `plan`"] if shared else []
        rows.append([f"`{command}`", "<br>".join(cells)])
    partition = partition_record(Partition("", "", None, (), 0, 0, 0, 0))
    rows += [["`compare`", "`file name`, and all of `plan`"], ["`cluster`", f"`{' '.join(partition)}`"]]
    return table(["command", "keys"], rows)


def error_tables() -> dict[str, str]:
    sections = dict(re.findall(r"(?ms)^## (.*?)\n\n(\|.*?)\n(?:\n|\Z)", output_of("validate --markdown")))
    return {
        "errors": f"{sections['Every table of runs']}\n\n{sections['Median error in speed, by kind of run']}",
        "post-training": sections["Post-training, by objective, held out"],
    }


def held_out_table() -> str:
    errors = held_out_errors()
    kinds, tables = errors["held_out"], errors["by_table"]
    rl_memory = {"memory_median": tables["rl_memory.csv"]["memory_median"]}
    groups = {
        "benchmarks: dense pretraining": kinds["dense"],
        "benchmarks: MoE models": kinds["experts"],
        "benchmarks: fine-tuning": kinds["fine_tuning"],
        "everyday training, from people's own logs": tables["everyday.csv"],
        "everyday GRPO, PPO and DPO": tables["everyday_post_training.csv"] | rl_memory,
    }
    figures = ("speed_of_typical_lab", "speed_p90", "memory_median", "range_covers")
    rows = ([label, *(f"{group[figure]:.0%}" for figure in figures)] for label, group in groups.items())
    header = ["kind of run", "speed: a typical lab", "speed: one run in ten", "memory", "runs within the range"]
    return table(header, rows)


def generated() -> dict[str, dict[str, str]]:
    keys = [(" ".join(map(keymap.key_label, each.keys)), each.title) for each in keymap.COMMANDS if each.keys]
    fields = {"gpus": [*Gpu.model_fields], "models": [*Model.model_fields, *Shape.model_fields]}
    listed = (
        [f"`{name}`", " ".join(f"`{key}`" for key in each if key not in ("id", "shape"))]
        for name, each in fields.items()
    )
    return {
        "README.md": {"held-out": held_out_table()},
        "app.md": {
            "keys": table(["key", "does"], [*keymap.MOVES, *keys]),
            "tabs": table(["key", "tab", "shows"], ((tab.key.upper(), tab.name, tab.about) for tab in keymap.TABS)),
        },
        "scenarios.md": {"keys": scenario_keys()},
        "commands.md": {
            "commands": table(
                ["command", "gives", "example"],
                ([f"`{name}`", each.about, f"`llmplan {each.examples[0]}`"] for name, each in COMMANDS.items()),
            ),
            "json": json_keys(),
        },
        "site.md": {"fields": table(["section", "fields"], listed)},
        "accuracy.md": error_tables(),
    }


def _shown(line: str) -> str:
    """A command, with what it prints. What follows the first | runs in a real shell."""
    command, _, filters = line.removeprefix("$ llmplan ").partition(" | ")
    with chdir(DOCS.parent):
        output = output_of(command)
    if filters:
        output = subprocess.run(
            filters, shell=True, input=output, capture_output=True, encoding="utf-8", check=True
        ).stdout
    shortened = re.sub(r"─{4,}", "───", output.rstrip())  # a rule as wide as the terminal would make the page scroll
    return f"{line}\n{shortened}\n"


def _session(block: re.Match[str]) -> str:
    commands = (line for line in block[1].splitlines() if line.startswith("$ llmplan "))
    return "```console\n" + "".join(map(_shown, commands)) + "```"


def pages() -> dict[Path, str]:
    texts, parts_of = {}, generated()
    for path in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
        text = re.sub(r"(?s)```console\n(.*?)```", _session, path.read_text("utf-8"))
        for part, body in parts_of.get(path.name, {}).items():
            before, after = re.split(rf"(?s)(?<=<!-- {part} -->).*(?=<!-- /{part} -->)", text)
            text = f"{before}\n{body}\n{after}"
        texts[path] = text
    return texts


def pictured_documents() -> dict[str, Document]:
    config = str(DOCS.parent / "examples" / "8-will-it-run.yaml")
    return {
        "pretraining.svg": opened_document([], {"model": "llama-3.1-70b", "tokens": "1.4T", "gpus": 512}, None),
        "fine-tuning.svg": opened_document([config], {"gpu": "4090", "gpus": 1}, None),
    }


async def screenshot(document: Document) -> str:
    async with (app := Planner(document)).run_test(size=(120, 34)) as pilot:
        while app.answers.is_working:
            await pilot.pause(0.05)
        await pilot.pause()
        return app.export_screenshot().replace("<svg ", '<svg xml:space="preserve" ', 1)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:  # keeps your own drafts and catalogs out of the pages
        os.environ.update(XDG_STATE_HOME=scratch, XDG_CONFIG_HOME=scratch, LLMPLAN_CATALOG="", LC_ALL="C.UTF-8")
        for path, text in pages().items():
            path.write_text(text, "utf-8")
        for name, document in pictured_documents().items():
            (DOCS / name).write_text(asyncio.run(screenshot(document)), "utf-8")
