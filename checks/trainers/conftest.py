"""Each trainer runs in its own environment, which environment.py builds as .venv-TRAINER."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
QUIET = {
    **dict.fromkeys(("HF_HUB_OFFLINE", "DO_NOT_TRACK", "AXOLOTL_DO_NOT_TRACK", "UNSLOTH_FORCE_CPU"), "1"),
    **dict.fromkeys(("UNSLOTH_DISABLE_STATISTICS", "OMP_NUM_THREADS"), "1"),
}


class Environments:
    def __init__(self, cache):
        self._cache = cache

    def run(self, trainer, *command, **options):
        """Its output, once it has ended well."""
        programs = HERE.parent.parent / f".venv-{trainer}" / "bin"
        environment = os.environ | QUIET | {"PATH": f"{programs}:{os.environ['PATH']}", "HF_HOME": str(self._cache)}
        ended = subprocess.run(
            list(map(str, command)),
            env=environment | options.pop("env", {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=options.pop("cwd", self._cache),
            timeout=900,
            check=False,
        )
        assert ended.returncode == 0, ended.stdout[-3000:]
        return ended.stdout

    def inside(self, trainer, script, *arguments, **options):
        return self.run(trainer, "python", HERE / "inside" / script, *arguments, **options)


@pytest.fixture(scope="session")
def environments(tmp_path_factory):
    return Environments(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny_model(environments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-qwen2")
    environments.inside("llamafactory", "tiny_model.py", folder)  # its transformers is the oldest
    return folder
