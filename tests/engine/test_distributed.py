"""Two gloo processes on the CPU, through the launch scripts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from act.serialization import read_model_file
from tests.helpers.runs import (
    FAULT_CONFIG,
    ROOT,
    TINY_CONFIG,
    are_tensors_equal,
    read_checkpoint_step,
    read_weights,
    run_cli,
    run_training,
)

OPTIONS = "--cfg-options", "model.precision=float32", "optim_wrapper.optimizer.eps=1.0"
ACCUMULATION_OPTIONS = *OPTIONS, "optim_wrapper.accumulative_counts=2"


def launch_script(name, *argv, fault=""):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = dict(os.environ, INJECTED_FAULT=fault, PORT=str(port), CUDA_VISIBLE_DEVICES="")
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    command = [ROOT / "tools" / f"dist_{name}.sh", *map(str, argv)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def test_ranks_stay_equal_when_one_has_no_boxes_and_a_nan(demo, tmp_path):
    paths = "--data-root", demo, "--work-dir", tmp_path
    result = launch_script("train", FAULT_CONFIG, 2, *paths, fault="uneven ranks")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Step 4 is skipped: labelled/") == 1
    assert result.stdout.count("Best epoch") == 1
    first, second = (torch.load(tmp_path / f"rank_{rank}.pt") for rank in range(2))
    assert are_tensors_equal(first, second)
    assert all(value.isfinite().all() for value in first.values())


@pytest.fixture(scope="module")
def two_rank_run(demo, tmp_path_factory):
    """A run whose second process got SIGTERM in the first step."""
    directory = tmp_path_factory.mktemp("two_ranks")
    argv = "--data-root", demo, "--work-dir", directory, *OPTIONS
    launch_script("train", FAULT_CONFIG, 2, *argv, fault="SIGTERM to rank 1 in step 1")
    return directory


def test_signal_to_one_rank_stops_both_with_checkpoint(two_rank_run):
    assert read_checkpoint_step(two_rank_run) == (1, 0)


def test_two_ranks_give_gradient_of_two_accumulated_batches(two_rank_run, demo, tmp_path):
    options = *ACCUMULATION_OPTIONS, "train_cfg.minutes=0", "train_cfg.older=9"
    assert run_training(demo, tmp_path, *options, config=FAULT_CONFIG) == 0
    expected = read_model_file(tmp_path / "checkpoint_00000001.safetensors").tensors
    for name, value in read_weights(two_rank_run).items():
        if name.endswith("/exp_avg"):  # a tenth of the first step's gradient
            torch.testing.assert_close(value, expected[name], atol=1e-4, rtol=0.01)


def test_one_accumulating_process_resumes_two_rank_run(two_rank_run, demo, tmp_path):
    run_directory = shutil.copytree(two_rank_run, tmp_path / "run")
    options = "--resume", *ACCUMULATION_OPTIONS
    assert run_training(demo, run_directory, *options, config=FAULT_CONFIG) == 0


def test_distributed_evaluation_counts_each_pair_once(model, demo, tmp_path):
    options = "--data-root", demo, "--cfg-options", "model.precision=float32", "--out"
    result = launch_script("test", TINY_CONFIG, model, 2, *options, tmp_path / "distributed")
    assert result.returncode == 0, result.stderr
    assert run_cli("test", TINY_CONFIG, model, *options, tmp_path / "single") == 0
    actual, expected = (
        json.loads((tmp_path / name / "metrics.json").read_text())
        for name in ("distributed", "single")
    )
    assert actual["confusion"] == expected["confusion"]
    assert actual["mAP"] == pytest.approx(expected["mAP"])
    assert [metrics["objects"] for metrics in actual["classes"].values()] == [15, 6, 4]
