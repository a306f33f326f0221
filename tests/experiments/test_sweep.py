import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from act.experiments.scheduler import JobScheduler
from tests.helpers.runs import ROOT, TINY_CONFIG, run_cli

TINY_OVERRIDES = (
    *("model.pretrained=False", "model.detector.backbone.name=test_resnet"),
    *("train_cfg.epochs=1", "train_cfg.epoch_steps=4", "default_hooks.pictures=None"),
    "model.auxiliary=None",
)


@pytest.fixture
def commands(monkeypatch, tmp_path):
    """The (run name, command name) of each scheduled command. They run in this process."""
    calls = []

    def run_command(self, command, job, device):
        calls.append((job.name, command[0]))
        job.log_path.write_text("the last line\n")
        return run_cli(*command)

    monkeypatch.setattr(JobScheduler, "_run_command", run_command)
    monkeypatch.setattr(subprocess, "call", lambda argv: run_cli(*argv[3:]))
    monkeypatch.chdir(tmp_path)
    return calls


def run_plan(run_arguments, *arguments):
    """Sweep tiny_config.py into runs/, with each run's further arguments by name."""
    lines = [f"{name} {TINY_CONFIG} {text}\n" for name, text in run_arguments.items()]
    Path("plan.txt").write_text("".join(lines))
    return run_cli("sweep", "plan.txt", "--out", "runs", *arguments)


def test_sweep_skips_finished_run_on_moved_data(finished_run, demo, commands):
    shutil.copytree(finished_run, "runs/finished")
    assert run_plan(dict(finished=""), "--data-root", shutil.copytree(demo, "data")) == 0
    assert ("finished", "train") not in commands
    assert "| finished | 4 | 1 |" in Path("runs/report/table.md").read_text()


def test_sweep_resumes_interrupted_run(finished_run, demo, commands, capsys):
    (shutil.copytree(finished_run, Path("runs/interrupted")) / "metrics.json").unlink()
    assert run_plan(dict(interrupted=""), "--data-root", demo) == 0
    assert "Resuming after step 6" in capsys.readouterr().out


def test_sweep_rejects_finished_run_with_other_settings(finished_run, demo, commands, capsys):
    shutil.copytree(finished_run, "runs/finished")
    assert run_plan(dict(finished=""), "--data-root", demo, "--seed", 1) == 1
    difference = "randomness.seed differs: the finished run has 0, the plan has 1"
    assert f"is another run: {difference}" in capsys.readouterr().err
    assert not commands


def test_sweep_continues_after_failed_runs(finished_run, demo, commands, capsys):
    shutil.copytree(finished_run, "runs/finished")
    plan = dict(invalid="--budget 1", failing="--cfg-options train_cfg.burn_in=50", finished="")
    assert run_plan(plan, "--data-root", demo) == 1
    errors = capsys.readouterr().err
    assert "2 of 3 runs failed" in errors
    assert "failing: `act train` exited with status 1 (the last line)" in errors
    assert commands == [("failing", "train"), ("finished", "pseudo-labels")]


def test_sweep_generates_priors_with_replacement_model(qwen, demo, commands, capsys):
    assert run_plan(dict(run="--prior too/large"), "--data-root", demo, "--prior", qwen) == 0
    assert "Made 4 priors" in capsys.readouterr().out


def test_sweep_evaluates_test_split_and_reports_each_validation_set(finished_run, demo, commands):
    shutil.copytree(finished_run, "runs/finished")
    arguments = "--cfg-options data.val=[0012.jpg,0013.jpg] data.test=[0014.jpg]"
    assert run_plan(dict(finished="", tested=arguments), "--data-root", demo) == 0
    assert ("tested", "test") in commands
    assert "test split" in Path("runs/report/table_2.md").read_text()


def test_sweep_passes_options_through_from_any_position(tmp_path, monkeypatch):
    planned_runs = []

    def record_sweep(runs, output_directory, prior):
        planned_runs.extend(runs)
        return None, {}

    monkeypatch.setattr("act.experiments.sweep.run_sweep", record_sweep)
    (plan_path := tmp_path / "plan").write_text("run a.py --seed 1 --cfg-options A=1 B=1")
    arguments = "--seed=2", plan_path, "--cfg-options", "B=[2,3]", "--out", tmp_path, "--resume"
    assert run_cli("sweep", *arguments) == 0
    (run,) = planned_runs
    assert run.request.overrides == {"A": 1, "B": [2, 3], "randomness.seed": 2}
    assert "--resume" in run.argv and "--out" not in run.argv


@pytest.mark.parametrize("argument", ["--sed=1", "--seed=2.5", "--help"])
def test_sweep_rejects_invalid_train_argument_before_any_run(demo, commands, capsys, argument):
    assert run_plan(dict(first="", second=argument), "--data-root", demo) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "invalid arguments of `act train` for second" in line
    assert not commands


@pytest.fixture
def fake_clock(monkeypatch):
    """Make everything that the cost estimate times take one second."""
    clock = SimpleNamespace(perf_counter=itertools.count().__next__)
    monkeypatch.setattr("act.experiments.cost_estimate.time", clock)


def test_dry_run_estimate_scales_with_step_count(demo, commands, fake_clock, capsys):
    plan = dict(  # two epochs, so 3,600 and 36,000 steps
        short="--cfg-options train_cfg.epoch_steps=1800",
        long="--cfg-options train_cfg.epoch_steps=18000",
    )
    assert run_plan(plan, "--data-root", demo, "--dry-run") == 0
    costs = re.findall(r"^(\w+): ([\d.]+) hours, ([\d.]+) GB", capsys.readouterr().out, re.M)
    assert [(name, float(hours)) for name, hours, _ in costs] == [("short", 1), ("long", 10)]
    assert [float(gigabytes) for *_, gigabytes in costs] == pytest.approx([0.03] * 2, abs=0.011)


def test_dry_run_writes_nothing(demo, commands):
    assert run_plan(dict(run=""), "--data-root", demo, "--dry-run") == 0
    assert not commands and not Path("runs").exists()


def test_sweep_script_trains_and_reports(demo, tmp_path):
    (data_path := tmp_path / "data.yaml").write_text(
        f"rgb: {demo}/rgb\nir: {demo}/ir\nlabels: {demo}/labels_ir\nval: ['0012', '0013']\n"
    )
    command = [
        *(ROOT / "scripts" / "sweep_seeds.sh", "atr_umod", "--data", data_path),
        *("--out", tmp_path / "runs", "--budget", "30", "--cfg-options", *TINY_OVERRIDES),
    ]
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = dict(os.environ, SEEDS="1", PATH=search_path)
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    table = (tmp_path / "runs" / "report" / "table.md").read_text()
    assert "| supervised_10pct | 4 | 1 |" in table and "| act_10pct | 4 | 1 |" in table


@pytest.mark.parametrize("dataset", ["dronevehicle", "vedai", "atr_umod"])
def test_sweep_scripts_name_shipped_configs(tmp_path, dataset):
    script_directory = shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    (stub := tmp_path / "act").write_text('#!/bin/sh\ncat "$2"\n')  # prints the plan
    stub.chmod(0o755)
    environment = dict(PATH=f"{tmp_path}:{os.environ['PATH']}")
    for script in script_directory.glob("sweep_*.sh"):
        plan = subprocess.check_output([script, dataset], env=environment, text=True).splitlines()
        assert len({line.split()[0] for line in plan}) == len(plan) >= 4
        assert all((ROOT / "configs" / f"{line.split()[1]}.py").is_file() for line in plan)
