"""The import command: a trainer's config as a scenario."""

from argparse import Namespace
from pathlib import Path

from llmplan.catalogs import load_catalog
from llmplan.catalogs.scenarios.files import with_model_moved
from llmplan.catalogs.trainers.files import read_config
from llmplan.engine.formatting import listed, printable
from llmplan.engine.inputs.scenario import Scenario
from llmplan.tui.cli.output import show, write
from llmplan.tui.files.scenarios import scenario_text
from llmplan.tui.views.blocks import facts
from llmplan.tui.views.fields import changes_text
from llmplan.tui.views.imported import imported_record, reading_notes, reading_view, still_missing


def run_import(arguments: Namespace) -> None:
    """It plans nothing, so a config is read even if its model is unknown here."""
    imported, flagged = read_config(Path(arguments.files[0]), load_catalog()), Scenario(**arguments.flags)
    imported = imported.on_hardware_of(imported.scenario.overridden_by(flagged))
    scenario = imported.scenario.overridden_by(flagged)
    if arguments.format:
        show(
            arguments.format,
            lambda: [imported_record(imported, scenario)],
            lambda: [*reading_view(imported, None), facts(("Scenario", changes_text(scenario.given())))],
        )
        return
    comments = [f"From {imported.path}, a config for {imported.label}.", *imported.data_notes, *reading_notes(imported)]
    if missing := still_missing(imported, scenario):
        comments.append(f"Still to set: {listed(missing, 'and')}.")
    from_here = with_model_moved(imported.scenario, imported.folder, Path())
    if len(imported.datasets) == 1 and not imported.columns:
        from_here = from_here.changed(dataset=imported.datasets[0])
    from_here = from_here.overridden_by(flagged)
    write("".join(f"# {printable(comment)}\n" for comment in comments) + scenario_text(from_here))
