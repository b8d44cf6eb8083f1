"""Asking a program, which may hang."""

import atexit
import os
import signal
import subprocess
from contextlib import suppress

from llmplan.engine import formatting as fmt
from llmplan.engine.errors import InputError

TIMEOUT_S, BRIEF_TIMEOUT_S = 5, 1  # the second where the answer can do without


def output_of(command: list[str], timeout_s: float) -> str:
    # SINFO_PARTITION and its kin would filter the output silently.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SINFO_", "SACCT_"))}
    environment["SLURM_TIME_FORMAT"] = "%s"
    try:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=environment, text=True, errors="replace", start_new_session=True,
        )  # fmt: skip
    except OSError as error:
        raise InputError(f"{command[0]} could not be run: {error.strerror}") from None

    def stop() -> None:
        """The whole group, as a site's sinfo is often a wrapper script."""
        with suppress(ProcessLookupError, PermissionError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)

    atexit.register(stop)
    with process:
        try:
            output, errors = process.communicate(timeout=timeout_s)
        except subprocess.TimeoutExpired:
            raise InputError(f"{command[0]} gave no answer in {fmt.counted(timeout_s, 'second')}") from None
        finally:
            stop()
            atexit.unregister(stop)
    if process.returncode:
        said = (errors or output).strip().splitlines() or ["no message"]
        raise InputError(f"{command[0]} failed: {said[-1][:200]}")
    return output
