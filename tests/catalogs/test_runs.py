from pathlib import Path

import pytest

from llmplan.catalogs.runs import parse_runs
from llmplan.engine import InputError
from support.plans import speed


@pytest.mark.parametrize(
    "text",
    [
        "gpus,compiled,tokens_per_s_per_gpu\n16,true,9000.5\n",
        'Our runs\n\nGPUs,Compiled,Tokens per s per GPU,\n16.0,TRUE,"9,000.5",\n,,,\n',
        "sep=;\ngpus;compiled;tokens_per_s_per_gpu\n16;yes;9.000,5\n",
        "gpus\tcompiled\ttokens_per_s_per_gpu\n 16 \t1\t9000,5\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    (run,) = parse_runs(text)
    assert (run.scenario.given(), run.tokens_per_s_per_gpu) == ({"gpus": 16, "compiled": True}, 9000.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gpus,seqlen,memory_gib\n1,2,3", "did you mean seq_len"),
        ("gpus,memory_gib\n8,1\nx,1", "line 3: gpus"),
        ("gpus,tokens_per_s_per_gpu\n8,9,000", "more cells"),
        ("gpus;tokens_per_s_per_gpu\n8;9.000", "thousands or a decimal"),
        ("a,b\n1,2", "no header"),
    ],
)
def test_a_bad_table_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_runs(text)


def test_validate_scores_a_users_own_runs(llmplan):
    Path("mine.csv").write_text(f"gpus,tokens_per_s_per_gpu\n16,{speed(gpus=16) / 1.25}")
    assert llmplan("validate mine.csv --json").records[-1]["speed_median"] == pytest.approx(0.25)
