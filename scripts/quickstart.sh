#!/usr/bin/env bash
# Trains a policy that beats generated Pendulum logs, then scores it. Arguments go to `fit`.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install.sh
.venv/bin/python -m lit_ope fit --config configs/from_log.yaml --data.source pendulum --improve.steps 1280 "$@"
.venv/bin/python -m lit_ope test
