"""Writing a file so that it is either wholly new or untouched, and no other writer's change is lost."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from llmplan.engine.errors import InputError


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Held from reading a file to writing it back. If it can't be locked, the write goes ahead."""
    with ExitStack() as held:
        with suppress(OSError):
            while path.is_file():
                file = held.enter_context(path.open("r+b"))
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # or the last holder has replaced it
                    break
                held.close()
        yield


def write_atomically(path: Path, data: bytes, *, mode: int = 0o666, sync: bool = True) -> None:
    """A link is followed, and an existing file keeps its permissions and group."""
    temporary = None
    try:
        target = Path(os.path.realpath(path))
        old = target.stat() if target.exists() else None
        if old and not stat.S_ISREG(old.st_mode):
            raise OSError(errno.EINVAL, "it is not an ordinary file")
        if old and not os.access(target, os.W_OK):  # a rename would get round the file's own protection
            raise OSError(errno.EACCES, "the file is read-only")
        name = target.with_name(f".llmplan-{os.urandom(6).hex()}.tmp")
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        temporary = name
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):
                    os.fchown(descriptor, -1, old.st_gid)
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
            if sync:  # over NFS, a full quota may show only here
                os.fsync(descriptor)
        temporary.replace(target)
        temporary = None
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror or error}") from None
    finally:
        if temporary:
            with suppress(OSError):
                temporary.unlink()
