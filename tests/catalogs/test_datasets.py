import csv
import gzip
import itertools
import json
import random
import statistics
import sys
from pathlib import Path

import pyarrow.parquet
import pytest

from llmplan.catalogs.readers.datasets import rows as rows_module
from llmplan.catalogs.readers.datasets.measuring import measure_files
from llmplan.catalogs.readers.datasets.tokens import TokenCounter, counter_for
from llmplan.engine import InputError

WORDS = TokenCounter(lambda text: len(text.split()), 2**30, "words")
ALPACA = [
    {"instruction": 'café, "x"; y', "input": "", "output": "a\nb c"},
    {"instruction": "a", "input": "b c", "output": "d " * 20},
]
ALPACA_LENGTHS = {3 + 3 + 10: 0.5, 3 + 20 + 10: 0.5}  # words, and five tokens for each of two turns


def measure_data(path, counter, **options):
    return measure_files([path], counter, **options)


def jsonl(rows, name="d.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name)


def turn(role, content):
    return {"role": role, "content": content}


def save_word_tokenizer(folder):
    """One token a word. It asks for truncation and padding, as some published files do."""
    tokenizer = {
        "version": "1.0",
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "padding": {"strategy": {"Fixed": 8}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "?"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@pytest.mark.parametrize(
    ("row", "shape", "lengths"),
    [
        ({"id": 7, "Text": "a b c"}, "text", [4]),
        ({"messages": [turn("user", "a b"), turn("assistant", "c")], "prompt": "a b"}, "messages", [13]),
        ({"messages": [turn("user", [{"type": "text", "text": "a b"}, {"type": "image"}])]}, "messages", [7]),
        ({"system": "s", "conversations": [{"from": "human", "value": "a b"}]}, "ShareGPT", [13]),
        ({"instruction": "a", "input": "b", "output": "c", "history": [["d", "e"]], "text": "x"}, "Alpaca", [25]),
        ({"prompt": "a b", "completion": "c"}, "prompt and completion", [13]),
        ({"prompt": "a", "chosen": "b c d", "rejected": "e"}, "chosen and rejected", [14, 12]),
        (
            {"prompt": "a", "chosen": [turn("user", "a"), turn("assistant", "b c d")],
             "rejected": [turn("user", "a"), turn("assistant", "e")]},
            "chosen and rejected",
            [14, 12],
        ),
        ({"input_ids": [5, 6, 7], "text": "x"}, "token ids", [3]),
    ],
)  # fmt: skip
def test_each_shape_is_counted(row, shape, lengths):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), "d.parquet")
    for path in (jsonl([row]), Path("d.parquet")):
        data = measure_data(path, WORDS)
        assert (data.examples, data.shapes, list(data.shares), data.longest) == (1, (shape,), lengths, max(lengths))


def as_csv(delimiter, above=""):
    with Path("scratch").open("w", newline="") as file:
        file.write(above)
        table = csv.DictWriter(file, list(ALPACA[0]), delimiter=delimiter)
        table.writeheader()
        table.writerows(ALPACA)
    return Path("scratch").read_bytes().decode()


LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ALPACA)


@pytest.mark.parametrize("block_bytes", [97, 2**20])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("d.jsonl", lambda: LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("d.jsonl", lambda: LINES.strip().encode("utf-16")),
        ("d.jsonl.gz", lambda: gzip.compress(LINES.encode())),
        ("d.json", lambda: LINES.encode()),
        ("d.json", lambda: json.dumps(ALPACA, indent=2).encode()),
        ("d.json", lambda: json.dumps({"data": ALPACA}).encode()),
        ("d.jsonl", lambda: "\n".join(json.dumps(row, indent=2) for row in ALPACA).encode()),
        ("d.csv", lambda: as_csv(",").encode()),
        ("d.csv", lambda: (as_csv(";", "Our data;;\r\n\r\n") + ";;\r\n").encode("cp1252")),
        ("d.txt", lambda: as_csv("\t").encode("utf-16")),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(name, content, block_bytes, monkeypatch):
    monkeypatch.setattr(rows_module, "BLOCK_BYTES", block_bytes)
    Path(name).write_bytes(content())
    data = measure_data(Path(name), WORDS)
    assert (data.examples, data.shares, data.bad_count) == (2, ALPACA_LENGTHS, 0)


def test_messages_in_a_cell_are_unpacked():
    messages = [turn("user", "a b"), turn("assistant", "c")]
    with Path("d.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages"], [json.dumps(messages)], [repr(messages)]])
    assert measure_data(Path("d.csv"), WORDS).shares == {13: 1}


