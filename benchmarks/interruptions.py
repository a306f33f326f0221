"""Kill one run 20 times at random moments, and sample the memory of another over 5,000 steps.

    python benchmarks/interruptions.py [--only kills memory]

Both train all of ACT with a small backbone, on synthetic pairs. The exit status is 1 if the weights
differ from those of an uninterrupted run, or if memory grows. Memory is read from Linux's /proc.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from stored_results import merge_results

from act.datasets.sources.synthetic import write_synthetic_dataset

CONFIG_PATH = Path(__file__).resolve().parents[1] / "tests" / "tiny_config.py"
KILL_COUNT = 20
MAX_KILL_DELAY_SECONDS = 2.5
MEMORY_STEP_COUNT = 5000
MAX_MEMORY_GROWTH = 1.03  # from the end of the run's first quarter to its end


def start_training(data_root: Path, run_directory: Path, *overrides: str) -> subprocess.Popen:
    """Start or resume a run in a new process group, with its output piped."""
    argv = ["train", CONFIG_PATH, "--data-root", data_root, "--work-dir", run_directory, "--resume"]
    command = [sys.executable, "-u", "-m", "act", *argv, "--cfg-options", *overrides]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def wait_for_success(process: subprocess.Popen) -> None:
    """Wait until `process` ends, and exit if it failed."""
    process.communicate()
    if process.returncode:
        sys.exit(f"error: act train failed with exit status {process.returncode}")


def wait_for_first_step(process: subprocess.Popen) -> int:
    """Read the output of `process` until its steps begin, and return the step that it resumed."""
    resumed_step = 0
    while (line := process.stdout.readline()) and " steps on " not in line:
        if match := re.match(r"Resuming after step (\d+)", line):
            resumed_step = int(match[1])
    return resumed_step


def check_resumption(data_root: Path, output_directory: Path) -> dict:
    """Compare the checkpoint of a repeatedly killed run with that of an uninterrupted one."""
    reference_directory = output_directory / "uninterrupted"
    killed_directory = output_directory / "killed"
    overrides = ["train_cfg.epochs=5", "train_cfg.epoch_steps=40", "train_cfg.burn_in=30"]
    wait_for_success(start_training(data_root, reference_directory, *overrides))

    # Every step is saved, so that many kills interrupt a save.
    overrides += ["train_cfg.minutes=0", "train_dataloader.num_workers=2"]
    rng = random.Random(0)
    resumed_steps = []
    interrupted_save_count = 0
    for kill_number in range(1, KILL_COUNT + 1):
        process = start_training(data_root, killed_directory, *overrides)
        resumed_steps.append(wait_for_first_step(process))
        time.sleep(rng.uniform(0, MAX_KILL_DELAY_SECONDS))
        if process.poll() is not None:
            sys.exit(f"error: the run ended before kill {kill_number} of {KILL_COUNT}")
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        interrupted_save_count += any(killed_directory.glob(".*.partial"))
    wait_for_success(start_training(data_root, killed_directory, *overrides))

    expected = load_file(reference_directory / "checkpoint.safetensors")
    actual = load_file(killed_directory / "checkpoint.safetensors")
    is_identical = expected.keys() == actual.keys() and all(
        np.array_equal(expected[name], actual[name]) for name in expected
    )
    return dict(
        passed=is_identical,
        tensors=len(expected),
        resumed_after=resumed_steps,
        half_written=interrupted_save_count,
    )


def read_resident_megabytes(pid: int) -> int:
    """Return the resident set size of the process `pid`."""
    page_count = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return round(page_count * os.sysconf("SC_PAGE_SIZE") / 2**20)


def check_memory_growth(data_root: Path, output_directory: Path) -> dict:
    """Sample the resident megabytes at each twentieth of a long run."""
    process = start_training(
        data_root,
        output_directory / "long",
        "train_cfg.epochs=10",
        f"train_cfg.epoch_steps={MEMORY_STEP_COUNT // 10}",
        f"train_cfg.burn_in={MEMORY_STEP_COUNT // 25}",
        "model.teaching.threshold=0.2",
    )
    megabytes_by_step = {}
    for line in process.stdout:
        if match := re.match(rf"(\d+)/{MEMORY_STEP_COUNT}", line):
            megabytes_by_step[int(match[1])] = read_resident_megabytes(process.pid)
    wait_for_success(process)
    growth = megabytes_by_step[MEMORY_STEP_COUNT] / megabytes_by_step[MEMORY_STEP_COUNT // 4]
    return dict(passed=growth <= MAX_MEMORY_GROWTH, megabytes=megabytes_by_step)


CHECKS = dict(kills=check_resumption, memory=check_memory_growth)


def main() -> None:
    """Run the requested checks, and store their results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CHECKS, default=list(CHECKS))
    check_names = parser.parse_args().only
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory)
        data_root = output_directory / "data"
        write_synthetic_dataset(data_root, train=12, val=3)
        results = {name: CHECKS[name](data_root, output_directory) for name in check_names}
    merge_results("interruptions", results)
    sys.exit(not all(result["passed"] for result in results.values()))


if __name__ == "__main__":
    main()
