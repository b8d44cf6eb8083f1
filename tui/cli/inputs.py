"""From a command's files and flags to jobs, with what was found on the way said on stderr."""

from collections.abc import Sequence
from pathlib import Path

from llmplan.catalogs.scenarios.opening import Opener
from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError
from llmplan.engine.jobs.job import Job
from llmplan.tui.cli.output import tell
from llmplan.tui.views.fields import changes_text


class Inputs(Opener):
    explains_configs = True

    def measured_keys(self, paths: Sequence[Path], job: Job, file: str | None) -> dict[str, object]:
        from llmplan.catalogs.readers.datasets.tokens import counter_of
        from llmplan.tui.cli.measuring import measured
        from llmplan.tui.views.data_set import data_warnings

        try:
            data = measured(paths, counter_of(job, self.model_folder(file)), self.column_roles(file))
            keys = self.keys_for(data, job, file)
        except InputError as error:
            if self.data_file:
                raise
            tell(f"Note: The data was not measured. {error}")
            return {}
        tell(f"Note: Measured {fmt.listed(paths, 'and')}: {changes_text(keys) or 'nothing that this run uses'}.")
        for warning in data_warnings(data):
            tell(f"Note: {warning}")
        return keys

    def explain(self, file: str | None, job: Job) -> None:
        if self.explains_configs and (imported := self.imported(file)):
            from llmplan.tui.views.imported import gaps, reading_notes

            for note in (*gaps(imported, job), *self.data_notes(file), *reading_notes(imported, job)):
                tell(f"Note: {note}")