def test_bad_rows_are_counted_and_named():
    Path("d.jsonl").write_text('oops\n{"text": "a"}\n\n{"text": "cut\n{"label": 1}\n7\n' + "[" * 10**5)
    data = measure_data(Path("d.jsonl"), WORDS)
    assert (data.examples, data.bad_count) == (1, 5)
    assert [row.where for row in data.first_bad] == ["line 1", "line 4", "line 5", "line 6", "line 7"]
    Path("d.csv").write_text('text,label\n"a\nb",1\nthe 5" disk,2\nc,d,3\n')
    data = measure_data(Path("d.csv"), WORDS)
    assert (data.examples, data.first_bad) == (2, (("line 5", "it has 3 cells under 2 columns"),))


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("d.jsonl", b'{"src": "a", "tgt": "b"}', "columns are 'src' and 'tgt'"),
        ("d.csv", b"src;tgt\na;b\n", "columns are 'src' and 'tgt'"),
        ("d.jsonl", b"", "empty"),
        ("d.json", b"[]", "no examples"),
        ("d.json", b'[{"text": "a"},\n{"text" "b"},\n{"text": "c"}]', "item 2, from line 2"),
        ("d.csv", b'text\na\n"b\nc\n', "line 3 opens a quote"),
        ("d.parquet", b"PAR1 and no more", "not a whole Parquet file"),
        pytest.param("d.jsonl", b'{"messages":' + b"[" * 600 + b'"a"' + b"]" * 600 + b"}", "too deeply", id="nested"),
        ("d.xlsx", b"PK\x03\x04", "workbook"),
        ("d.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-9], "ended before"),
    ],
)
def test_what_cannot_be_measured_says_why(name, content, reason):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=reason):
        measure_data(Path(name), WORDS)


def test_damaged_text_in_parquet_is_a_bad_row():
    texts = pyarrow.array([b"a b", b"\xff"]).view(pyarrow.string())
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), "d.parquet")
    assert measure_data(Path("d.parquet"), WORDS).first_bad == (("row 2", "its text is not UTF-8"),)


def test_several_files_are_one_data_set():
    data = measure_files([jsonl([{"text": "a"}] * 3), jsonl([{"text": "a b c"}, 7], "e.jsonl")], WORDS)
    assert (data.examples, data.shares, data.first_bad[0].where) == (4, {2: 0.75, 4: 0.25}, "line 2 of e.jsonl")


def test_named_columns_are_read():
    assert measure_data(jsonl([{"src": "a b", "TGT": "c"}]), WORDS, columns=["src", "tgt"]).shares == {4: 1}


def test_a_sample_keeps_the_count_the_longest_and_nearly_the_mean(monkeypatch):
    monkeypatch.setattr(rows_module, "BLOCK_BYTES", 2**18)
    chance = random.Random(1)
    words = sorted(int(100 * chance.lognormvariate(0, 0.8)) + 1 for _ in range(20_000))  # sorted: the hard case
    path = jsonl({"text": "a " * count} for count in words)
    path.write_text(path.read_text() + '{"text": "cut sh')
    data = measure_data(path, WORDS._replace(sample_bytes=2**19))
    assert (data.examples, data.longest, data.first_bad[0].where) == (20_000, words[-1] + 1, "line 20,001")
    assert data.measured < 2000
    assert not data.is_exact
    assert data.mean == pytest.approx(statistics.mean(words) + 1, rel=0.01)
    assert data.truncated_share(256) == pytest.approx(statistics.mean(count >= 256 for count in words), abs=0.005)
    assert measure_data(path, WORDS._replace(sample_bytes=2**19), everything=True).is_exact


