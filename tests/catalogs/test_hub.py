"""Fetching a config.json, from a stand-in for the hub on loopback."""

import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from llmplan.catalogs.readers.huggingface import hub as fetching
from support.app import app_with, drive

SIZES = {
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 96,
    "vocab_size": 500,
}
CONFIG = json.dumps({"model_type": "llama", "vocab_size": 500, **SIZES}).encode()
PARAMS = 2 * (4 * 64**2 + 3 * 64 * 96 + 2 * 64) + 2 * 500 * 64 + 64
ERRORS = {"gated": (401, "GatedRepo"), "nobody": (404, "RepoNotFound"), "adapter": (404, "EntryNotFound")}


class StandIn(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        name = self.path.split("/")[2]
        if name == "slow":
            self.server.released.wait(30)
        status, code = ERRORS.get(name, (200, ""))
        self.send_response(status)
        headers = {"X-Error-Code": code, "X-Repo-Commit": "a" * 40, "ETag": '"1"', "Content-Length": len(CONFIG)}
        for header, value in headers.items():
            self.send_header(header, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONFIG)

    def log_message(self, *words):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), StandIn)
    server.paths, server.released = [], threading.Event()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    yield server
    server.released.set()
    server.shutdown()


def plan(model):
    command = [sys.executable, "-m", "llmplan.tui.main", "plan", "--json", "--gpus", "1", "--model", model]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=25)


def test_a_config_is_fetched_once(hub):
    first = plan("lab/tiny")
    assert (json.loads(first.stdout)["model"]["params"], first.stderr) == (PARAMS, "")
    assert "/lab/tiny/resolve/main/config.json" in hub.paths
    hub.paths.clear()
    assert (plan("lab/tiny").stdout, hub.paths) == (first.stdout, [])


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gated", "HF_TOKEN"), ("nobody", "no such model"), ("adapter", "no config.json"), ("slow", "within 3 seconds")],
)
def test_a_failure_names_its_cause(hub, name, cause):
    refused = plan(f"lab/{name}")
    assert refused.returncode == 2
    assert cause in refused.stderr


@pytest.mark.parametrize("model", ["./lab/tiny", "/lab/tiny", "saves/tiny", "here/tiny", "Qwen/Qwen3-8B", "tiny"])
def test_a_path_or_a_known_model_is_never_sent(hub, llmplan, model):
    Path("here").mkdir()
    llmplan(f"plan --model {model}")
    assert hub.paths == []


def test_nothing_is_sent_offline(hub, llmplan, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "nor in the Hugging Face cache" in llmplan("plan --model lab/tiny").err
    assert hub.paths == []


def test_the_app_fetches_only_the_whole_name_and_takes_keys_meanwhile(hub, monkeypatch):
    asked, released = [], threading.Event()

    def download(hub_id):
        asked.append(hub_id)
        released.wait(2)
        (snapshot := Path("hf_hub_cache/models--lab--tiny/snapshots/a")).mkdir(parents=True)
        (snapshot / "config.json").write_bytes(CONFIG)
        return ""

    monkeypatch.setattr(fetching, "_download", download)

    async def steps(keys):
        pilot = keys.pilot
        for letter in "lab/tiny":
            pilot.app.handle_key(letter, letter)
            pilot.app._redraw()
        deadline = time.monotonic() + 20
        while not asked and time.monotonic() < deadline:
            await pilot.pause(0.05)
        await pilot.press("f3")
        assert pilot.app.tab.name == "Memory"
        released.set()
        while pilot.app.document.problem and time.monotonic() < deadline:
            await pilot.pause(0.05)
        assert (asked, pilot.app.document.job.params) == (["lab/tiny"], PARAMS)

    drive(app_with(), steps)
