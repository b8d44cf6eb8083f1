"""Reads trainers' configs and launch scripts as scenarios. See docs/importing.md."""

from llmplan.catalogs.trainers.files import is_trainer_config, read_config
from llmplan.catalogs.trainers.reading import Imported
from llmplan.catalogs.trainers.what_if import changes, in_own_tool_first

__all__ = ["Imported", "changes", "in_own_tool_first", "is_trainer_config", "read_config"]