def test_cutting_and_padding_agree_with_every_possible_batch():
    lengths = [10, 20, 40, 200]
    data = measure_data(jsonl({"input_ids": [0] * length} for length in lengths), WORDS)
    cut = [min(length, 100) for length in lengths]
    batches = list(itertools.product(cut, repeat=3))
    padding = 1 - sum(map(sum, batches)) / sum(3 * max(batch) for batch in batches)
    assert data.padding_share(100, 3) == pytest.approx(padding)
    assert (data.padding_share(100, 1), data.padding_share(100, None)) == (0, pytest.approx(1 - 170 / 400))
    assert (data.truncated_share(100), data.lost_share(100)) == (0.25, pytest.approx(100 / 270))
    assert data.histogram() == [(16, 0.25), (32, 0.25), (64, 0.25), (128, 0), (256, 0.25)]


@pytest.mark.parametrize("model", ["ours", "ours/config.json", "Qwen/Qwen2.5-7B", "qwen2.5-7b"])
def test_the_models_tokenizer_is_found_and_neither_cuts_nor_pads(model, tmp_path):
    save_word_tokenizer(Path("ours"))
    Path("ours/config.json").touch()
    save_word_tokenizer(tmp_path / "hf_hub_cache/models--Qwen--Qwen2.5-7B/snapshots/abc")
    counter = counter_for(model, Path())
    assert [counter.tokens_in("word " * count) for count in (2, 50_000)] == [2, 50_000]


def test_without_the_tokenizer_it_estimates_and_says_why(monkeypatch):
    assert "no tokenizer.json for gpt2" in counter_for("gpt2", Path()).why_estimated
    save_word_tokenizer(Path("ours"))
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert "data extra" in counter_for("ours", Path()).why_estimated
    with pytest.raises(InputError, match="data extra"):
        counter_for(None, Path(), Path("ours"))


@pytest.mark.parametrize(("text", "llama_3_tokens"), [
    ("Before you book the cluster, measure your data and check that the longest example fits in memory.", 19),
    ("def mean(values):\n    return sum(values) / len(values)  # 1024 at most\n", 21),
    ("在预订集群之前，先测量数据，并确认最长的样本能够放入显存。", 24),
])  # fmt: skip
def test_the_estimate_is_within_a_quarter(text, llama_3_tokens):
    assert counter_for(None, Path()).tokens_in(text) == pytest.approx(llama_3_tokens, rel=0.25)


@pytest.mark.parametrize("rows_in_a_block", [2.5, 3.5, 9.5])
def test_long_rows_of_one_size_can_be_sampled(rows_in_a_block):
    words = int(rows_module.BLOCK_BYTES / rows_in_a_block / 3)
    path = jsonl({"text": f"{number} " * words} for number in range(80, 120))  # from 100, the rows are longer
    data = measure_data(path, WORDS._replace(sample_bytes=1000))
    assert (data.examples, data.longest) == (40, words + 1)


@pytest.mark.parametrize(
    "column",
    [
        lambda: {"input_ids": pyarrow.ListArray.from_arrays([0, 2**23], pyarrow.repeat(7, 2**23))},
        lambda: {"text": pyarrow.repeat("a", 2**23)},
        lambda: {"text": ["a" * 2**26]},
    ],
    ids=["one long list", "many rows", "one long text"],
)
def test_a_parquet_file_that_would_unpack_hugely_is_refused_unread(column, llmplan):
    pyarrow.parquet.write_table(pyarrow.table(column()), "d.parquet", compression="zstd", write_statistics=False)
    assert Path("d.parquet").stat().st_size < 20_000
    assert "more than the limit of 1,000 times its size" in llmplan("data d.parquet").err


def test_text_that_parquet_stores_once_is_not_unpacked_for_each_row(llmplan):
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 2000, ["word " * 200_000])
    pyarrow.parquet.write_table(pyarrow.table({"text": repeated}), "d.parquet", store_schema=False)
    peak_bytes = pyarrow.default_memory_pool().max_memory()
    assert llmplan("data d.parquet --json").record["examples"] == 2000
    assert pyarrow.default_memory_pool().max_memory() < max(peak_bytes + 1, 2**28)
