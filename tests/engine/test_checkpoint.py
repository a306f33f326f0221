import errno
import json
import os
import re
import shutil
from unittest.mock import Mock

import pytest
import torch
from mmengine.hooks import Hook

from act.engine.checkpoint import retain_checkpoint
from act.formats.images import read_image, write_image
from act.serialization import filter_by_prefix, read_model_file
from tests.helpers.runs import (
    TINY_PLUS_CONFIG,
    are_tensors_equal,
    read_weights,
    run_cli,
    run_training,
    train_with_hook,
)

ZERO_RATE = "--cfg-options", "optim_wrapper.optimizer.lr=0", "train_cfg.epochs=1"


@pytest.fixture(scope="module")
def plus_run(demo, tmp_path_factory):
    """A run of ACT+ that kept all of its checkpoints."""
    directory = tmp_path_factory.mktemp("plus_run")
    options = "--cfg-options", "train_cfg.older=9"
    assert run_training(demo, directory, *options, config=TINY_PLUS_CONFIG) == 0
    return directory


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture
def data_copy(demo, tmp_path):
    return shutil.copytree(demo, tmp_path / "data")


def read_model_weights(run_directory):
    return read_model_file(run_directory / "model.safetensors").tensors


def test_plus_run_logs_roi_and_branch_losses(plus_run):
    log = (plus_run / "train.log").read_text()
    assert "closeups/class" in log and "spares/ir_unlabelled" in log


def test_checkpoint_stores_sampling_state(plus_run):
    tensors = read_model_file(plus_run / "checkpoint_00000003.safetensors").tensors
    for prefix in ("false_alarms.", "sightings.boxes.", "sightings.classes."):
        assert sum(map(len, filter_by_prefix(prefix, tensors).values())) > 0


def test_plus_run_resumes_exactly(plus_run, demo, tmp_path):
    shutil.copy(plus_run / "checkpoint_00000003.safetensors", tmp_path / "checkpoint.safetensors")
    assert run_training(demo, tmp_path, "--resume", config=TINY_PLUS_CONFIG) == 0
    assert are_tensors_equal(read_model_weights(tmp_path), read_model_weights(plus_run))


def test_pseudo_labels_command_reads_all_branches_from_checkpoint(plus_run):
    assert run_cli("pseudo-labels", plus_run, "--pairs", 1) == 0
    report = json.loads((plus_run / "pseudo_labels.json").read_text())
    assert list(report["paths"]) == ["rgb", "ir", "fused"]


def test_init_reorders_class_rows_of_every_head(plus_run, demo, tmp_path):
    options = "--init", plus_run / "model.safetensors", *ZERO_RATE, "data.classes=[truck,car,van]"
    assert run_training(demo, tmp_path, *options, config=TINY_PLUS_CONFIG) == 0
    initial, actual = read_model_weights(plus_run), read_model_weights(tmp_path)
    for name in ("closeups.names.weight", "spares.ir.head.output.weight"):
        assert torch.equal(actual[name][-3:], initial[name][[-1, -3, -2]])


def test_init_accepts_model_without_refinement_head(model, demo, tmp_path):
    assert run_training(demo, tmp_path, "--init", model, *ZERO_RATE, config=TINY_PLUS_CONFIG) == 0


def test_resume_is_exact_with_other_worker_count(finished_run, demo, tmp_path):
    class StopAtStepFour(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch):
            if batch_idx == 4:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_with_hook(StopAtStepFour(), demo, tmp_path, {})
    options = "--resume", "--cfg-options", "train_dataloader.num_workers=1"
    assert run_training(demo, tmp_path, *options) == 0
    assert are_tensors_equal(read_weights(tmp_path), read_weights(finished_run))


def test_resume_accepts_moved_data_and_needs_no_pretrained_weights(run_copy, data_copy):
    assert run_training(data_copy, run_copy, "--resume") == 0
    options = "--resume", "--cfg-options", "model.pretrained=absent.safetensors"
    assert run_training(data_copy, run_copy, *options) == 0


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        (("--seed", 5), r"randomness\.seed\D+0\D+5"),
        (("--cfg-options", "optim_wrapper.accumulative_counts=2"), r"batches_a_step\D+1\D+2"),
    ],
)
def test_resume_rejects_changed_setting(run_copy, demo, capsys, options, pattern):
    assert run_training(demo, run_copy, "--resume", *options) == 1
    assert re.search(pattern, capsys.readouterr().err)


def test_resume_rejects_changed_labels(run_copy, data_copy, capsys):
    stem = (run_copy / "labelled.txt").read_text().split()[0]
    path = data_copy / "labels_ir" / f"{stem}.txt"
    path.write_text(path.read_text().replace("car", "van", 1))
    assert run_training(data_copy, run_copy, "--resume") == 1
    assert f"the labels of '{stem}' have changed" in capsys.readouterr().err


def test_resume_rejects_changed_images(run_copy, data_copy, capsys):
    stem = (run_copy / "labelled.txt").read_text().split()[0]
    path = data_copy / "ir" / f"{stem}.jpg"
    write_image(path, 255 - read_image(path))
    assert run_training(data_copy, run_copy, "--resume") == 1
    assert f"the images of '{stem}' have changed" in capsys.readouterr().err


def test_resume_rejects_changed_split(run_copy, data_copy, capsys):
    (data_copy / "val.txt").write_text("0012\n0013\n")
    assert run_training(data_copy, run_copy, "--resume") == 1
    assert "'0014' was added to or removed from its val" in capsys.readouterr().err


def test_resume_rejects_unrelated_directory(demo, tmp_path, capsys):
    (tmp_path / "unrelated.txt").touch()
    assert run_training(demo, tmp_path, "--resume") == 1
    assert "is not a run directory" in capsys.readouterr().err


def test_resume_never_overwrites_run_without_checkpoint(run_copy, demo, capsys):
    (run_copy / "checkpoint.safetensors").unlink()
    assert run_training(demo, run_copy, "--resume") == 1
    assert "already contains a run" in capsys.readouterr().err


def test_older_checkpoints_are_pruned(demo, tmp_path):
    options = "--cfg-options", "train_cfg.minutes=0", "train_cfg.older=2"
    assert run_training(demo, tmp_path, *options) == 0
    paths = sorted(tmp_path.glob("checkpoint_*"))
    assert [read_model_file(path).metadata["step"] for path in paths] == [4, 5, 6]


def test_retain_checkpoint_copies_without_hard_links(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "link", Mock(side_effect=OSError(errno.EPERM, "no hard links")))
    path = tmp_path / "checkpoint.safetensors"
    for step in range(3):
        path.write_text(str(step))
        retain_checkpoint(path, step, older_count=1)
    assert [path.read_text() for path in sorted(tmp_path.glob("checkpoint_*"))] == ["1", "2"]
