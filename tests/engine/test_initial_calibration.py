from dataclasses import replace

import cv2
import pytest

from act.calibration.camera_modes import Calibration
from act.calibration.preprocessing import PairPreprocessor
from act.engine.runner import ActRunner
from act.engine.storage import load_model, save_model
from tests.helpers.aerial_images import make_aerial_pair
from tests.helpers.datasets import write_file
from tests.helpers.runs import TINY_CONFIG, run_cli

MATRIX = (1.25, 0, -40), (0, 1.25, -30), (0, 0, 1)  # IR sees the centre of RGB


def test_init_gives_its_calibration_to_data_without_one(model, tmp_path, monkeypatch):
    calibrations = (Calibration("", MATRIX, (320, 240), (320, 240)),)
    initial = replace(load_model(model), preprocessor=PairPreprocessor(calibrations=calibrations))
    save_model(tmp_path / "initial.safetensors", initial)
    for index in range(3):
        rgb, ir = make_aerial_pair(index)
        write_file(tmp_path / "rgb" / f"{index}.png", cv2.resize(rgb, (320, 240)))
        write_file(tmp_path / "ir" / f"{index}.png", cv2.resize(ir[60:540, 80:720], (320, 240)))
        write_file(tmp_path / "labels" / f"{index}.txt", "50 50 80 50 80 60 50 60 car 0\n")
    write_file(
        tmp_path / "data.yaml", "rgb: rgb\nir: ir\nlabels: labels\ndrawn_on: ir\nval: ['0']\n"
    )

    def stop_before_training(config, data):
        raise LookupError(data[0].preprocessor.get_frame((320, 240), (320, 240)).matrices["rgb"])

    monkeypatch.setattr(ActRunner, "from_cfg", stop_before_training)
    options = "--data", tmp_path / "data.yaml", "--init", tmp_path / "initial.safetensors"
    with pytest.raises(LookupError) as stopped:
        run_cli("train", TINY_CONFIG, *options, "--work-dir", tmp_path / "run")
    assert stopped.value.args[0].ravel() == pytest.approx(sum(MATRIX, ()), abs=1e-3)
