#!/usr/bin/env bash
# Installs ACT and runs its tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
bash scripts/install.sh
# Much of the time goes on starting processes, so two workers of one thread beat one of two.
OMP_NUM_THREADS=${OMP_NUM_THREADS:-1} .venv/bin/python -m pytest -n 2 --dist loadfile \
  --no-loadscope-reorder "$@"
