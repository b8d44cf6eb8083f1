"""The scenario being edited: what was typed, its history, its file and the last job that made sense."""

import zlib
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from llmplan.catalogs.readers.huggingface.hub import may_fetch
from llmplan.catalogs.scenarios.datasets import unmeasured_file
from llmplan.catalogs.scenarios.files import ScenarioFile
from llmplan.catalogs.scenarios.programmes import ProgrammeSource, Resolver
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import KEYS, MODEL_KEYS, rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.inputs.stages import NOT_INHERITED, OF_THE_WHOLE, Programme, StageError
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.planning import Plan
from llmplan.tui.app.sheets import Sheets, Texts, merged
from llmplan.tui.files.scenarios import save_programme

UNDO_STEPS = 200


class _Step(NamedTuple):
    """A state to undo to, with where the change was made, so that undoing it shows it."""

    sheets: Sheets
    stage: int | None
    edits_shared: bool


def _as_typed(key: str, value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else KEYS[key].kind.text(value)


class Document:
    def __init__(self, catalog: Catalog, file: ScenarioFile | None = None) -> None:
        self.catalog, self.file = catalog, file
        self.imported = file.imported if file else None  # it outlasts saving as a scenario
        self.opened = Sheets.of(file.programme) if file else Sheets({})  # what the edits started from
        self.sheets = self.opened
        self.untouched = self.opened  # with what the app filled in by itself, which is no work of the user's
        self.before_edit: Sheets | None = None
        self.stage: int | None = 0 if self.sheets.stages else None  # the one whose answer is shown
        self.edits_shared = False  # the fields hold the shared keys, and not that stage's
        self.job: Job = resolve(Scenario(), catalog)
        self.has_answer = False  # until then, the job is only the default one
        self.programme: Programme | None = None  # None while some field can't be read
        self.scenario: Scenario | None = None  # of the stage that is shown
        self.source: ProgrammeSource | None = None  # the last programme that made sense
        self.source_stage: int | None = None  # the stage of it that `job` is
        self.problem: InputError | None = None
        self.is_behind_file = False  # the file changed while this was an abandoned draft
        self._undo: deque[_Step] = deque(maxlen=UNDO_STEPS)
        self._redo: list[_Step] = []
        self._typing_in: str | None = None
        self._resolver = Resolver(catalog, self.folder)
        self.evaluate()

    @property
    def folder(self) -> Path:
        return self.file.folder if self.file else Path()

    @property
    def resolver(self) -> Resolver:
        if self._resolver.catalog is not self.catalog or self._resolver.folder != self.folder:
            self._resolver = Resolver(self.catalog, self.folder)
        return self._resolver

    @property
    def file_digest(self) -> str:
        return f"{zlib.crc32(self.file.content or b''):08x}" if self.file and not self.is_behind_file else ""

    @property
    def awaits_cluster(self) -> bool:
        """Until Slurm has answered, the job is on the default GPU and not the partition's."""
        tables = (self.sheets.shared, *self.sheets.stages)
        if self.catalog.partitions is not None or "gpu" in self.job.site_keys:
            return False
        return "partition" in self.job.site_keys or any("partition" in texts for texts in tables)

    @property
    def unfetched_model(self) -> str | None:
        """The hub id that keeps the scenario from having an answer."""
        if self.problem is None or self.scenario is None or self.problem.key not in MODEL_KEYS:
            return None
        name = getattr(self.scenario, self.problem.key)
        return name if name and may_fetch(name, self.catalog, self.folder) else None

    @property
    def unmeasured_file(self) -> Path | None:
        return None if self.problem else unmeasured_file(self.job, self.folder)

    @property
    def is_modified(self) -> bool:
        if self.file and self.file.imported and self.sheets == self.untouched:
            return False
        return self.programme != (self.file.programme if self.file else Programme(Scenario()))

    @property
    def edited(self) -> int | None:
        """The stage whose keys are in the fields. None for the shared keys, which are all of a plain scenario."""
        return None if self.edits_shared else self.stage

    def _home_of(self, key: str) -> int | None:
        """Where a change to this key goes. A budget, say, is the whole's, unless the stage has one of its own."""
        return None if key in OF_THE_WHOLE and key not in self.sheets.table(self.edited) else self.edited

    @property
    def texts(self) -> Texts:
        """What the fields hold."""
        if self.edited is None:
            return self.sheets.shared
        of_whole = {key: text for key, text in self.sheets.shared.items() if key in OF_THE_WHOLE}
        return of_whole | self.sheets.stages[self.edited]

    def is_own(self, key: str) -> bool:
        return self.edited is not None and key in self.sheets.stages[self.edited]

    def inherited(self, key: str) -> str:
        """The shared value, where the stage in the fields takes it."""
        if self.edited is None or key in NOT_INHERITED or any(map(self.is_own, (key, *rivals_of(key)))):
            return ""
        return self.sheets.shared.get(key, "")

    def overriders(self, key: str) -> list[int]:
        """The stages that set this key or a rival."""
        keys = () if key in NOT_INHERITED else (key, *rivals_of(key))
        return [index for index, texts in enumerate(self.sheets.stages) if not texts.keys().isdisjoint(keys)]

    def evaluate(self) -> None:
        """Wrong text leaves the last good job in place, with the reason beside it."""
        self.programme = self.scenario = self.problem = None
        try:
            self.programme = programme = self.sheets.programme()
            self.scenario = programme.scenario(self.stage)
            programme.check()
            if self.imported and self.stage is None:
                programme = Programme(self.imported.settled(self._less_old_data(programme.shared)))
            self.job = self.resolver.job(programme, self.stage)
        except InputError as error:
            self.problem = self._placed(error)
            return
        self.has_answer, self.source_stage = True, self.stage
        if not self.source or self.source.programme != programme or self.source.resolver is not self.resolver:
            self.source = ProgrammeSource(programme, self.resolver)

    def _less_old_data(self, scenario: Scenario) -> Scenario:
        """Another data set replaces what was found of the config's own."""
        if not scenario.dataset:
            return scenario
        of_data = ("examples", "tokens_per_example", "longest_example")
        found = (key for key in of_data if self.sheets.shared.get(key) == self.untouched.shared.get(key))
        return scenario.changed(**dict.fromkeys(found))

    def _placed(self, error: InputError) -> InputError:
        """A fault points at a field only if the fields hold the table that it is in."""
        if isinstance(error, StageError):
            return error.fault if error.index == self.edited else error
        if self.edited is not None and error.key and self._home_of(error.key) is not None:
            return InputError(f"the shared keys: {error}")
        return error

    def show(self, stage: int | None, *, edits_shared: bool = False) -> None:
        count = len(self.sheets.stages)
        self.end_typing()
        self.stage = max(0, min(stage or 0, count - 1)) if count else None
        self.edits_shared = edits_shared and count > 0
        self.evaluate()

    def _here(self) -> _Step:
        return _Step(self.sheets, self.stage, self.edits_shared)

    def _go_to(self, step: _Step) -> None:
        self.before_edit, self.sheets = self.sheets, step.sheets
        self.show(step.stage, edits_shared=step.edits_shared)

    def type(self, key: str, text: str) -> None:
        """A run of typing in one field is one step to undo, and emptying the field brings its rivals back."""
        if self._typing_in != key:
            self._undo.append(self._here())
            self._redo.clear()
            self._typing_in = key
        self.before_edit = self.sheets = self._undo[-1].sheets
        self.sheets = self.sheets.changed(self._home_of(key), {key: text})
        self.evaluate()

    @property
    def is_typing(self) -> bool:
        return self._typing_in is not None

    def end_typing(self) -> None:
        self._typing_in = None

    def replace(self, sheets: Sheets, stage: int | None = None) -> None:
        """One step to undo. With `stage`, the fields then hold that one."""
        self.end_typing()
        if sheets != self.sheets:
            self._undo.append(self._here())
            self._redo.clear()
            self._go_to(self._here()._replace(sheets=sheets) if stage is None else _Step(sheets, stage, False))

    def apply(self, changes: Mapping[str, object]) -> None:
        by_home: dict[int | None, Texts] = {}
        for key, value in changes.items():
            by_home.setdefault(self._home_of(key), {})[key] = _as_typed(key, value)
        sheets = self.sheets
        for home, texts in by_home.items():
            sheets = sheets.changed(home, texts)
        self.replace(sheets)

    def fill_in(self, changes: Mapping[str, object]) -> None:
        """As `apply`, for what opening the same config again would give."""
        was_untouched = self.sheets == self.untouched
        self.apply(changes)
        if was_untouched:
            self.untouched = self.sheets

    def undo(self) -> bool:
        self.end_typing()
        if has_step := bool(self._undo):
            self._redo.append(self._undo[-1]._replace(sheets=self.sheets))
            self._go_to(self._undo.pop())
        return has_step

    def redo(self) -> bool:
        self.end_typing()
        if has_step := bool(self._redo):
            self._undo.append(self._redo[-1]._replace(sheets=self.sheets))
            self._go_to(self._redo.pop())
        return has_step

    @property
    def settled_sheets(self) -> Sheets:
        """Spelt as a file's would be, so that 2k and 2000 don't differ."""
        return self.sheets if self.programme is None else Sheets.of(self.programme)

    def config_changes(self, planned: Plan | None) -> tuple[str, ...]:
        """What to change in the trainer's config, once `planned` is the plan on screen."""
        if self.imported is None or planned is None or planned.job is not self.job or self.problem:
            return ()
        from llmplan.catalogs.trainers.what_if import changes

        return changes(self.imported, planned)

    def merge(self, on_disk: ScenarioFile) -> None:
        """Takes up the file as it now is, with the edits made here on top."""
        theirs = Sheets.of(on_disk.programme)
        both = merged(self.opened, theirs, self.settled_sheets)
        self.file, self.opened, self.is_behind_file = on_disk, theirs, False
        self.replace(both)

    def save(self, path: Path) -> None:
        """Raises InputError and changes nothing if it can't."""
        if self.problem or self.programme is None:
            raise InputError(f"put this right first: {self.problem}")
        programme = self.resolver.self_contained(self.source.programme if self.source else self.programme)
        programme = self.resolver.moved(programme, path.parent)
        self.file, self.is_behind_file = save_programme(path, programme, self.file), False
        self.opened = Sheets.of(programme)
        if programme != self.programme:  # a model's path changed with the folder, or keys were filled in
            self.sheets, self.before_edit = self.opened, None
        self.end_typing()
        self.evaluate()
