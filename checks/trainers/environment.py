"""Builds an environment in which a trainer's current release runs on a CPU.

    python checks/trainers/environment.py TRAINER FOLDER

The trainers pin different releases of transformers and TRL, so each needs its own.
"""

import json
import re
import subprocess
import sys
import venv
from pathlib import Path

TORCH = "torch==2.13.0"
PACKAGES = {
    "llamafactory": ["llamafactory"],
    "axolotl": ["axolotl"],
    "ms-swift": ["ms-swift"],
    "unsloth": ["unsloth", "unsloth_zoo"],
    "verl": ["verl"],
}
ALSO = {"ms-swift": ["msgspec"], "verl": ["cachetools", "fastapi", "uvicorn", "pillow"]}
# These need a GPU or another build of PyTorch, or serve only a web page, cloud storage or evaluation.
LEFT_OUT = re.compile(
    r"(torch|torchvision|torchaudio|xformers|gradio|trackio|lm_eval|openenv-core|[a-z0-9]+fs|optimum|unsloth.zoo"
    r"|fla-core|flash-linear-attention|cut_cross_entropy|mlx\S*)(?![\w-])"
)
_REQUIRED = "import importlib.metadata as m, json, sys; print(json.dumps(m.requires(sys.argv[1])))"


def build(trainer: str, folder: Path) -> None:
    venv.create(folder, with_pip=True)
    python = str(folder / "bin" / "python")

    def install(*arguments: str) -> None:
        subprocess.run([python, "-m", "pip", "install", "-q", *arguments], check=True)

    install(TORCH)
    install("--no-deps", "--ignore-requires-python", *PACKAGES[trainer])
    required = [
        requirement
        for package in PACKAGES[trainer]
        for requirement in json.loads(subprocess.check_output([python, "-c", _REQUIRED, package]))
        if "extra ==" not in requirement and not LEFT_OUT.match(requirement)
    ]
    install(TORCH, *required, *ALSO.get(trainer, ()))
    if trainer == "llamafactory":  # it imports this for audio, and no build of it suits this PyTorch
        (next(folder.glob("lib/*/site-packages")) / "torchaudio.py").touch()


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
