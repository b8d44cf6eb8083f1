from pathlib import Path

from llmplan.catalogs.trainers import read_config


def imported(name, text):
    """Written in the test's own folder."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return read_config(path)


def assert_reads(config, **expected):
    """None is for a key that must be left unset."""
    given = config.scenario.given()
    wrong = {key: given.get(key) for key, value in expected.items() if given.get(key) != value}
    assert not wrong, wrong
