#!/usr/bin/env bash
# Installs the built wheel, the last commit from a git URL, and that commit by the README's line, each in a clean
# environment away from the checkout.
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
    if module.name != "llmplan.catalogs.readers.datasets.parquet":  # it needs the data extra
        importlib.import_module(module.name)

async def start():
    async with llmplan.tui.app.app.Planner().run_test() as pilot:
        await pilot.pause()

asyncio.run(start())
PYTHON
  echo "Installed and ran from ${source%%[/:]*}"
done

install_as_the_readme_says() {
  rm -rf clone home
  git clone -q "$checkout" clone
  mkdir home
  (cd clone && env -u XDG_DATA_HOME HOME="$scratch/home" PYTHON="$python" "$@" sh install.sh)
  home/.local/bin/llmplan plan --params 8B --tokens 160B --gpu h100 --gpus 1024 >plan.txt
  grep -q '5.3 hours, 5,393 GPU-hours' plan.txt
}

install_as_the_readme_says
if apt-cache show python3-pip-whl >/dev/null 2>&1; then
  # As on a stock Debian or Ubuntu, where python3-venv is not installed.
  mkdir stock
  echo 'raise ImportError' >stock/ensurepip.py
  install_as_the_readme_says PYTHONPATH="$scratch/stock"
  test ! -e home/.local/share/llmplan/venv/bin/pip
fi
