"""People's usual names for a key lead to it."""

from pathlib import Path

import pytest

from llmplan.engine.inputs.aliases import ALIASES
from llmplan.engine.inputs.keys import KEYS
from support.app import app_with, drive

USUAL = {
    "gradient_checkpointing": ["recompute"],
    "tensor_parallel": ["tp"],
    "batch_size": ["global_batch", "micro_batch"],
    "grad_accum": ["accumulation"],
    "max_length": ["seq_len"],
}


def test_each_usual_name_is_of_a_key_and_is_none_itself():
    assert ALIASES.keys() <= KEYS.keys()
    assert [alias for aliases in ALIASES.values() for alias in aliases if alias in KEYS] == []


@pytest.mark.parametrize(("name", "keys"), USUAL.items())
def test_in_a_flag_a_file_and_the_help(name, keys, llmplan, capsys):
    flags = " or ".join(f"--{key.replace('_', '-')}" for key in keys)
    assert f"did you mean {flags}?" in llmplan(f"plan --{name.replace('_', '-')} 4").err
    Path("a.toml").write_text(f"{name} = 4\n")
    assert f"did you mean {' or '.join(keys)}?" in llmplan("plan a.toml").err
    with pytest.raises(SystemExit):
        llmplan("plan --help")
    assert name in capsys.readouterr().out


def test_in_the_apps_search_for_a_field():
    async def script(keys):
        for name, meant in {**USUAL, "activation checkpointing": ["recompute"]}.items():
            await keys.press("ctrl+f", *name, "enter")
            assert keys.app.form.cursor.key == meant[0]

    drive(app_with(), script)


@pytest.mark.parametrize("flag", ["--packing false", "--packing=False", "--no-packing"])
def test_a_switch_takes_a_value_as_the_trainers_flags_do(llmplan, flag):
    keys = "--method lora --examples 800 --global-batch 8 --json"
    assert llmplan(f"plan {flag} {keys}").record["data"]["steps"] == 100
