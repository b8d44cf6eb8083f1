"""Saving scenario files."""

from collections.abc import Sequence
from pathlib import Path

from llmplan.catalogs.scenarios.files import ScenarioFile, is_config, parse_programme
from llmplan.catalogs.text import decode, read_bytes
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import Programme
from llmplan.tui.files.atomic import write_atomically

# Those that file pickers list.
OPENABLE_SUFFIXES = (".toml", ".yaml", ".yml", ".sh", ".sbatch", ".slurm")


def _refuse_a_config(path: Path) -> None:
    if is_config(path):
        try:
            parse_programme(decode(read_bytes(path)))
        except InputError:
            raise InputError(
                f"{path} is a trainer's config, which llmplan never writes to; save a scenario under another name"
            ) from None


def scenario_text(scenario: Scenario, old: ScenarioFile | None = None, stages: Sequence[Scenario] = ()) -> str:
    from llmplan.tui.files.writing import edited_text, fresh_text  # only saving needs them

    programme = Programme(scenario, tuple(stages))
    if old and old.content:
        text = edited_text(decode(old.content), old.programme, programme)
        try:
            if parse_programme(text) == programme:
                return text.replace("\n", "\r\n") if b"\r\n" in old.content.replace(b"\0", b"") else text
        except InputError:  # tomlkit may write newer TOML than Python reads; the values matter more than comments
            pass
    return fresh_text(programme)


def save_programme(path: Path, programme: Programme, old: ScenarioFile | None = None) -> ScenarioFile:
    _refuse_a_config(path)
    content = scenario_text(programme.shared, old, programme.stages).encode()
    write_atomically(path, content)
    return ScenarioFile(path, content, programme.shared, stages=programme.stages)
