"""The hazards of a login node, each in a real pseudo-terminal."""

import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.terminal import LLMPLAN, Terminal

DOWN, QUIT = "\x1b[B", "\x11"
TO_GPUS = DOWN * 5


def edit(terminal):
    terminal.wait_for("GPU-months")
    terminal.send(TO_GPUS + "96")
    terminal.wait_for("96 × H100")


def drafts():
    return list(Path("xdg_state_home").glob("llmplan/draft-*.toml"))


def check_recovery():
    with Terminal(LLMPLAN) as terminal:
        terminal.wait_for("gpus = 96")
        terminal.send("\r")
        terminal.wait_for("96 × H100")
        terminal.send(QUIT + "d")
        assert terminal.wait_for_exit() == 0
    assert drafts() == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGINT])
def test_a_signal_restores_the_terminal_and_keeps_the_work(number):
    with Terminal(LLMPLAN) as terminal:
        edit(terminal)
        terminal.process.send_signal(number)
        assert terminal.wait_for_exit() == 128 + number
        assert terminal.is_cooked
        assert b"\x1b[?1049l" in terminal.output
    check_recovery()


@pytest.mark.parametrize("with_sighup", [True, False])
def test_a_dropped_connection_leaves_no_process(with_sighup):
    with Terminal(LLMPLAN, controlling=with_sighup) as terminal:
        edit(terminal)
        terminal.hang_up()
        assert terminal.process.wait(20) != 0
    check_recovery()


def test_work_outlives_a_kill():
    with Terminal(LLMPLAN) as terminal:
        edit(terminal)
        terminal.wait_until(lambda: any('"96"' in draft.read_text() for draft in drafts()))
    check_recovery()


def test_a_crash_restores_the_terminal_and_keeps_the_work():
    broken = "from llmplan.tui.app.commands.tools import Tools; Tools.do_pin = lambda self: 1 / 0"
    with Terminal(
        [sys.executable, "-c", f"{broken}; from llmplan.tui.main import main; raise SystemExit(main([]))"]
    ) as terminal:
        edit(terminal)
        terminal.send("\x0c")
        assert (terminal.wait_for_exit(), terminal.is_cooked) == (1, True)
    check_recovery()


@pytest.mark.parametrize("options", [{"stdin": subprocess.DEVNULL}, {"env": {"TERM": "dumb"}}])
def test_without_a_usable_terminal_it_prints_the_plan(options):
    with Terminal(LLMPLAN, **options) as terminal:
        assert terminal.wait_for_exit() == 0
        assert b"It rests on" in terminal.output


def test_stray_bytes_and_bursts_of_keys():
    with Terminal(LLMPLAN) as terminal:
        terminal.wait_for("GPU-months")
        terminal.send(b"\xff\xa0" + ("71\x7f0B" + DOWN * 3 + "2T" + DOWN * 2 + "64").encode())
        terminal.wait_for("6 × 70B × 2T")
        terminal.wait_for("64 × H100")
        assert b"\x1b[?1000h" not in terminal.output  # the mouse is off
        assert not re.search(rb"\x1b\[>\d+u", terminal.output)  # and so is the kitty protocol


@pytest.mark.parametrize("env", [{"TERM": "linux"}, {"TERM": "screen"}, {"NO_COLOR": "1"}])
def test_few_colours_or_none(env):
    with Terminal(LLMPLAN, (80, 24), env) as terminal:
        terminal.wait_for("Fits")
        assert "▶ model" in terminal.screen
        codes = {code for run in re.findall(rb"\x1b\[([0-9;]*)m", terminal.output) for code in run.split(b";")}
        assert not codes & {b"30", b"38", b"40", b"48"}  # no black, and nothing beyond 16 colours
        assert (b"36" in codes) == ("NO_COLOR" not in env)


def test_latin_1_gets_ascii():
    with Terminal(LLMPLAN, env={"PYTHONIOENCODING": "latin-1"}) as terminal:
        terminal.wait_for("8 x H100")
        assert terminal.output.isascii()
        assert b"\\u" not in terminal.output


def test_a_home_that_cannot_be_written_loses_nothing_silently():
    Path("file").touch()
    with Terminal(LLMPLAN, env={"XDG_STATE_HOME": str(Path("file/state").absolute())}) as terminal:
        edit(terminal)
        terminal.send(QUIT + "k")
        assert terminal.wait_for_exit() == 0
        assert "Not saved. To get it again: llmplan --gpus 96" in terminal.screen


def test_a_full_disk_says_so_and_keeps_the_work_on_screen():
    Path("a.toml").write_text("gpus = 8\n")
    with Terminal(["bash", "-c", f"ulimit -f 0; exec {shlex.join(LLMPLAN)} a.toml"]) as terminal:
        edit(terminal)
        terminal.send("\x13")
        terminal.wait_for("Not saved: can't write a.toml: File too large")
        assert "96 × H100" in terminal.screen
    assert Path("a.toml").read_text() == "gpus = 8\n"


def test_resizing():
    with Terminal(LLMPLAN) as terminal:
        edit(terminal)
        for size in ((10, 3), (200, 60), (80, 24)):
            terminal.resize(size)
            terminal.drain(0.2)
        terminal.wait_for("│▶ gpus")


def test_suspending_and_coming_back():
    with Terminal(["bash", "--norc", "-i"], env={"PS1": "ready$ "}) as terminal:
        terminal.send(shlex.join(LLMPLAN) + "\r")
        edit(terminal)
        terminal.send("\x10suspend\r")
        terminal.wait_for("Stopped")
        terminal.send("clear; fg\r")
        terminal.wait_until(lambda: "Stopped" not in terminal.screen and "GPU-months" in terminal.screen)
        terminal.send("\x7f")
        terminal.wait_for(" 9 × H100")
        terminal.send(QUIT + "d")
        terminal.wait_for("Not saved")


def test_a_dead_controller_delays_neither_typing_nor_quitting(program):
    program("sinfo", "echo $$ > pid; exec sleep 60")
    with Terminal([*LLMPLAN, "--partition", "gpu"]) as terminal:
        edit(terminal)
        terminal.wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        terminal.send(QUIT + "d")
        assert terminal.wait_for_exit() == 0
        pid = int(Path("pid").read_text())
        terminal.wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


@pytest.mark.parametrize(
    "multiplexer",
    [["tmux", "-u", "-S", "socket", "-f", "/dev/null", "new"], ["screen", "-U", "-c", "/dev/null"]],
)
def test_inside_tmux_and_screen(multiplexer):
    if not shutil.which(multiplexer[0]):
        pytest.skip(f"{multiplexer[0]} is not installed")
    with Terminal([*multiplexer, *LLMPLAN]) as terminal:
        edit(terminal)
        terminal.send("\x1bOR")  # F3
        terminal.wait_for("Memory per GPU")
        terminal.send("qd")
        assert terminal.wait_for_exit() == 0


def test_esc_stays_a_key_of_its_own_when_the_next_arrives_with_it():
    with Terminal(LLMPLAN) as terminal:
        edit(terminal)
        terminal.send("\x13")
        terminal.wait_for("Save as")
        terminal.send("\x1b\r\x10\x1b5")
        terminal.wait_for(" 5 × H100")
    assert list(Path().glob("*.toml")) == []
