#!/usr/bin/env bash
# Measures speed and memory: `cpu` or `cuda`, then any options of benchmarks/speed/run.py.
# For the CPU it first installs the baselines outside ACT's environment, which needs micromamba.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
bash scripts/install.sh >&2

baseline_directory=$PWD/work_dirs/baselines
if [[ ${1-} == cpu && ! -f $baseline_directory/installed ]]; then
  command -v micromamba >/dev/null || { echo "error: install micromamba, for MMRotate 0.3.4" >&2; exit 1; }
  micromamba create --yes --quiet --prefix "$baseline_directory/mmrotate" --channel conda-forge \
    python=3.10 mmcv-full=1.7.1 torchvision 'numpy<1.24' pip
  "$baseline_directory/mmrotate/bin/pip" install --quiet \
    mmdet==2.28.2 mmrotate==0.3.4 'numpy<1.24' 'yapf<0.40.2' 'setuptools<70'
  .venv/bin/pip install --quiet --no-deps --upgrade --target "$baseline_directory/yolo" \
    ultralytics ultralytics-thop psutil
  touch "$baseline_directory/installed"
fi
.venv/bin/python benchmarks/speed/run.py "$@"
