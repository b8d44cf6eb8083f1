"""The scenario being edited: what was typed, its history, its file and the last job that made sense."""

import zlib
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from llmplan.catalogs import with_model_of
from llmplan.engine.errors import InputError
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.keys import KEYS, rivals_of
from llmplan.engine.inputs.scenario import Scenario
from llmplan.engine.jobs.job import Job, resolve
from llmplan.engine.planning import Plan
from llmplan.tui.files.scenarios import ScenarioFile, save_scenario, with_model_moved

UNDO_STEPS = 200

Texts = dict[str, str]


def texts_of(values: Mapping[str, object]) -> Texts:
    return {key: KEYS[key].kind.text(value) for key, value in values.items()}


def _with(texts: Texts, changes: Mapping[str, str]) -> Texts:
    """Empty text unsets a key. Any other clears its rivals."""
    gone = {*changes, *(rival for key, text in changes.items() if text for rival in rivals_of(key))}
    return {key: text for key, text in texts.items() if key not in gone} | {
        key: text for key, text in changes.items() if text
    }


class Document:
    def __init__(self, catalog: Catalog, file: ScenarioFile | None = None) -> None:
        self.catalog, self.file = catalog, file
        self.imported = file.imported if file else None  # it outlasts saving as a scenario
        self.opened = texts_of(file.scenario.given()) if file else {}  # what the edits started from
        self.texts = self.opened
        self.job: Job = resolve(Scenario(), catalog)
        self.has_answer = False  # until then, the job is only the default one
        self.scenario: Scenario | None = None  # None while some field can't be read
        self.problem: InputError | None = None
        self.is_behind_file = False  # the file changed while this was an abandoned draft
        self._undo: deque[Texts] = deque(maxlen=UNDO_STEPS)
        self._redo: list[Texts] = []
        self._typing_in: str | None = None
        self._models: tuple[tuple[object, ...], Catalog] | None = None
        self.evaluate()

    @property
    def folder(self) -> Path:
        return self.file.folder if self.file else Path()

    @property
    def file_digest(self) -> str:
        return f"{zlib.crc32(self.file.content or b''):08x}" if self.file and not self.is_behind_file else ""

    @property
    def awaits_cluster(self) -> bool:
        """Until Slurm has answered, the job is on the default GPU and not the partition's."""
        return "partition" in self.texts and self.catalog.partitions is None

    @property
    def is_modified(self) -> bool:
        saved = self.file.scenario.given() if self.file else {}
        return self.scenario is None or self.scenario.given() != saved

    def _catalog_for(self, scenario: Scenario) -> Catalog:
        """Kept, so that a config.json is not read again at each key."""
        key = (scenario.model, self.folder, id(self.catalog))
        if self._models is None or self._models[0] != key:
            catalog = with_model_of(scenario, self.catalog, self.folder)
            if scenario.model and not catalog.outside_models and not catalog.has_model(scenario.model):
                return catalog  # the file may yet appear
            self._models = key, catalog
        return self._models[1]

    def evaluate(self) -> None:
        """Wrong text leaves the last good job in place, with the reason beside it."""
        self.scenario = self.problem = None
        try:
            self.scenario = Scenario(**self.texts)
            self.job = resolve(self.scenario, self._catalog_for(self.scenario))
            self.has_answer = True
        except InputError as error:
            self.problem = error

    def _become(self, texts: Texts) -> None:
        self.texts = texts
        self.evaluate()

    def type(self, key: str, text: str) -> None:
        """A run of typing in one field is one step to undo, and emptying the field brings its rivals back."""
        if self._typing_in != key:
            self._undo.append(self.texts)
            self._redo.clear()
            self._typing_in = key
        self._become(_with(self._undo[-1], {key: text}))

    @property
    def is_typing(self) -> bool:
        return self._typing_in is not None

    def end_typing(self) -> None:
        self._typing_in = None

    def replace(self, texts: Texts) -> None:
        self.end_typing()
        if texts != self.texts:
            self._undo.append(self.texts)
            self._redo.clear()
            self._become(texts)

    def apply(self, changes: Mapping[str, object]) -> None:
        typed = {
            key: "" if value is None else value if isinstance(value, str) else KEYS[key].kind.text(value)
            for key, value in changes.items()
        }
        self.replace(_with(self.texts, typed))

    def undo(self) -> bool:
        self.end_typing()
        if has_step := bool(self._undo):
            self._redo.append(self.texts)
            self._become(self._undo.pop())
        return has_step

    def redo(self) -> bool:
        self.end_typing()
        if has_step := bool(self._redo):
            self._undo.append(self.texts)
            self._become(self._redo.pop())
        return has_step

    @property
    def settled_texts(self) -> Texts:
        """Spelt as a file's would be, so that 2k and 2000 don't differ."""
        return self.texts if self.scenario is None else texts_of(self.scenario.given())

    def config_changes(self, planned: Plan | None) -> tuple[str, ...]:
        """What to change in the trainer's config, once `planned` is the plan on screen."""
        if self.imported is None or planned is None or planned.job is not self.job or self.problem:
            return ()
        from llmplan.catalogs.trainers import changes

        return changes(self.imported, planned)

    def merge(self, on_disk: ScenarioFile) -> None:
        """Takes up the file as it now is, with the edits made here on top."""
        mine = self.settled_texts
        edits = {key: mine.get(key, "") for key in self.opened | mine if mine.get(key) != self.opened.get(key)}
        self.file, self.opened, self.is_behind_file = on_disk, texts_of(on_disk.scenario.given()), False
        self.replace(_with(self.opened, edits))

    def save(self, path: Path) -> None:
        """Raises InputError and changes nothing if it can't."""
        if self.problem or self.scenario is None:
            raise InputError(f"put this right first: {self.problem}")
        scenario = self.scenario
        if scenario.model in self.job.catalog.outside_models:
            scenario = with_model_moved(scenario, self.folder, path.parent)
        self.file, self.is_behind_file = save_scenario(path, scenario, self.file), False
        self.opened = texts_of(scenario.given())
        self.end_typing()
        self._become(self.texts | ({"model": scenario.model} if scenario.model else {}))
