#!/usr/bin/env bash
# Creates .venv and installs ACT into it, unless it is up to date.
# uv finds or downloads the Python version in .python-version. PYTHON overrides the interpreter.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

exit_with_error() { echo "error: $*" >&2; exit 1; }

python_version=$(<.python-version)
has_required_version() { [[ $("$1" -V 2>/dev/null) == "Python $python_version."* ]]; }

checksum=$(cat .python-version requirements.txt pyproject.toml setup.py scripts/install.sh <(pwd) | cksum)
if [[ -f .venv/act-installed && $(<.venv/act-installed) == "$checksum" ]]; then exit 0; fi

if [[ -n ${PYTHON-} ]] && ! has_required_version "$PYTHON"; then
  exit_with_error "PYTHON must be a Python $python_version interpreter, got '$PYTHON'"
fi

# A private uv, because an older one on PATH may not support [tool.uv] in pyproject.toml.
if [[ ! -x .uv/bin/uv ]]; then
  "${PYTHON:-python3}" -m venv --clear .uv ||
    exit_with_error "cannot create .uv: install python3 and, on Debian or Ubuntu, python3-venv"
  .uv/bin/python -m pip install --quiet --disable-pip-version-check uv
fi
# uv ignores pip's configuration, which may name a mirror.
if mirror_url=${PIP_INDEX_URL:-$(.uv/bin/python -m pip config get global.index-url 2>/dev/null)}; then
  export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$mirror_url}
fi

if ! has_required_version .venv/bin/python; then
  if [[ -e .venv && ! -f .venv/act-installed ]]; then
    exit_with_error ".venv does not use Python $python_version: rename or delete it"
  fi
  .uv/bin/uv venv --seed --clear --python "${PYTHON:-$python_version}" .venv ||
    exit_with_error "cannot find or download Python $python_version: install it from" \
      "https://www.python.org/downloads/ or a package manager, or set PYTHON to its path"
fi
install=(.uv/bin/uv pip install --python .venv/bin/python --compile-bytecode)

# PyPI's torch runs on CPUs, and on GPUs from compute capability 7.5 with a driver for CUDA 13.
if ! .venv/bin/python -c 'import torch, torchvision' 2>/dev/null; then
  index_url=${TORCH_INDEX_URL:-}
  if [[ -z $index_url && ${CUDA_VISIBLE_DEVICES-all} != "" ]] && command -v nvidia-smi >/dev/null; then
    gpus=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader) ||
      exit_with_error "nvidia-smi cannot read the GPU: repair the driver, or set CUDA_VISIBLE_DEVICES= for the CPU"
    IFS=', ' read -r driver capability <<<"$gpus"
    if ((${driver%%.*} < 525)); then
      exit_with_error "NVIDIA driver $driver is too old: update it to 525 or later, or set CUDA_VISIBLE_DEVICES= for the CPU"
    elif ((${driver%%.*} < 580 && ${capability/./} >= 100)); then
      index_url=https://download.pytorch.org/whl/cu128
    elif ((${driver%%.*} < 580 || ${capability/./} < 75)); then
      index_url=https://download.pytorch.org/whl/cu126
    fi
  fi
  "${install[@]}" ${index_url:+--default-index "$index_url"} 'torch>=2.11' 'torchvision>=0.26'
fi
"${install[@]}" --editable '.[dev]'

.venv/bin/python -c '
import sys
from act.runtime.device import select_device
from act.errors import InputError
try:
    print("ACT is installed, and will run on", select_device())
except InputError as error:
    sys.exit(f"error: {error}")'
echo "$checksum" >.venv/act-installed
