#!/usr/bin/env bash
# Installs the built wheel, and the last commit from a git URL, each in a clean environment away from the checkout.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m build --outdir dist "$checkout" >build.log 2>&1 || { cat build.log; exit 1; }
# A user's own engine.py must not get in the way.
echo 'raise SystemExit("the wrong engine was imported")' >engine.py
for source in dist/*.whl "git+file://$checkout"; do
  "$python" -m venv --clear env
  env/bin/pip install -q "$source"
  PYTHONPATH=. env/bin/llmplan plan --params 8B --tokens 160B --gpu h100 --gpus 1024 >plan.txt
  grep -q '5.3 hours, 5,393 GPU-hours' plan.txt
  env/bin/python - <<'PYTHON'
import asyncio, importlib, pkgutil
import llmplan

for module in pkgutil.walk_packages(llmplan.__path__, "llmplan."):
    importlib.import_module(module.name)

async def start():
    async with llmplan.tui.app.app.Planner().run_test() as pilot:
        await pilot.pause()

asyncio.run(start())
PYTHON
  echo "Installed and ran from ${source%%[/:]*}"
done
