#!/bin/sh
# Installs llmplan from this folder for one user, without root, and leaves the system's Python alone.
# With --data, it adds the libraries that read Parquet and tokenizers.
# To remove it, delete the two paths that it prints.
set -eu
source=$(cd "$(dirname "$0")" && pwd)
home=${XDG_DATA_HOME:-$HOME/.local/share}/llmplan/venv
bin=$HOME/.local/bin

fail() {
  echo "install.sh: $1" >&2
  exit 1
}

case "$*" in
  "") wanted=$source ;;
  --data) wanted="${source}[data]" ;;
  *) fail "the only option is --data" ;;
esac

find_python() {
  for name in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11}; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      command -v "$name"
      return
    fi
  done
  fail "llmplan needs Python 3.11 or later. Load one (module avail python), or use: uv tool install --python 3.12 ."
}

python=$(find_python)
if "$python" -c 'import ensurepip' 2>/dev/null; then
  "$python" -m venv --clear "$home"
  "$home/bin/python" -m pip install --quiet "$wanted"
else
  # Debian and Ubuntu ship Python without pip, but any user may download its package, and pip runs from its wheel.
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  (cd "$scratch" && apt-get download -qq python3-pip-whl && dpkg-deb --extract ./*.deb .) ||
    fail "this Python has no pip, and apt could not fetch one. Ask for python3-venv, or use: uv tool install ."
  "$python" -m venv --clear --without-pip "$home"
  "$home/bin/python" "$(echo "$scratch"/usr/share/python-wheels/pip-*.whl)/pip" install --quiet "$wanted"
fi

mkdir -p "$bin"
ln -sf "$home/bin/llmplan" "$bin/llmplan"
echo "Installed $bin/llmplan, which runs from $home."
case ":$PATH:" in
  *":$bin:"*) ;;
  *) echo "That folder is not on your PATH yet. Log in again, or run: export PATH=\"$bin:\$PATH\"" ;;
esac
