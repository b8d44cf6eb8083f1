"""The one use of the network: a model's config.json, fetched into the Hugging Face cache."""

import os
import re
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread

from llmplan.catalogs.readers.huggingface.finding import find_config, hub_cache
from llmplan.engine.errors import InputError, quoted
from llmplan.engine.facts.catalog import Catalog
from llmplan.engine.inputs.names import unplannable_kind

TIMEOUT_S = 2.8  # with the library's import, so that the answer comes within three seconds
_HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
# A path to a folder that is not here looks like a hub id, and must not be sent anywhere.
_FOLDER = re.compile(
    r"(models?|weights|checkpoints?|ckpts?|saves?|saved_models?|out(puts?)?|results?|runs?|downloads?|pretrained\w*"
    r"|data|cache|tmp|path|exports?|merged)/.*|.*/checkpoint-\d+|.*\.(json|toml|safetensors|gguf|bin|pt)",
    re.IGNORECASE,
)


def may_fetch(text: str, catalog: Catalog, folder: Path) -> bool:
    """Whether it is a hub id that nothing here knows."""
    is_offline = os.environ.get("HF_HUB_OFFLINE", "").lower() not in ("", "0", "false", "no", "off")
    if is_offline or not _HUB_ID.fullmatch(text) or _FOLDER.fullmatch(text):
        return False
    owner = text.partition("/")[0]
    is_path = any(os.path.lexists(start / owner) for start in (folder, Path()))
    return not (is_path or catalog.models_named(text) or unplannable_kind(text) or find_config(text, folder))


def _download(hub_id: str) -> str:
    """Why it failed, or nothing."""
    import logging

    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)  # its retries would be written over the app
    try:
        hf_hub_download(
            hub_id, "config.json", cache_dir=hub_cache().expanduser(), endpoint=os.environ.get("HF_ENDPOINT")
        )
    except errors.GatedRepoError:
        return "it is gated, so accept its terms on the hub and set HF_TOKEN"
    except errors.RepositoryNotFoundError:
        return "the hub has no such model, or it is private"
    except errors.RemoteEntryNotFoundError:
        return "it has no config.json there; for an adapter, name its base model"
    except PermissionError:
        return "the Hugging Face cache can't be written to; set HF_HOME"
    except Exception:  # its text may hold a proxy's password
        return "the hub could not be reached, or refused"
    return ""


def fetch_config(hub_id: str, catalog: Catalog) -> None:
    """Afterwards find_config finds it. Raises InputError if that fails or takes too long."""
    outcome: SimpleQueue[str] = SimpleQueue()
    Thread(target=lambda: outcome.put(_download(hub_id)), daemon=True).start()
    try:
        reason = outcome.get(timeout=TIMEOUT_S)
    except Empty:
        reason = "the hub did not answer within 3 seconds"
    if reason:
        known = f"{quoted(hub_id, 200)} is not on disk or in the catalog"
        raise InputError(f"{known}, and {reason}; {catalog.advice_on_path(hub_id)}")
