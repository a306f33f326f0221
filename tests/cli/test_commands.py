"""`act train` and `act test` on a config, and their input errors."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import torch

from act.runtime import device
from act.runtime.filesystem import reserve_run_directory
from tests.helpers.runs import ROOT, TINY_CONFIG, run_cli, run_training


def read_error_line(capsys):
    """Return the only line of stderr, or the first entry of a list of data errors."""
    first_line, *data_errors = capsys.readouterr().err.splitlines()
    assert not data_errors or "in the data" in first_line
    return data_errors[0] if data_errors else first_line


def run_evaluation(demo, model_path, *arguments):
    return run_cli("test", TINY_CONFIG, "--data-root", demo, model_path, *arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data-root /no/such/directory", "/no/such/directory/rgb does not exist"),
        ("--cfg-options model.teaching.treshold=0.5", "did you mean 'threshold'"),
        ("--cfg-options model.detector.backbone.name=nothing", "name of a timm model"),
        ("--budget 1", "selects 0 of 12"),
        ("--budget 200", "selects 24 of 12"),
        ("--labelled {demo}/val.txt", "matches no training pair"),
        ("--cfg-options train_cfg.burn_in=6", "within its burn-in"),
        ("--cfg-options val_dataloader.dataset.split=train", "in both"),
        ("--cfg-options data.classes=[car,van]", "unknown class 'truck'"),
        ("--cfg-options data.classes=car", "must be a list"),
        ("--cfg-options optim_wrapper.accumulative_counts=0", "must be a positive integer"),
    ],
)
def test_train_input_error_prints_one_line_and_leaves_no_directory(
    demo, tmp_path, capsys, arguments, message
):
    assert run_training(demo, tmp_path / "run", *arguments.format(demo=demo).split()) == 1
    assert message in read_error_line(capsys)
    assert not (tmp_path / "run").exists()


def test_train_rejects_non_empty_run_directory(finished_run, demo, capsys):
    model_path = finished_run / "model.safetensors"
    modification_time = model_path.stat().st_mtime_ns
    assert run_training(demo, finished_run) == 1
    assert "not empty" in read_error_line(capsys)
    assert model_path.stat().st_mtime_ns == modification_time


def test_train_rejects_locked_run_directory(demo, tmp_path, capsys):
    with reserve_run_directory(tmp_path / "locked", resume=False):
        assert run_training(demo, tmp_path / "locked") == 1
    assert "another run is using" in read_error_line(capsys)


def test_train_numbers_default_run_directory_if_it_exists(demo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "work_dirs" / "tiny_config").mkdir(parents=True)
    assert run_cli("train", TINY_CONFIG, "--data-root", demo) == 0
    assert (tmp_path / "work_dirs" / "tiny_config_2" / "metrics.json").is_file()


def test_train_reports_components_that_data_disables(demo, tmp_path, capsys):
    overrides = "data.labels=labels_ir", "train_cfg.burn_in=2000"
    assert run_training(demo, tmp_path, "--budget", 100, "--cfg-options", *overrides) == 0
    output = capsys.readouterr().out
    assert "no unlabelled pairs, so training is supervised" in output
    assert "CRA is off" in output


def test_train_accepts_tail_class_without_objects(demo, tmp_path, capsys):
    overrides = "data.classes=[car,van,truck,bus]", "data.tail=[bus]"
    assert run_training(demo, tmp_path, "--cfg-options", *overrides) == 0
    assert "TG-CMIA adds nothing" in capsys.readouterr().out
    assert json.loads((tmp_path / "metrics.json").read_text())["classes"]["bus"]["AP"] is None


@pytest.mark.parametrize(("split", "message"), [("train", "corrupt"), ("val", "{root}/ir")])
def test_train_rejects_split_of_corrupt_images(demo, tmp_path, capsys, split, message):
    root = shutil.copytree(demo, tmp_path / "data")
    for stem in (root / f"{split}.txt").read_text().split():
        (root / "ir" / f"{stem}.jpg").write_text("not an image")
    assert run_training(root, tmp_path / "run") == 1
    assert message.format(root=root) in read_error_line(capsys)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_train_rejects_unusable_gpu(demo, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(device, "is_gpu_present", lambda: True)
    assert run_training(demo, tmp_path) == 1
    assert "a GPU is present" in read_error_line(capsys)


@pytest.mark.parametrize("name", ["model", "checkpoint"])
def test_evaluation_reproduces_map_of_run(finished_run, demo, capsys, name):
    expected = json.loads((finished_run / "metrics.json").read_text())["mAP"]
    assert expected > 0
    assert run_evaluation(demo, finished_run / f"{name}.safetensors") == 0
    protocol = "split val, 3 pairs, reference ir, IoU 0.02, 11-point interpolation"
    assert f"mAP {expected:.4f}  ({protocol})" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["model", "checkpoint"])
def test_evaluation_uses_split_and_reference_flags(finished_run, demo, capsys, name):
    model_path = finished_run / f"{name}.safetensors"
    assert run_evaluation(demo, model_path, "--split=train", "--reference=rgb") == 0
    assert "split train, 12 pairs, reference rgb" in capsys.readouterr().out


@pytest.mark.parametrize(
    "override",
    [
        "model.detector.neck.out_channels=8",
        "data.classes=[van,car,truck]",
        "val_dataloader.geometry=[]",
    ],
)
def test_evaluation_rejects_config_of_another_model(finished_run, demo, capsys, override):
    assert run_evaluation(demo, finished_run / "model.safetensors", "--cfg-options", override) == 1
    assert "holds another model" in read_error_line(capsys)


def test_evaluation_rejects_pickle_file(demo, tmp_path, capsys):
    torch.save({}, tmp_path / "old.pth")
    assert run_evaluation(demo, tmp_path / "old.pth") == 1
    assert "not an ACT model" in read_error_line(capsys)


def test_tools_run_stored_config_without_library_output(finished_run, tmp_path):
    for tool, *arguments in (
        ("train", "--work-dir", tmp_path),
        ("test", tmp_path / "model.safetensors"),
    ):
        command = [sys.executable, ROOT / "tools" / f"{tool}.py", finished_run / "config.py"]
        result = subprocess.run([*command, *arguments], capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        assert "mAP" in result.stdout
        assert "mmengine" not in result.stdout and "OneDL" not in result.stdout


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("check --quick --estimate", ["--estimate"]),
        ("check --subset-seed 1", ["--subset-seed"]),
        ("check --subset-seed 1 --budget 5 --cfg-options data.drawn_on=rgb", []),
        ("check --cfg-options modality=ir", ["--cfg-options modality"]),
        ("select --count 1 --format yolo --drawn-on rgb", ["--format yolo"]),
        (
            "prior --cfg-options train_cfg.epochs=1 budget.count=1",
            ["--cfg-options train_cfg.epochs"],
        ),
        (
            "test model --cfg-options budget.count=1 val_evaluator.iou=1",
            ["--cfg-options budget.count"],
        ),
    ],
)
def test_option_without_effect_is_reported(command, expected, capsys):
    assert run_cli(*command.split(), "--data", "absent.yaml") == 1
    assert re.findall("Warning: (.*) has no effect", capsys.readouterr().err) == expected
