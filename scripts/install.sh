#!/usr/bin/env bash
# Creates .venv with the tested versions, unless it is up to date. PYTHON picks the interpreter.
set -euo pipefail
cd "$(dirname "$0")/.."
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [ "$(cat .venv/installed 2>/dev/null)" != "$wanted" ]; then
  [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
  echo "Installing lit_ope into .venv"
  .venv/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
  echo "$wanted" > .venv/installed
fi
