"""Where a model's config.json is: at a path, or in the local Hugging Face cache."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from llmplan.engine.errors import InputError


class Found(NamedTuple):
    config: Path  # which a folder may lack
    hub_id: str | None = None


def hub_cache() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    return Path(os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub")


def _in_hub_cache(hub_id: str) -> Path | None:
    repository = hub_cache().expanduser() / f"models--{hub_id.replace('/', '--')}"
    main = repository / "refs" / "main"
    if main.is_file():
        config = repository / "snapshots" / main.read_text(errors="replace").strip() / "config.json"
        if config.is_file():
            return config
    return max(repository.glob("snapshots/*/config.json"), key=lambda path: path.stat().st_mtime, default=None)


def find_config(text: str, folder: Path) -> Found | None:
    """A config.json, its folder, or a hub id in the local cache. None if `text` is none of those."""
    try:
        for spelling in dict.fromkeys((text, text.replace("\\", "/"))):
            path = folder / Path(spelling).expanduser()
            if path.is_file() or path.is_dir():
                return Found(path / "config.json" if path.is_dir() else path)
        if re.fullmatch(r"[\w.-]+(/[\w.-]+)?", text) and (cached := _in_hub_cache(text)):
            return Found(cached, text)
    except PermissionError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    except (OSError, RuntimeError):  # too long for a path, or ~ of no user
        pass
    return None
