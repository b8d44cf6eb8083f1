from pathlib import Path

import pytest

from llmplan.catalogs.data.runs import parse_table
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
    (run,) = parse_table(text).runs
    assert (run.scenario.given(), run.tokens_per_s_per_gpu) == ({"tokens": 100e9, "gpus": 16, "compiled": True}, 9000.5)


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
        parse_table(text)


def test_validate_scores_a_users_own_runs(llmplan):
    Path("mine.csv").write_text(f"gpus,tokens_per_s_per_gpu\n16,{speed(gpus=16) / 1.25}")
    assert llmplan("validate mine.csv --json").records[-1]["speed_median"] == pytest.approx(0.25)


@pytest.mark.parametrize("total", ["Total,24,18000,", "Average:,12,9000,", ",Grand total,18000,"])
def test_a_spreadsheets_sums_and_remarks_are_left_out_with_a_note(llmplan, total):
    Path("mine.csv").write_text(f"id,gpus,tokens_per_s_per_gpu,Remarks\na,8,9000,fine\nb,16,4000,\n{total}\n")
    result = llmplan("validate mine.csv --json")
    overall = result.records[-1]
    assert overall["runs"] == 2
    assert overall["speed_p90"] > overall["speed_median"]
    assert "ignored 'remarks'" in result.err
    assert "line 4: skipped" in result.err


@pytest.mark.parametrize(("year", "software_year"), [("2023", 2023), ("last spring", 2026), ("1999", 2026)])
def test_a_year_dates_the_software_where_it_can(year, software_year):
    (run,) = parse_table(f"year,gpus,memory_gib\n{year},8,1").runs
    assert (run.year, run.scenario.software_year) == (year, software_year)


def test_a_bad_row_can_be_named_and_skipped():
    runs, notes = parse_table("gpus,memory_gib\nx,1\n8,1", skips_bad_rows=True)
    assert [run.id for run in runs] == ["line 3"]
    assert notes[0].startswith("line 2: skipped, gpus")


def test_a_step_time_is_scored_like_a_speed(llmplan):
    step_s = 1024 * 4096 / 16 / speed(gpus=16, global_batch=1024)
    Path("mine.csv").write_text(f"gpus,global_batch,step_s\n16,1024,{1.25 * step_s}")
    assert llmplan("validate mine.csv --json").records[-1]["speed_median"] == pytest.approx(0.25)
