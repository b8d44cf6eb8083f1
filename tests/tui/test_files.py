import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmplan.catalogs.scenarios.files import read_scenario
from llmplan.engine import InputError, Scenario
from llmplan.engine.inputs.keys import KEYS
from llmplan.engine.inputs.stages import Programme
from llmplan.tui.files import state
from llmplan.tui.files.scenarios import save_programme

PATH = Path("a.toml")
CLEAN = '# café\nformat = 1\nmodel = "llama-3.1-70b"\ntokens = "1.4T"  # the budget\ngpus = 512\n'
VALUES = {"model": "llama-3.1-70b", "tokens": 1.4e12, "gpus": 512}


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")),
        *(CLEAN.replace("\n", ending).encode() for ending in ("\r\n", "\r")),
        b'MODEL = "llama-3.1-70b"\nTokens = 1.4e12\nGPUs = "512"',
    ],
    ids=range(9),
)
def test_a_file_reads_the_same_however_it_was_saved_and_can_be_saved_again(content):
    PATH.write_bytes(content)
    old = read_scenario(PATH)
    assert old.scenario.given() == VALUES
    save_programme(PATH, Programme(old.scenario.changed(gpus=64)), old)
    assert read_scenario(PATH).scenario.given() == VALUES | {"gpus": 64}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tokens = 1.4T", "line 1 .* need quotes"),
        ("model = “gpt2”", "straight quotes"),
        ("gpus: 8", "not TOML"),
        ("gpus = 8\ngpus = 9", "given twice"),
        ("gpus = 8\nGPUS = 9", "given twice"),
        ("gpus = 1.024", "1024 or 1.024"),
        ("[cluster]\ngpus = 8", "flat"),
        ("format = 2", "newer"),
        ("a = " + "[" * 5000, "nested"),
        ("a" + ".a" * 5000 + " = 1", "nested"),
        ("gpus = " + "9" * 9000, "too long"),
        ("#" * 2**21, "limit of 1 MiB"),
        ("\0\1\2", "not a text file"),
    ],
    ids=range(13),
)
def test_a_bad_file_names_itself_and_the_cause(text, message):
    PATH.write_text(text)
    with pytest.raises(InputError, match=f"a.toml: .*{message}"):
        read_scenario(PATH)


def test_saving_keeps_comments_order_permissions_and_links():
    PATH.write_text(CLEAN)
    PATH.chmod(0o640)
    (link := Path("link.toml")).symlink_to(PATH)
    old = read_scenario(link)
    save_programme(link, Programme(old.scenario.changed(tokens="2T", mfu="35%")), old)
    assert PATH.read_text() == CLEAN.replace("1.4T", "2T") + 'mfu = "35%"\n'
    assert (link.is_symlink(), PATH.stat().st_mode & 0o777) == (True, 0o640)


def test_a_failed_save_leaves_the_old_file_and_no_litter(monkeypatch):
    def over_quota(descriptor):
        raise OSError(122, "Disk quota exceeded")

    PATH.write_text(CLEAN)
    monkeypatch.setattr(os, "fsync", over_quota)
    with pytest.raises(InputError, match="quota exceeded"):
        save_programme(PATH, Programme(Scenario()))
    assert (PATH.read_text(), list(Path().iterdir())) == (CLEAN, [PATH])


VALUE = st.one_of(
    st.text(), st.booleans(), st.integers(0, 10**13), st.floats(0, 1e4),
    st.sampled_from(["4M tokens", "1.5d", "90s", "2031-01-01", "q v", "37.5%", "lora", "fp8", "$1.125"]),
)  # fmt: skip


@given(st.lists(st.tuples(st.sampled_from(list(KEYS)), VALUE), min_size=30, max_size=60), st.booleans())
def test_every_scenario_survives_a_save_and_a_load(attempts, over_old):
    scenario = Scenario()
    for key, value in attempts:
        with suppress(InputError):
            scenario = scenario.changed(**{key: value})
    PATH.write_text(CLEAN)
    save_programme(PATH, Programme(scenario), read_scenario(PATH) if over_old else None)
    assert read_scenario(PATH).scenario.given() == scenario.given()


def test_two_copies_keep_private_drafts_and_neither_is_offered_the_others():
    first, second = state.DraftKeeper(), state.DraftKeeper()
    assert first.keep({"gpus": "16"}, None, "")
    assert second.keep({"gpus": "3x"}, None, "")
    assert (first.location.stat().st_mode & 0o777, first.location.parent.stat().st_mode & 0o777) == (
        0o600,
        0o700,
    )
    assert state.abandoned_drafts() == []
    second._lock.close()  # as when its process dies
    assert [draft.texts for draft in state.abandoned_drafts()] == [{"gpus": "3x"}]
    first.clear()


def test_a_minute_share_is_saved_so_that_it_opens():
    save_programme(PATH, Programme(Scenario(contingency=4e-200)))
    assert read_scenario(PATH).scenario.contingency == 0
