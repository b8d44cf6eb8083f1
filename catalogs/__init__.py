"""Facts about the world. What `__all__` lists is the public API; see docs/python.md."""

from llmplan.catalogs.loading import load_catalog
from llmplan.catalogs.outside import with_model_of

__all__ = ["load_catalog", "with_model_of"]
