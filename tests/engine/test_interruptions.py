"""Real processes and real signals. Each run must end as `finished_run`, which was never stopped."""

import json
import os
import signal
import subprocess
import sys
import time

import torch

from tests.helpers.runs import (
    FAULT_CONFIG,
    are_tensors_equal,
    read_checkpoint_metadata,
    read_checkpoint_step,
    read_weights,
    run_training,
)


def start_training(data_root, run_directory, fault, *options):
    argv = "train", FAULT_CONFIG, "--data-root", data_root, "--work-dir", run_directory, "--resume"
    options = "--cfg-options", "train_dataloader.num_workers=2", *options
    thread_count = str(torch.get_num_threads())
    with (run_directory.parent / "stderr.txt").open("w") as stderr:
        return subprocess.Popen(
            [sys.executable, "-m", "act", *argv, *options],
            env=dict(os.environ, INJECTED_FAULT=fault, OMP_NUM_THREADS=thread_count),
            stdout=subprocess.DEVNULL,
            stderr=stderr,  # a pipe would wait for the workers too
            start_new_session=True,
        )


def test_interrupted_run_ends_as_uninterrupted_run(finished_run, demo, tmp_path):
    run_directory = tmp_path / "run"
    for fault, exit_status, checkpoint_step in [
        ("SIGTERM to all in step 1", 143, (1, 0)),
        ("SIGINT to all in validation", 130, (3, 0)),
        ("SIGKILL while saving step 5", -9, (4, 3)),  # step 4 was saved by the timer
        ("full disk", 1, (4, 3)),
    ]:
        process = start_training(demo, run_directory, fault, "train_cfg.minutes=0")
        assert process.wait(120) == exit_status
        assert read_checkpoint_step(run_directory) == checkpoint_step
        stderr = (tmp_path / "stderr.txt").read_text()
        assert "Traceback" not in stderr
        assert exit_status < 0 or "--resume" in stderr

    options = "--resume", "--cfg-options", "train_cfg.older=1"
    assert run_training(demo, run_directory, *options, config=FAULT_CONFIG) == 0
    assert are_tensors_equal(read_weights(run_directory), read_weights(finished_run))
    actual, expected = map(read_checkpoint_metadata, (run_directory, finished_run))
    assert actual["history"]["steps"] == expected["history"]["steps"]
    assert json.loads((run_directory / "metrics.json").read_text())["finished"]
    assert not list(run_directory.glob("*.partial"))


def test_directory_lock_ends_with_killed_run_despite_workers(finished_run, demo, tmp_path, capsys):
    run_directory = tmp_path / "run"
    process = start_training(demo, run_directory, "hang in step 1")
    while not (run_directory / "hanging").exists() and process.poll() is None:
        time.sleep(0.05)
    assert run_training(demo, run_directory, "--resume", config=FAULT_CONFIG) == 1
    assert "another run is using" in capsys.readouterr().err
    process.send_signal(signal.SIGKILL)
    process.wait()
    # There is no checkpoint yet, so this starts at step 0.
    assert run_training(demo, run_directory, "--resume", config=FAULT_CONFIG) == 0
    assert are_tensors_equal(read_weights(run_directory), read_weights(finished_run))
