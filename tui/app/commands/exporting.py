"""Exports and allocation requests, each with a preview to save or copy."""

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.catalogs.scenarios.programmes import ProgrammeSource, Resolver
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.scenario import Scenario
from llmplan.tui.app.background import in_background
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Option, Picker, Prompt, Viewer
from llmplan.tui.files import state
from llmplan.tui.files.atomic import write_atomically
from llmplan.tui.files.paths import nearby, user_path
from llmplan.tui.files.programmes import joined, request_items
from llmplan.tui.files.scenarios import save_programme
from llmplan.tui.render.documents import as_csv, as_markdown
from llmplan.tui.views.blocks import Block, Heading, aside, notes, say

if TYPE_CHECKING:
    from llmplan.catalogs.trainers.writing import Export


class Exporting(Group):
    _item_files: tuple[Path, ...] = ()
    _unit: str | None = None  # of the last request that was written

    def _save_as(self, write: Callable[[Path], object], filename: str, afterword: str = "") -> None:
        def save(path: Path) -> None:
            write(path)
            self.app.tell(f"Saved {path}. {afterword}".strip())

        def accept(name: str) -> None:
            path, imported = user_path(name), self.document.imported
            if imported and os.path.realpath(path) == os.path.realpath(imported.path):
                raise InputError(f"{path} is your own file, which llmplan never writes to; choose another name")
            if os.path.exists(path):  # noqa: PTH110 (never raises)
                again = partial(self._save_as, write, filename, afterword)
                self.app.files.confirm_overwrite(f"{path} already exists.", partial(save, path), again)
            else:
                save(path)

        self.app.dialog = Prompt("Save as", "A file name.", accept, filename, is_path=True)

    def _preview(self, blocks: list[Block], text: str, filename: str) -> None:
        actions: dict[str, tuple[str, Callable[[], object]]] = {
            "s": ("save", partial(self._save_as, lambda path: write_atomically(path, text.encode()), filename)),
            "c": ("copy", partial(self.copy, text)),
        }
        self.app.dialog = Viewer(filename, blocks, actions)

    def _exporter(self, kind: str, *, is_whole: bool = False, **more: Any) -> Callable[[], "Export"]:
        """What it returns is for a thread."""
        from llmplan.catalogs.exports.kinds import SBATCH, THE_JOB
        from llmplan.catalogs.exports.requests import exported
        from llmplan.catalogs.exports.sources import Origin
        from llmplan.catalogs.exports.stages import export_stages
        from llmplan.catalogs.readers.cluster.discovery import with_cluster

        source, file, stage = self.source, self.document.file, self.document.stage
        title = source.programme.shared.name or (file.path.stem if file else "")
        origin = Origin(self.document.folder, self.document.imported)

        def work() -> "Export":
            programme, resolver = source
            asks_slurm = kind in (SBATCH, THE_JOB) and resolver.catalog.partitions is None
            resolver = Resolver(
                with_cluster(resolver.catalog) if asks_slurm else resolver.catalog, resolver.folder, True
            )
            if is_whole:
                return export_stages(programme, resolver.jobs(programme), kind, title, origin)
            stage_name = "" if stage is None else programme.names[stage]
            return exported(resolver.job(programme, stage), kind, origin, title=title, stage=stage_name, **more)

        return work

    def _export(self, kind: str, **more: Any) -> None:
        def preview(result: "Export") -> None:
            blocks = [*notes(result.notes), Heading(result.filename), *map(say, result.text.splitlines())]
            self._preview(blocks, result.text, result.filename)

        in_background(self.app, f"Export: {kind}", self._exporter(kind, **more), preview)

    def do_write_job(self, kind: str = "job") -> None:
        def accept(name: str) -> None:
            folder = user_path(name)

            def write(result: "Export") -> None:
                self.write_folder(folder, result.files, notes(result.notes), partial(self.do_write_job, kind))

            in_background(self.app, "Writing the job", self._exporter(kind, folder=folder), write)

        about = f"A folder for the {self.job.recipe.framework.name if kind == 'job' else kind} job and its run.sh."
        self.app.dialog = Prompt("Write the job", about, accept, "job", is_path=True)

    def do_export(self) -> None:
        from llmplan.catalogs.exports.kinds import EXPORTS, OWN_CONFIG, THE_JOB, WRITTEN

        imported, of_folders = self.document.imported, (THE_JOB, *WRITTEN)
        kinds = {name: kind for name, kind in EXPORTS.items() if name != OWN_CONFIG}
        options = [
            Option(name, kind.about, partial(self.do_write_job if name in of_folders else self._export, name))
            for name, kind in kinds.items()
        ]
        if self.document.stage is not None:
            options += [
                Option(f"{name}, all stages", "a script that writes each", partial(self._export, name, is_whole=True))
                for name in kinds
                if name not in of_folders
            ]
        options.append(Option("report", "an allocation request", self.do_allocation_request))
        if imported:
            name = imported.path.name
            options[1:1] = [
                Option("changes", f"the lines to change in {name}", partial(self.app.run_command, "show_config")),
                Option(OWN_CONFIG, f"a copy of {name}, changed", partial(self._export, OWN_CONFIG)),
                Option("diff", f"a patch for {name}", partial(self._export, OWN_CONFIG, as_diff=True)),
            ]
        self.app.dialog = Picker("Export", lambda: options)

    def _other_files(self) -> list[Path]:
        """The open scenario is an item already, with its unsaved edits."""
        by_real_path = {os.path.realpath(path): path for path in self._item_files}
        if self.document.file:
            by_real_path.pop(os.path.realpath(self.document.file.path), None)
        return list(by_real_path.values())

    def _items(self) -> list[tuple[str, ProgrammeSource]]:
        file, source = self.document.file, self.source
        own = source.programme.shared.name or (file.path.stem if file else "This scenario")
        return [(own, source), *map(self.app.files.named_source, self._other_files())]

    def _request(self, unit: str, *, is_csv: bool) -> None:
        from llmplan.engine.money.allocation import request_for
        from llmplan.tui.views.money.report import report_records, report_view

        sources = self._items()
        self._unit = unit
        files = [self.document.file.path if self.document.file else "THIS.toml", *self._other_files()]
        again = aside("To write it again: " + shlex.join(["llmplan", "report", *map(str, files), "--unit", unit]))

        def write() -> tuple[list[Block], str, str]:
            items, calendars = request_items(sources)
            request = request_for(items, unit=unit)
            blocks = report_view(request, calendars)
            text = as_csv(report_records(request, calendars)) if is_csv else as_markdown(blocks)
            return [*blocks[:2], again, *blocks[2:]], text, "request.csv" if is_csv else "request.md"

        in_background(self.app, "Allocation request", write, lambda written: self._preview(*written))

    def _keep_request(self) -> None:
        sources, unit = self._items(), self._unit

        def write(path: Path) -> None:
            programme = joined(sources, path.parent)
            save_programme(path, programme.overridden_by(Scenario(report_unit=unit)))
            state.remember(path)

        self._save_as(write, "request.toml", "^O opens it, with a stage for each item.")

    def _add(self, path: Path) -> None:
        read_scenario(path)  # what else may be wrong with it is said when the request is written
        self._item_files += (path,)
        self.do_allocation_request()

    def _add_folder(self) -> None:
        for path in nearby(self.document.folder, ".toml"):
            with suppress(InputError):  # not every TOML file is a scenario
                self._add(path)
        self.do_allocation_request()

    def _remove_files(self) -> None:
        self._item_files = ()
        self.do_allocation_request()

    def do_allocation_request(self) -> None:
        site_unit = self.document.catalog.site.billing_unit
        units = {"site": site_unit} if site_unit else {}
        units |= {"node-hours": "node-hours", "gpu-hours": "GPU-hours"}
        if (saved := self.document.job.scenario.report_unit) in units:
            units = {saved: units[saved]} | units
        options = [
            Option(
                f"Write it in {name}",
                "as CSV" if is_csv else "in Markdown",
                partial(self._request, unit, is_csv=is_csv),
            )
            for unit, name in units.items()
            for is_csv in (False, True)
        ]
        pick = partial(self.app.files.pick_scenario, "Add an item", self._add)
        options += [
            Option("Add an item", "a saved scenario; its repeat says how many runs", pick),
            Option("Add every scenario in this folder", "", self._add_folder),
            Option("Save the items as one file", "of stages, to reopen and edit", self._keep_request),
        ]
        if self._item_files:
            options.append(Option("Remove the added items", "", self._remove_files))
        names = ", ".join(["this scenario", *(path.stem for path in self._other_files())])
        self.app.dialog = Picker(f"Allocation request for {names}", lambda: options)
