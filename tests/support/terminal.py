"""A program running in a real pseudo-terminal."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import pyte

LLMPLAN = [sys.executable, "-m", "llmplan.tui.main"]
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[(\?\d+\$p|[<>]\d*u)")


class Terminal:
    def __init__(self, command, size=(120, 40), env=None, cwd=None, controlling=True, stdin=None):
        """Without a `controlling` terminal, closing it sends no SIGHUP, as on some dropped connections."""
        environment = {**os.environ, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        for name in ("COLORTERM", "NO_COLOR", "COLUMNS", "LINES", "LC_ALL", "LC_CTYPE", "TMUX"):
            environment.pop(name, None)
        self.master, self.slave = os.openpty()
        self.output, self._fed = b"", 0
        self._screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self._screen)
        self.resize(size)
        self.process = subprocess.Popen(
            command,
            stdin=self.slave if stdin is None else stdin,
            stdout=self.slave,
            stderr=self.slave,
            env=environment | (env or {}),
            cwd=cwd,
            start_new_session=True,
            preexec_fn=(lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0)) if controlling else None,
        )

    def resize(self, size):
        self._screen.resize(size[1], size[0])
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", size[1], size[0], 0, 0))

    def read(self, timeout_s):
        if not select.select([self.master], [], [], timeout_s)[0]:
            return b""
        chunk = os.read(self.master, 1 << 16)
        self.output += chunk
        return chunk

    def drain(self, quiet_s=0.25):
        """Reads until silence. Returns the bytes, and when the last came."""
        data, last = b"", time.perf_counter()
        while chunk := self.read(quiet_s):
            data, last = data + chunk, time.perf_counter()
        return data, last

    @property
    def screen(self):
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", self.output[self._fed :]))
        self._fed = len(self.output)
        return "\n".join(self._screen.display)

    def wait_until(self, condition, timeout_s=40):
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(self.screen)
            self.read(0.02)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.screen)

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        self.drain(0.05)
        return self.process.returncode

    def send(self, keys):
        os.write(self.master, keys if isinstance(keys, bytes) else keys.encode())

    @property
    def is_cooked(self):
        wanted = termios.ECHO | termios.ICANON
        return termios.tcgetattr(self.master)[3] & wanted == wanted

    def hang_up(self):
        os.close(self.master)
        self.master = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.slave)
        if self.master is not None:
            os.close(self.master)
