#!/usr/bin/env bash
# Builds the wheel, installs it into a new environment outside the checkout, and runs a short
# `act demo` and `act predict` there. That environment uses the libraries of .venv, but not its ACT.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
bash scripts/install.sh
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
source_directory=$temporary_directory/source python=$temporary_directory/env/bin/python

get_site_packages() { "$1" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'; }

mkdir "$source_directory"
cp -r act configs LICENSE README.md pyproject.toml requirements.txt setup.py "$source_directory"
.venv/bin/python -m pip wheel --quiet --no-deps --wheel-dir "$temporary_directory" "$source_directory"
rm -r "$source_directory"
.venv/bin/python -m venv --without-pip "$temporary_directory/env"
.venv/bin/python -m pip --python "$python" install --quiet --no-deps "$temporary_directory"/*.whl
libraries=$(get_site_packages .venv/bin/python) site_packages=$(get_site_packages "$python")
echo "$libraries" >"$site_packages/_libraries.pth"
# MMEngine imports distutils, which setuptools provides through this file.
cp "$libraries/distutils-precedence.pth" "$site_packages"

cd "$temporary_directory"
env/bin/python -c 'import act, sys; assert act.__file__.startswith(sys.prefix), act.__file__'
env/bin/act demo --work-dir run --cfg-options model.pretrained=False train_cfg.epochs=1 \
  model.detector.backbone.name=test_resnet train_cfg.epoch_steps=4 train_cfg.burn_in=2 >/dev/null
data=work_dirs/demo_data
env/bin/act predict run/model.safetensors --rgb $data/rgb/0000.jpg --ir $data/ir/0000.jpg >/dev/null
test -s work_dirs/predict/pictures/0000.jpg
echo "The wheel works."
