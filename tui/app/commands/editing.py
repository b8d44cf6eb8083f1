"""Changing the scenario: typing, doubling, choosing from a list, undo."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from llmplan.engine.errors import InputError
from llmplan.engine.facts.models import as_models
from llmplan.engine.inputs.keys import KEYS, rivals_of
from llmplan.engine.inputs.kinds import BatchTokens
from llmplan.engine.inputs.names import looks_like_size
from llmplan.engine.inputs.scenario import parse_value
from llmplan.tui.app.commands.group import Group
from llmplan.tui.app.dialogs import Option, Picker
from llmplan.tui.views.fields import choices_of, value_in_use


def _doubled_or_halved(number: float, *, up: bool) -> float:
    if up:
        return 2 * number or 1
    return number // 2 if isinstance(number, int) else number / 2


class Editing(Group):
    @property
    def has_list(self) -> bool:
        key = self.app.form.cursor.key
        return key is not None and (key == "partition" or bool(choices_of(key, self.document.catalog)))

    def apply(self, changes: Mapping[str, object]) -> None:
        """What a page of results offers is for the stage that it is about."""
        document = self.document
        if self.app.is_in_results and document.edits_shared:
            document.show(document.stage)
        shared = document.sheets.shared if document.edited is not None else {}
        replaced = {rival for key, value in changes.items() if value is not None for rival in rivals_of(key)}
        if stuck := [key for key, value in changes.items() if value is None and key in shared.keys() - replaced]:
            raise InputError("is a shared key, which one stage can't unset; Shift+↑ leads to the shared keys", stuck[0])
        document.apply(changes)
        self.app.form.load(self.document)

    def handle_key(self, key: str, typed: str) -> None:
        form, field = self.app.form, self.app.form.cursor.key
        if key in ("up", "shift+tab", "down", "tab"):
            form.move(self.document, 1 if key in ("down", "tab") else -1)
        elif field is None:
            if key in ("enter", "space", "right", "left"):
                form.toggle_panel()
        elif key == "enter":
            confirms = self.document.is_typing and not self.document.problem
            if self.has_list and not confirms:
                self._choose(field)
            else:
                self._confirm(field)
        elif key == "escape":
            if self.document.is_typing:
                self.do_undo()
        elif key in ("pageup", "pagedown"):
            self._step(field, up=key == "pageup")
        else:
            before = form.editor.text
            form.editor.handle(key, typed)
            if form.editor.text != before:
                self.document.type(field, form.editor.text)

    def _confirm(self, field: str) -> None:
        """A size typed as the model moves to the keys that hold it, where it can be changed."""
        resolved = self.document.job.scenario
        is_in_use = not (self.document.edits_shared and self.document.stage in self.document.overriders("model"))
        if field == "model" and resolved.params and "model" in self.document.texts and is_in_use:
            self.document.apply({"params": resolved.params, "active_params": resolved.active_params})
        self.app.form.load(self.document)

    def _in_use(self, field: str) -> str:
        planned = self.app.answers.plan_of(self.document.job)
        layout = planned.prediction.layout if planned and planned.prediction else None
        return self.document.texts.get(field) or value_in_use(self.document.job, field, layout)

    def _step(self, field: str, *, up: bool) -> None:
        if names := choices_of(field, self.document.catalog):
            shared = self.document.texts.get(field) if self.document.edits_shared else None
            current = shared or value_in_use(self.document.job, field) or self._in_use(field)
            at = names.index(current) + (-1 if up else 1) if current in names else 0
            self.apply({field: names[at % len(names)]})
            return
        value = parse_value(field, text) if KEYS[field].kind.numeric and (text := self._in_use(field)) else None
        number = value.tokens if isinstance(value, BatchTokens) else value
        if not isinstance(number, int | float):
            raise InputError("there is no number here to double or halve", field)
        if field == "zero":
            number += 1 if up else -1
        else:
            number = _doubled_or_halved(number, up=up)
        stepped = BatchTokens(int(number)) if isinstance(value, BatchTokens) else number
        self.apply({field: parse_value(field, KEYS[field].kind.write(stepped))})

    def _other_models(self, text: str) -> list[Option]:
        with suppress(InputError):
            size = parse_value("params", text)
            return [Option(text, "a typical dense model of this size", partial(self.apply, {"params": size}))]
        what = "a typical MoE model" if looks_like_size(text) else "as a config.json, its folder, or a hub id"
        return [Option(text, what, partial(self.apply, {"model": text}))]

    def _detail(self, field: str, name: str) -> str:
        from llmplan.tui.views.listings import gpu_summary, label_size

        catalog = self.document.catalog
        if field == "model":
            return label_size(as_models(catalog.models).label(name))
        return gpu_summary(catalog.gpus[name]) if field == "gpu" else ""

    def _choose(self, field: str) -> None:
        if field == "partition":
            self.app.run_command("choose_partition")
            return
        problem = self.document.problem
        options = [
            Option(name, self._detail(field, name), partial(self.apply, {field: name}))
            for name in choices_of(field, self.document.catalog)
        ]
        self.app.dialog = Picker(
            "Choose a model, or type a size or a path" if field == "model" else f"Choose {field}",
            lambda: options,
            text=self.document.texts.get(field, "") if problem and problem.key == field else "",
            start=value_in_use(self.document.job, field),
            other=self._other_models if field == "model" else lambda text: (),
        )

    def do_undo(self) -> None:
        if not self.document.undo():
            self.app.tell("Nothing to undo. To go to the shell for a while: ^P, Suspend.", "warn")
        self.app.form.load(self.document)

    def do_redo(self) -> None:
        if not self.document.redo():
            self.app.tell("Nothing to redo.", "warn")
        self.app.form.load(self.document)
