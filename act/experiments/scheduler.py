"""Running `act` commands in subprocesses, one job on each GPU at a time."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch

from act.errors import escape_control_characters
from act.runtime.filesystem import create_parent_directory

type Command = list[str | Path]


class Job(NamedTuple):
    """Commands that run in order on one device, until one fails.

    Attributes:
        name: The job's name in messages.
        commands: The arguments of each `act` command.
        log_path: The file to which their output is appended.
    """

    name: str
    commands: list[Command]
    log_path: Path


def list_devices() -> list[str | None]:
    """Return a value of CUDA_VISIBLE_DEVICES for each GPU, or else [None] for the CPU."""
    if not (gpu_count := torch.cuda.device_count()):
        return [None]
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [*visible_devices.split(",")[:gpu_count]]
    return [str(index) for index in range(gpu_count)]


class JobScheduler:
    """A pool that runs each job on the next idle one of `devices`, from `list_devices`."""

    def __init__(self, devices: Sequence[str | None]) -> None:
        self._device_count = len(devices)
        self._idle_devices = queue.SimpleQueue[str | None]()
        for device in devices:
            self._idle_devices.put(device)
        self._processes: set[subprocess.Popen[bytes]] = set()
        self._is_stopping = False
        self._lock = threading.Lock()  # no process may start after the others were terminated

    def _run_command(self, command: Command, job: Job, device: str | None) -> int:
        environment = os.environ | ({} if device is None else {"CUDA_VISIBLE_DEVICES": device})
        with job.log_path.open("ab") as log_file, self._lock:
            if self._is_stopping:
                return 1
            argv = [sys.executable, "-u", "-m", "act", *command]
            process = subprocess.Popen(argv, env=environment, stdout=log_file, stderr=log_file)
            self._processes.add(process)
        return process.wait()

    def _run_job(self, job: Job) -> str | None:
        """Return the error message of the job's first failed command, or None on success."""
        name = escape_control_characters(job.name)
        device = self._idle_devices.get()
        try:
            status = "running" if device is None else f"running on GPU {device}"
            print(f"{name}: {status}", flush=True)
            create_parent_directory(job.log_path)
            for command in job.commands:
                if exit_status := self._run_command(command, job, device):
                    print(f"{name}: failed", flush=True)
                    log_text = job.log_path.read_text("utf-8", "replace")
                    last_line = log_text.strip().rpartition("\n")[2]
                    return (
                        f"`act {command[0]}` exited with status {exit_status} ({last_line:.300}): "
                        f"see {job.log_path}"
                    )
            print(f"{name}: done", flush=True)
            return None
        finally:
            self._idle_devices.put(device)

    def run_jobs(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Run all `jobs`, and return the error messages of the failed ones by name.

        When interrupted, this terminates the processes and waits until they have saved.
        """
        with ThreadPoolExecutor(self._device_count) as pool:
            try:
                results = zip(jobs, pool.map(self._run_job, jobs), strict=True)
                return {job.name: message for job, message in results if message}
            except BaseException:
                pool.shutdown(wait=False, cancel_futures=True)
                with self._lock:
                    self._is_stopping = True
                    for process in self._processes:
                        process.terminate()
                raise
