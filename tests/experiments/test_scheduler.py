import sys

from act.experiments.scheduler import Job, JobScheduler, list_devices


def test_scheduler_runs_one_job_on_each_gpu_at_a_time(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    lock_path = f"{tmp_path}/$CUDA_VISIBLE_DEVICES"  # mkdir fails while another job has the GPU
    (executable := tmp_path / "python").write_text(
        "#!/bin/sh\n"
        f"mkdir {lock_path} && sleep 0.2 && echo $CUDA_VISIBLE_DEVICES && rmdir {lock_path}\n"
    )
    executable.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(executable))
    jobs = [Job(f"run{index}", [["train"]], tmp_path / f"run{index}.log") for index in range(5)]
    assert JobScheduler(list_devices()).run_jobs(jobs) == {}
    assert {job.log_path.read_text() for job in jobs} == {"3\n", "5\n"}
