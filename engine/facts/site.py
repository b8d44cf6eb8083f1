"""What a site says of itself."""

from typing import Annotated

from pydantic import BeforeValidator

from llmplan.engine.inputs import kinds
from llmplan.engine.inputs.entries import Entry, Text, read_as

_MOST_SHELL_CHARS = 20_000


def _read_shell(value: object) -> object:
    """One text, or a list of lines."""
    return kinds.text(_MOST_SHELL_CHARS).parse("\n".join(map(str, value)) if isinstance(value, list) else value)


ShellCode = Annotated[str, BeforeValidator(_read_shell)]


class Site(Entry):
    name: Text = ""
    billing_unit: Text = ""
    units_per_gpu_hour: Annotated[float | None, read_as(kinds.number(1e-6, 1e9))] = None
    units_per_node_hour: Annotated[float | None, read_as(kinds.number(1e-6, 1e9))] = None
    account: Text = ""  # for sbatch
    preamble: ShellCode = ""  # runs in each job script before training: modules, fabric variables
    container: ShellCode = ""  # goes between srun and the launcher: a command, or srun's own container options
