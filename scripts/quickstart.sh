#!/usr/bin/env bash
# Trains a transformer on generated Pendulum logs, then scores it. Arguments go to `fit`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh
.venv/bin/python -m lit_ope fit --config configs/dpe_pendulum.yaml "$@"
.venv/bin/python -m lit_ope test
