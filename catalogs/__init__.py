"""Facts about the world. What `__all__` lists is the public API; see docs/commands.md."""

from llmplan.catalogs.data.loading import load_catalog
from llmplan.catalogs.readers.huggingface.outside import with_model_of
from llmplan.catalogs.scenarios.opening import open_scenario

__all__ = ["load_catalog", "open_scenario", "with_model_of"]
