"""Tests of scripts/install.sh, with stubs for uv, Python and nvidia-smi."""

import os
import shutil
import subprocess

import pytest

from tests.helpers.runs import ROOT

PYTHON_STUB = """case $1 in
  -V) echo "Python {version}" ;;
  -m) exit 1 ;;
  *) [ "$2" != "import torch, torchvision" ] ;;
esac"""


def write_stub(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    for name in (".python-version", "requirements.txt", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, tmp_path)
    write_stub(tmp_path / ".uv/bin/uv", 'echo uv "$@"')
    for environment in (".uv", ".venv"):
        write_stub(tmp_path / environment / "bin/python", PYTHON_STUB.format(version="3.14.0"))
    write_stub(tmp_path / "bin/nvidia-smi", "echo '580.65.06, 9.0'")
    return tmp_path


def run_install(checkout, **environment):
    process = subprocess.run(
        ["bash", checkout / "scripts" / "install.sh"],
        env={"PATH": f"{checkout / 'bin'}:{os.environ['PATH']}", **environment},
        capture_output=True,
        text=True,
    )
    return process.returncode, process.stdout + process.stderr


@pytest.mark.parametrize(
    ("nvidia_smi", "expected"),
    [
        ("echo '580.65.06, 9.0'", "--compile-bytecode torch"),
        ("echo '550.54.15, 8.0'", "whl/cu126 torch"),
        ("echo '580.65.06, 7.0'", "whl/cu126 torch"),
        ("echo '570.86.10, 12.0'", "whl/cu128 torch"),
        ("echo '470.57.02, 8.0'", "error: NVIDIA driver 470.57.02 is too old"),
        ("exit 9", "error: nvidia-smi cannot read the GPU"),
    ],
)
def test_install_selects_torch_build_by_driver(checkout, nvidia_smi, expected):
    write_stub(checkout / "bin/nvidia-smi", nvidia_smi)
    status, output = run_install(checkout)
    assert expected in output
    assert (status != 0) == expected.startswith("error")


def test_install_replaces_its_environment_of_an_older_python(checkout):
    write_stub(checkout / ".venv/bin/python", PYTHON_STUB.format(version="3.11.7"))
    (checkout / ".venv/act-installed").write_text("1 2\n")
    status, output = run_install(checkout)
    assert status == 0 and "uv venv --seed --clear --python 3.14 .venv" in output


def test_install_keeps_an_environment_that_it_did_not_create(checkout):
    write_stub(checkout / ".venv/bin/python", PYTHON_STUB.format(version="3.15.1"))
    status, output = run_install(checkout)
    assert status == 1 and "rename or delete it" in output and "--clear" not in output


def test_install_explains_how_to_get_a_missing_interpreter(checkout):
    shutil.rmtree(checkout / ".venv")
    write_stub(checkout / ".uv/bin/uv", "exit 2")
    status, output = run_install(checkout)
    assert status == 1 and "cannot find or download Python 3.14" in output


def test_install_rejects_an_interpreter_of_another_version(checkout):
    write_stub(python := checkout / "bin/python3.15", PYTHON_STUB.format(version="3.15.1"))
    status, output = run_install(checkout, PYTHON=str(python))
    assert status == 1 and f"PYTHON must be a Python 3.14 interpreter, got '{python}'" in output


def test_install_passes_pip_mirror_to_uv(checkout):
    write_stub(checkout / ".uv/bin/uv", 'echo "index=$UV_DEFAULT_INDEX"')
    _, output = run_install(checkout, PIP_INDEX_URL="https://mirror.example/simple")
    assert "index=https://mirror.example/simple" in output
