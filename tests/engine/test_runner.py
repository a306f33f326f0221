"""Whole runs of `act train`."""

import random
import shutil

import numpy as np
import pytest
import torch

from act.engine.storage import load_model
from tests.helpers.runs import (
    ROOT,
    are_tensors_equal,
    build_runner,
    read_checkpoint_metadata,
    read_weights,
    run_training,
)

LOSS_GROUPS = dict(teaching="unlabelled", alignment="alignment", auxiliary="auxiliary")


def read_labelled_stems(run_directory):
    return (run_directory / "labelled.txt").read_text().split()


@pytest.mark.parametrize("is_deleted", [False, True])
def test_labels_outside_budget_never_reach_weights(finished_run, demo, tmp_path, is_deleted):
    data_root = shutil.copytree(demo, tmp_path / "data")
    labelled_stems = read_labelled_stems(finished_run)
    rng = np.random.default_rng(0)
    for path in data_root.glob("labels_*/*.txt"):
        if path.stem in labelled_stems:
            continue
        if is_deleted and int(path.stem) < 12:
            path.unlink()
        else:
            path.write_text(" ".join(map(str, rng.uniform(0, 190, 8))) + " truck 0\n")
    assert run_training(data_root, tmp_path / "run") == 0
    assert are_tensors_equal(read_weights(tmp_path / "run"), read_weights(finished_run))
    assert read_checkpoint_metadata(finished_run)["history"]["steps"][-1]["pseudo_labels"] > 0


def test_seed_changes_weights_but_not_labelled_subset(finished_run, demo, tmp_path):
    assert run_training(demo, tmp_path, "--seed", 1) == 0
    assert read_labelled_stems(tmp_path) == read_labelled_stems(finished_run)
    assert not are_tensors_equal(read_weights(tmp_path), read_weights(finished_run))


def test_subset_seed_changes_labelled_subset(finished_run, demo, tmp_path):
    assert run_training(demo, tmp_path, "--subset-seed", 1) == 0
    assert read_labelled_stems(tmp_path) != read_labelled_stems(finished_run)


@pytest.mark.parametrize("component", LOSS_GROUPS)
def test_removing_component_removes_only_its_losses(demo, tmp_path, component):
    options = f"model.{component}=None", "train_dataloader.dataset.composition=None"
    assert run_training(demo, tmp_path, "--cfg-options", *options) == 0
    logged = read_checkpoint_metadata(tmp_path)["history"]["steps"][-1]
    logged_groups = {name.partition("/")[0] for name in logged}
    assert set(LOSS_GROUPS.values()) - logged_groups == {LOSS_GROUPS[component]}


def test_c2former_trains_under_full_act(demo, tmp_path):
    config = tmp_path / "paper.py"
    bases = [str(ROOT / "configs" / "_base_" / name) for name in ("demo.py", "act_c2former.py")]
    config.write_text(f"_base_ = {bases}")
    options = [
        "model.pretrained=False",
        "model.detector.backbone.name=test_resnet",
        "model.detector.backbone.widths=(32,32,96,96)",
        "model.detector.neck.out_channels=16",
        "train_dataloader.dataset.geometry.0.size=(128,96)",
        "val_dataloader.geometry.0.size=(128,96)",
        "train_cfg.epochs=1",
        "train_cfg.burn_in=3",
        "default_hooks.param_scheduler.epoch_factors=[1]",
    ]
    assert run_training(demo, tmp_path / "run", "--cfg-options", *options, config=config) == 0
    metadata = read_checkpoint_metadata(tmp_path / "run")
    assert metadata["step"] == 4  # one pass over the four unlabelled pairs
    assert metadata["history"]["steps"][-1].keys() >= {"unlabelled/odm_class", "alignment/cycle"}
    assert load_model(tmp_path / "run" / "model.safetensors").detector.backbone.exchanges


def test_runner_builds_no_cra_without_offsets_but_stores_its_config(demo, tmp_path):
    runner = build_runner(demo, tmp_path, {"data.labels": "labels_ir"})
    assert runner.model.alignment is None
    assert runner.train_loop.context.config.model.alignment.type == "RegionAlignment"


def test_runner_preserves_global_random_state(demo, tmp_path):
    def seed_generators():
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(123)

    def draw_values():
        return random.random(), np.random.random(), torch.rand(1).item(), torch.initial_seed()

    seed_generators()
    expected = draw_values()
    seed_generators()
    overrides = {"train_cfg.epochs": 1, "default_hooks.pictures": None}
    build_runner(demo, tmp_path, overrides).train()
    assert draw_values() == expected
