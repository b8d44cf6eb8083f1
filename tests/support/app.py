import asyncio
from pathlib import Path

from llmplan.engine import Scenario
from llmplan.tui.app.app import Planner
from llmplan.tui.app.dialogs import Waiting
from llmplan.tui.app.document import Document
from llmplan.tui.files import state
from support.plans import CATALOG


def abandon_draft(texts, file, digest="", opened=None):
    keeper = state.DraftKeeper()
    keeper.keep(texts, Path(file), digest, opened)
    keeper.location.rename(keeper.location.with_name("draft-left.toml"))
    keeper.clear()


def app_with(**keys):
    document = Document(CATALOG)
    document.apply(Scenario(**keys).given())
    return Planner(document)


async def settle(pilot):
    await pilot.pause()
    async with asyncio.timeout(120):  # a worker that crashed would never end
        while pilot.app.answers.is_working or pilot.app.totals.is_working or isinstance(pilot.app.dialog, Waiting):
            await pilot.pause(0.02)
    await pilot.pause()


class Keyboard:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        await self.pilot.press(*keys)
        await settle(self.pilot)

    async def type(self, text, *then):
        await self.press(*text, *then)

    async def command(self, words):
        await self.press("ctrl+p", *words, "enter")

    async def set(self, key, text):
        await self.press("ctrl+f", *key, "enter", *text)

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())


async def wait_for(keys, text):
    for _ in range(500):
        if text in keys.screen:
            return
        await keys.pilot.pause(0.02)
    raise AssertionError(keys.screen)


async def wait_for_answer(keys, text):
    """For text that follows a change from outside the keys, and then a search."""
    for _ in range(200):
        await keys.pilot.pause(0.02)
        await settle(keys.pilot)
        if text in keys.screen:
            return
    raise AssertionError(keys.screen)


def drive(app, script, size=(120, 40)):
    async def run():
        async with app.run_test(size=size) as pilot:
            await settle(pilot)
            await script(Keyboard(pilot))

    asyncio.run(run())
