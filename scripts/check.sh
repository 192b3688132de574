#!/usr/bin/env bash
# Lint, types, import rules and tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh
PATH="$PWD/.venv/bin:$PATH"
ruff check .
ruff format --check .
mypy
lint-imports
pytest --numprocesses 2 --dist loadfile "$@"
