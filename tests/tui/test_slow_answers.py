"""While a search runs: what is on screen says what it is, the keys still work, and Esc leaves nothing old behind."""

import threading
import time

import pytest

from llmplan.engine import planning
from llmplan.engine.progress import heartbeat, watching
from llmplan.tui.app.keymap import TABS
from support.app import app_with, drive, settle, wait_for

SIZES = [(120, 40), (80, 24)]


@pytest.fixture
def gate(monkeypatch):
    """While it is cleared, every search goes on and on."""
    is_open, rule_of = threading.Event(), planning.rule_of
    is_open.set()

    def held(job):
        if not is_open.is_set():
            assert threading.current_thread() is not threading.main_thread(), "the keys would freeze"
        while not is_open.is_set():
            heartbeat()
            time.sleep(0.005)
        return rule_of(job)

    monkeypatch.setattr(planning, "rule_of", held)
    yield is_open
    is_open.set()


async def change_while_held(keys, gate, key="gpus", text="4"):
    gate.clear()
    await keys.pilot.press("ctrl+f", *key, "enter", *text)
    await wait_for(keys, "Esc stops it")


@pytest.mark.parametrize("size", SIZES)
def test_an_old_answer_says_so_in_words_until_the_new_one_comes(gate, size):
    async def script(keys):
        await keys.press("f4", "end")
        await change_while_held(keys, gate)
        assert keys.screen.splitlines()[1].startswith("Old answer: ")
        assert "Old answer: what follows is for the earlier inputs" in keys.screen
        await wait_for(keys, "Searching for the best layout, 1 s")
        gate.set()
        await settle(keys.pilot)
        assert "Old answer" not in keys.screen
        assert "on 4 × H100" in keys.screen

    drive(app_with(), script, size)


def test_the_overview_marks_only_its_parts_that_come_from_the_old_plan(gate):
    async def script(keys):
        await change_while_held(keys, gate)
        assert "Old answer: Notes" in keys.screen
        assert "what follows" not in keys.screen

    drive(app_with(gpu="rtx-4090"), script)


@pytest.mark.parametrize("tab", ["f2", "f4"])
def test_esc_leaves_no_old_answer_and_the_tabs_key_starts_again(gate, tab):
    async def script(keys):
        await keys.press(tab)
        await change_while_held(keys, gate)
        await keys.press("escape")
        assert "No answer. Stopped" in keys.screen
        assert "8 × H100" not in keys.screen
        assert "tok/s/GPU" not in keys.screen
        gate.set()
        await keys.press(tab)
        assert "on 4 × H100" in keys.screen

    drive(app_with(), script)


def test_wrong_text_marks_the_page_too():
    async def script(keys):
        await keys.set("gpus", "x")
        assert "Old answer: what follows" in keys.screen

    drive(app_with(), script)


@pytest.mark.parametrize(
    "command", [("ctrl+x", "enter", "enter"), ("ctrl+l",), ("ctrl+x", *"report", "enter", "enter")]
)
def test_a_command_that_searches_shows_progress_and_esc_stops_it(gate, command):
    async def script(keys):
        await change_while_held(keys, gate)
        await keys.pilot.press(*command)
        await wait_for(keys, "Esc stop ─")
        await keys.pilot.press("escape")
        gate.set()
        await settle(keys.pilot)
        assert (keys.app.dialog, keys.app.extras.pinned) == (None, None)

    drive(app_with(), script)


def test_keys_typed_ahead_of_a_search_keep_their_order(gate):
    async def script(keys):
        await change_while_held(keys, gate)
        await keys.pilot.press("ctrl+l", "8", "ctrl+x", "down", "enter", "c")
        gate.set()
        await wait_for(keys, "Sent to the clipboard")
        assert keys.app.extras.pinned.job.cluster.gpus == 4
        assert "#SBATCH --nodes=6" in keys.app.clipboard

    drive(app_with(), script)


@pytest.mark.parametrize("given", [{}, {"model": "llama-3.1-70b"}, {"objective": "grpo"}])
def test_no_search_runs_on_the_keys_thread(given):
    """The app's threads have watchers of their own, so this one hears only the keys' thread."""
    heard = []

    async def script(keys):
        await keys.set("usd_per_gpu_hour", "3")
        await keys.press("ctrl+l", *(tab.key for tab in TABS), "ctrl+x", "enter")

    with watching(heard.append):
        drive(app_with(**given), script)
    assert heard == []


def test_a_letter_applies_what_would_make_it_faster():
    async def script(keys):
        await keys.press("f4")
        assert ",a" in keys.screen.splitlines()[-1]
        before = keys.app.answers.plan.prediction.time.seconds
        await keys.press("a")
        assert keys.app.answers.plan.prediction.time.seconds < before

    drive(app_with(), script)


def test_a_narrow_terminal_keeps_the_time_of_each_layout():
    async def script(keys):
        await keys.press("f4")
        (header,) = (line for line in keys.screen.splitlines() if "Recompute" in line)
        assert "Time" in header

    drive(app_with(model="qwen3-30b-a3b", gpus=512, seq_len="32k"), script, (80, 24))
