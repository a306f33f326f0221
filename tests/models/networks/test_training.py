"""One backbone of each family, from `act train` past burn-in to `act predict`."""

import re

import cv2
import numpy as np
import pytest

from tests.helpers.backbones import BACKBONES
from tests.helpers.runs import TINY_PLUS_CONFIG, read_checkpoint_metadata, run_cli, run_training


@pytest.mark.parametrize("family", ["convnext", "swin", "pvt", "dinov2", "mmdetection"])
def test_backbone_trains_past_burn_in_and_predicts_odd_size(family, demo, tmp_path, capsys):
    config = tmp_path / "config.py"
    closeups = dict(name="test_resnet") if family == "mmdetection" else {}
    config.write_text(
        f"_base_ = {str(TINY_PLUS_CONFIG)!r}\n"
        f"model = dict(detector=dict(backbone={BACKBONES[family]}, closeups={closeups}),"
        " alignment=dict(_delete_=True, type='RegionAlignment'))\n"
        "train_cfg = dict(epochs=1, epoch_steps=2, burn_in=1)\n"
        "val_dataloader = dict(geometry=[dict(type='ResizePair', scale=0.7)])\n"
        "default_hooks = dict(pictures=None, mining=None, scouting=dict(most_pairs=2))\n"
    )
    assert run_training(demo, tmp_path / "run", config=config) == 0
    logged = read_checkpoint_metadata(tmp_path / "run")["history"]["steps"][-1]
    assert logged["unlabelled/object"] > 0

    rgb, ir = tmp_path / "rgb.png", tmp_path / "ir.png"
    for path in rgb, ir:
        cv2.imwrite(str(path), np.random.default_rng(0).integers(0, 256, (77, 101, 3), np.uint8))
    model = tmp_path / "run" / "model.safetensors"
    options = "--rgb", rgb, "--ir", ir, "--out", tmp_path / "out", "--score", 0
    assert run_cli("predict", model, *options) == 0
    assert re.search(r"^[1-9]\d* detections", capsys.readouterr().out, re.MULTILINE)
