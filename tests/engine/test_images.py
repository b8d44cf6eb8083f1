"""Images and video as tokens. The expected counts are those of the real processors, in transformers 5.27."""

import json
import struct
import tomllib
from pathlib import Path

import pytest

from llmplan.engine import InputError
from support.plans import job

SIZES = ("224x224", "640x480", "1024x1024", "1920x1080", "4032x3024")
QWEN_2, QWEN_3 = "qwen2.5-vl-7b", "qwen3-vl-8b"


def tokens(**keys):
    return job(seq_len=32_768, tokens="1B", **keys).media.tokens


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (QWEN_2, [64, 391, 1369, 2691, 15552]),
        (QWEN_3, [64, 300, 1024, 2040, 11844]),
        ("gemma-3-27b", [256] * 5),
        ("gemma-4-e4b", [256, 266, 256, 264, 266]),
        ("llama-4-scout", [144, 720, 2448, 2304, 1872]),
        ("ministral-3-3b", [64, 414, 1369, 1705, 2310]),
        ("glm-5.3-flash", [64, 414, 1369, 2691, 7931]),
        ("minimax-m3", [64, 391, 576, 576, 540]),
        ("muse-glimmer-30b", [64, 391, 1369, 2691, 4015]),
    ],
)
def test_an_image_by_its_size(model, expected):
    assert [tokens(model=model, framework="hf", images_per_example=1, image_size=size) for size in SIZES] == expected


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"model": QWEN_2, "framework": "llamafactory"}, [391, 729, 777, 84]),
        ({"model": QWEN_3, "framework": "llamafactory"}, [300, 576, 576, 66]),
        ({"model": QWEN_3, "framework": "llamafactory", "image_max_pixels": 262_144, "video_max_pixels": 16_384},
         [252, 256, 252, 15]),
        ({"model": QWEN_2, "framework": "ms-swift"}, [391, 1369, 2691, 720]),
        ({"model": QWEN_2, "framework": "ms-swift", "image_max_pixels": 1_003_520}, [391, 1225, 1222, 720]),
    ],
)  # fmt: skip
def test_the_trainers_caps_come_first(keys, expected):
    images = [tokens(**keys, images_per_example=1, image_size=size) for size in SIZES[1:4]]
    assert [*images, tokens(**keys, video_frames=2)] == expected


@pytest.mark.parametrize(
    ("model", "frames", "size", "expected"),
    [(QWEN_2, 16, "640x360", 2392), (QWEN_3, 16, "1280x720", 7040), (QWEN_3, 64, "1280x720", 11_648)],
)
def test_frames_are_tokens(model, frames, size, expected):
    assert tokens(model=model, framework="hf", video_frames=frames, video_size=size) == expected


def test_video_that_does_not_fit_in_an_example_is_named():
    with pytest.raises(InputError, match="video_frames: they take 7,040 tokens"):
        job(model=QWEN_3, framework="hf", video_frames=16, seq_len=2048)


def box(kind, *contents):
    return struct.pack(">I4s", 8 + sum(map(len, contents)), kind) + b"".join(contents)


def test_a_data_sets_files_are_counted(llmplan):
    """The files have only their headers: a PNG of 640 × 480, and an MP4 that lasts 8 seconds."""
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + struct.pack(">I4sII", 13, b"IHDR", 640, 480) + bytes(40))
    header = box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1000, 8000), bytes(80))
    Path("a.mp4").write_bytes(box(b"ftyp", b"isom", bytes(4), b"mp41") + box(b"moov", header))
    flags = f"--model {QWEN_2} --framework llamafactory --seq-len 8192"

    def measured(**media):
        Path("a.jsonl").write_text(json.dumps({"prompt": "What is it?", "answer": "A cat.", **media}))
        return llmplan(f"data a.jsonl {flags} --json").record

    text = measured()["longest_example"]
    assert measured(images=["a.png"] * 2)["longest_example"] == text + 2 * 391
    assert "set video_frames" in measured(videos=["gone.mp4"])["warnings"][-1]
    assert measured(videos=["a.mp4"])["longest_example"] == text + 8 * 84
    assert llmplan(f"data a.jsonl {flags} --save a.toml").status == 0
    assert tomllib.loads(Path("a.toml").read_text())["video_frames"] == 16


def test_a_default_prompt_has_room_for_its_image():
    grpo = job(model="qwen2.5-vl-7b", objective="grpo", images_per_example=1, image_tokens=1000)
    assert grpo.objective.responses.prompt_tokens == 1256


def test_llava_does_not_size_images_as_mistrals_own_processor_does():
    assert job(model="llava-v1.6-mistral-7b", images_per_example=1, seq_len=4096).media.tokens == 5 * 24**2
