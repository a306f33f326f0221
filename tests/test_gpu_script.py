"""Tests of scripts/gpu.sh, with a stub for Python and without scripts/install.sh."""

import os
import shutil
import subprocess

import pytest

from tests.helpers.runs import ROOT
from tests.test_install import write_stub


@pytest.fixture
def run_script(tmp_path):
    (tmp_path / "scripts").mkdir()
    script = shutil.copy(ROOT / "scripts" / "gpu.sh", tmp_path / "scripts")

    def run(*arguments, stub='echo "$@"', **environment):
        write_stub(tmp_path / "python", f'[ "$1" = -c ] && exit 0\n{stub}')
        environment.update(PATH=os.environ["PATH"], PYTHON=str(tmp_path / "python"))
        command = ["bash", script, *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def test_named_part_runs_alone(run_script):
    process = run_script("tests", "-x")
    assert (process.returncode, process.stdout) == (0, "-m pytest -k cuda -x\n")


def test_failed_part_does_not_stop_the_others(run_script, tmp_path):
    process = run_script(tmp_path, "--seed", "1", stub='echo "$@"; [ "$2" != pytest ]')
    lines = process.stdout.splitlines()
    assert (process.returncode, len(lines)) == (1, 4)
    assert lines[-1].endswith(f"--resume --data-root {tmp_path} --seed 1")


def test_part_stops_at_its_time_limit(run_script, tmp_path):
    process = run_script("train", tmp_path, stub="exec sleep 9", PART_SECONDS="0.1")
    assert process.returncode == 124 and "limit of 0.1 s" in process.stderr


def test_unknown_part_is_rejected(run_script):
    process = run_script("benchmark")
    assert process.returncode == 1 and "'benchmark' is not a directory" in process.stderr
