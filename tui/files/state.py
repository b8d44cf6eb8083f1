"""What the app keeps between runs: drafts of unsaved work, and recent files.

None of it is essential, so a read-only or full home only switches it off.
"""

import fcntl
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from llmplan.catalogs.data.loading import xdg_folder
from llmplan.catalogs.text import FORMAT, decode, parse_toml, read_bytes
from llmplan.engine.errors import InputError
from llmplan.engine.inputs.keys import KEYS
from llmplan.tui.files.atomic import write_atomically

MOST_RECENT = 20


def state_folder() -> Path:
    return xdg_folder("XDG_STATE_HOME", "~/.local/state")


def _write_private(path: Path, document: Mapping[str, object]) -> None:
    import tomli_w

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, tomli_w.dumps(document).encode(errors="replace"), mode=0o600, sync=False)


def recent_files() -> list[Path]:
    """Only llmplan writes the list, so an empty start need not import the reader of other encodings."""
    with suppress(InputError, TypeError):
        names = parse_toml(read_bytes(state_folder() / "recent").decode(errors="replace")).get("files", [])
        return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (never raises)
    return []


def remember(path: Path) -> None:
    names = dict.fromkeys(str(each) for each in (path.absolute(), *recent_files()))
    with suppress(InputError, OSError):
        _write_private(state_folder() / "recent", {"files": list(names)[:MOST_RECENT]})


class Draft(NamedTuple):
    location: Path
    texts: dict[str, str]  # as typed, so half-typed ones too
    file: Path | None
    file_digest: str  # of that file when it was opened
    modified: float
    opened: dict[str, str]  # that file's values then; empty in the drafts of release 1.0
    stages: tuple[dict[str, str], ...] = ()  # with these, `texts` and `opened` are the shared keys
    opened_stages: tuple[dict[str, str], ...] = ()


def _is_in_use(draft: Path) -> bool:
    """Its owner holds a lock while it runs, which the system drops however it ends, also over NFS."""
    try:
        with draft.with_suffix(".lock").open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False


def _texts(table: Mapping[str, object]) -> dict[str, str]:
    return {key: str(text) for key, text in table.items() if key in KEYS}


def _read_draft(location: Path) -> Draft | None:
    with suppress(InputError, OSError, KeyError, AttributeError, TypeError):
        document = parse_toml(decode(read_bytes(location)))
        texts, opened = _texts(document["fields"]), _texts(document.get("opened", {}))
        file = Path(document["file"]) if "file" in document else None
        digest, modified = str(document.get("file_digest", "")), location.stat().st_mtime
        stages, opened_stages = (tuple(map(_texts, document.get(key, ()))) for key in ("stages", "opened_stages"))
        return Draft(location, texts, file, digest, modified, opened, stages, opened_stages)
    return None


def abandoned_drafts() -> list[Draft]:
    """Newest first."""
    with suppress(OSError):
        drafts = (_read_draft(path) for path in state_folder().glob("draft-*.toml") if not _is_in_use(path))
        return sorted(filter(None, drafts), key=lambda draft: -draft.modified)
    return []


def discard(location: Path) -> None:
    for path in (location, location.with_suffix(".lock")):
        with suppress(OSError):
            path.unlink()


class DraftKeeper:
    """This copy of the app's own draft. Its name is unique across processes and nodes."""

    def __init__(self) -> None:
        node = re.sub(r"[^A-Za-z0-9-]", "-", os.uname().nodename)[:40]
        self.location = state_folder() / f"draft-{node}-{os.getpid()}-{os.urandom(4).hex()}.toml"
        self._lock: IO[str] | None = None

    def _take_lock(self) -> None:
        self.location.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.fdopen(os.open(self.location.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o600), "r+")
        with suppress(OSError):  # some parallel file systems have no locks
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def keep(
        self,
        texts: Mapping[str, str],
        file: Path | None,
        file_digest: str,
        opened: Mapping[str, str] | None = None,
        *,
        stages: Sequence[Mapping[str, str]] = (),
        opened_stages: Sequence[Mapping[str, str]] = (),
    ) -> bool:
        about: dict[str, object] = {"stages": stages} if stages else {}
        if file:
            about |= {"file": str(file.absolute()), "file_digest": file_digest, "opened": dict(opened or {})}
            about |= {"opened_stages": opened_stages} if opened_stages else {}
        try:
            if self._lock is None:
                self._take_lock()
            _write_private(self.location, {"format": FORMAT, **about, "fields": dict(texts)})
        except (InputError, OSError):
            return False
        return True

    def clear(self) -> None:
        if self._lock:
            discard(self.location)
            self._lock.close()
            self._lock = None
