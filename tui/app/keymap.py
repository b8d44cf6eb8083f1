"""Every command, with its keys. Terminals and editors swallow some keys, so the palette has them all."""

from typing import NamedTuple


class Command(NamedTuple):
    name: str
    keys: tuple[str, ...]
    title: str


class Tab(NamedTuple):
    name: str
    key: str
    about: str


TABS = (
    Tab("Overview", "f2", "the answer, and what to do next"),
    Tab("Memory", "f3", "does it fit, and what would make it fit"),
    Tab("Layouts", "f4", "the best layouts, and where the time goes"),
    Tab("Cost", "f5", "rent, energy, rent or own, GPUs ranked"),
    Tab("Scaling", "f6", "scaling laws"),
    Tab("Compare", "f7", "pinned scenarios, files and sweeps"),
    Tab("Solve", "f8", "from a budget or a deadline to a run"),
    Tab("Run", "f9", "trials, job scripts and logs"),
    Tab("Peak", "f10", "the peak-FLOPS calculator"),
)

COMMANDS = (
    Command("save", ("ctrl+s",), "Save"),
    Command("save_as", (), "Save as"),
    Command("open", ("ctrl+o",), "Open a scenario, a trainer's config or an example"),
    Command("new", (), "New scenario"),
    Command("undo", ("ctrl+z",), "Undo"),
    Command("redo", ("ctrl+y", "ctrl+r"), "Redo"),
    Command("find_field", ("ctrl+f",), "Go to a field"),
    Command("switch", ("ctrl+t",), "Switch between the fields and the results"),
    Command("next_tab", ("ctrl+n",), "Next tab"),
    Command("tables", (), "Show or hide the per-GPU and Chinchilla tables"),
    Command("stages", ("f12",), "Stages: add, remove, reorder or choose one"),
    Command("next_stage", ("shift+down",), "Next stage"),
    Command("previous_stage", ("shift+up",), "Previous stage, or the shared keys"),
    Command("add_stage", (), "Add a stage after this one"),
    Command("copy_stage", (), "Copy this stage"),
    Command("rename_stage", (), "Rename this stage"),
    Command("remove_stage", (), "Remove this stage"),
    Command("move_stage_up", (), "Move this stage up"),
    Command("move_stage_down", (), "Move this stage down"),
    Command("share_key", (), "Share this key between the stages, or make it this stage's own"),
    Command("pin", ("ctrl+l",), "Pin this scenario to compare with, or unpin it"),
    Command("compare_file", (), "Compare with a file"),
    Command("clear_comparison", (), "Clear the comparison and the sweep"),
    Command("sweep", (), "Sweep: vary one key"),
    Command("measure_data", (), "Measure a data file: its count and its lengths"),
    Command("show_config", (), "The trainer's config: the lines to change, and what was assumed"),
    Command("choose_partition", (), "Choose a Slurm partition"),
    Command("export", ("ctrl+x",), "Export a folder that trains, a job script, flags or an allocation request"),
    Command("write_job", (), "Write the job: a folder with the config and a run.sh"),
    Command("write_trials", (), "Probe: write short trials that measure the job before you spend"),
    Command("read_trials", (), "Probe: read the trials' logs, and plan again"),
    Command("allocation_request", (), "Allocation request: several runs and ablations, in node-hours or a site's unit"),
    Command("track_log", (), "Track a run from its log"),
    Command("track_job", (), "Track a Slurm job by its number"),
    Command("track_step_time", (), "Track a run from a step time"),
    Command("track_speed", (), "Track a run from tokens/s per GPU"),
    Command("remember_run", ("ctrl+d",), "Remember the tracked run, to correct other plans on this cluster"),
    Command("recover", (), "Recover unsaved work"),
    Command("palette", ("ctrl+p", "ctrl+g"), "All commands"),
    Command("help", ("f1",), "Help"),
    Command("suspend", (), "Suspend to the shell"),
    Command("quit", ("ctrl+q", "ctrl+c"), "Quit"),
)

# Keys that depend on where the cursor is.
MOVES = (
    ("↑ ↓ Tab", "Move between fields, or between rows of the results"),
    ("PgUp PgDn", "Double or halve a value, step through choices, or scroll the results"),
    ("Enter", "Choose from a list, unfold a panel, apply a row, or explain a number"),
    ("1-9, a-g", "In the results: apply the row with that number or letter"),
    ("Backspace", "On arriving at a field: unset it, so that its default applies"),
    ("Esc", "Close a dialog, stop long work, go back to the fields, or drop what you are typing"),
    ("? :", "Help and all commands, from any field but those for free text"),
)

COMMAND_OF_KEY = {key: command.name for command in COMMANDS for key in command.keys}


def key_label(key: str) -> str:
    return key.upper().replace("CTRL+", "^").replace("SHIFT+UP", "Shift+↑").replace("SHIFT+DOWN", "Shift+↓")
