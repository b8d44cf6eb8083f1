"""A job as a trainer starts it: what each trainer's launching.py gives from its `launch`."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple

from llmplan.catalogs.trainers.values import FILL_IN
from llmplan.catalogs.trainers.writing import Flag
from llmplan.engine.model.shape import Model

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.reading import Imported

# What starts the workers. With `variables`, the program does so itself, from NPROC_PER_NODE and its kin.
Starter = Literal["python", "torchrun", "accelerate", "variables", "ray"]
ACCELERATE_FILE = "accelerate.yaml"


class Sources(NamedTuple):
    """Where the models and the data are: each a full path, a hub id or FILL_IN."""

    model: str = FILL_IN
    teacher: str = FILL_IN
    reward_model: str = FILL_IN
    dataset: str = FILL_IN
    is_text: bool = False  # its rows are plain text, and not conversations
    columns: Mapping[str, str] = MappingProxyType({})  # the usual name for each that has another


class Setup(NamedTuple):
    sources: Sources = Sources()
    is_chain: bool = False
    is_in_folder: bool = False  # otherwise the job is one script, to which the user adds arguments
    own_config: "Imported | None" = None  # to start from, in place of a new one
    trial_steps: int = 0  # of a trial, which has made-up rows, and saves and reports nothing
    model_source: str = FILL_IN  # in a trial: where the config and the tokenizer are, as its weights may be random
    uncut_model: Model | None = None  # in a trial that has fewer layers or experts


class Launch(NamedTuple):
    """`flags` and `variables` are quoted for the shell, and `files` are written as they are.

    The other texts are shell code, and hold nothing that a user typed. $JOB is the folder that holds the files.
    """

    entry: str
    flags: list[Flag]
    extra_arguments: str
    environment: dict[str, str]
    notes: tuple[str, ...]
    last_checkpoint: str  # prints something that changes with each whole checkpoint
    files: Mapping[str, str] = MappingProxyType({})  # the config comes first
    packages: tuple[str, ...] = ()
    variables: tuple[tuple[str, str, str], ...] = ()  # for the user to check: a name, its value and what it is
    set_up: str = ""
    resume: str = ""  # where the program doesn't find its last whole checkpoint itself
    starter: Starter = "torchrun"
    work_folder: Path | Literal["$JOB"] | None = None  # None is wherever the script is started
    saves_on_signal: bool = True
    is_trial: bool = False
    seed_option: str = ""  # with what parts it from its value
