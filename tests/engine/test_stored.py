"""Files written by each version of the formats, from tests/stored/config.py, stopped at step 3.

plus_v4 is a thinner tiny_plus_config.py, in float16 to keep it small.
"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.engine.storage import load_model
from act.experiments.records import read_records
from act.inference.backends.onnx_runtime import ONNX_FORMAT_VERSION, is_onnx_file
from act.serialization import FORMAT_VERSIONS
from tests.helpers.runs import ROOT, run_training

STORED = ROOT / "tests" / "stored"
EXPORTED_FROM = {1: "v3", 2: "v4", 3: "v5"}


@pytest.fixture(params=range(1, max(FORMAT_VERSIONS.values()) + 1))
def version_directory(request):
    return STORED / f"v{request.param}"


def predict_test_pattern(path, rgb_gain=1):
    predictor = load_model(path)
    if not is_onnx_file(path):
        predictor = replace(predictor, precision="float32")
    y, x = np.indices((48, 64))
    image = np.dstack([x * x % 251, x * y % 251, y * y % 251]).astype(np.uint8)
    return predictor(image * rgb_gain, image[::-1].copy())


def assert_stored_detections(detections, version_directory):
    expected = json.loads((version_directory / "detections.json").read_text())
    assert_allclose(detections.scores[:3], expected["scores"], rtol=1e-4)
    assert_allclose(detections.boxes[0], expected["boxes"][0], atol=0.01)


@pytest.mark.parametrize("rgb_gain", [0, 1], ids=["fallback_branch", "fused_branch"])
def test_stored_plus_model_reproduces_detections(rgb_gain):
    detections = predict_test_pattern(STORED / "plus_v4.safetensors", rgb_gain)
    expected = json.loads((STORED / "plus_v4.json").read_text())[rgb_gain]
    assert_allclose(detections.scores[:3], expected["scores"], rtol=1e-3)
    assert_allclose(detections.boxes[0], expected["boxes"][0], atol=0.01)


@pytest.mark.parametrize("file_format", FORMAT_VERSIONS)
def test_stored_file_reproduces_detections(version_directory, file_format):
    detections = predict_test_pattern(version_directory / f"{file_format}.safetensors")
    assert_stored_detections(detections, version_directory)


@pytest.mark.parametrize("version", range(1, ONNX_FORMAT_VERSION + 1))
def test_stored_onnx_file_reproduces_detections(version):
    detections = predict_test_pattern(STORED / f"export_v{version}.onnx")
    assert_stored_detections(detections, STORED / EXPORTED_FROM[version])


def test_resume_restores_run_directory_from_checkpoint(finished_run, demo, tmp_path):
    shutil.copy(finished_run / "checkpoint.safetensors", tmp_path)
    assert run_training(demo, tmp_path, "--resume") == 0
    (expected,) = read_records(finished_run, [])
    (actual,) = read_records(tmp_path, [])
    assert (actual.subset, actual.validation) == (expected.subset, expected.validation)
    assert (actual.metrics.mAP, actual.settings) == (expected.metrics.mAP, expected.settings)


def test_stored_run_resumes(version_directory, demo, tmp_path):
    run = shutil.copytree(version_directory, tmp_path / "run")
    assert run_training(demo, run, "--resume", config=STORED / "config.py") == 0
    assert len(json.loads((run / "metrics.json").read_text())["mAP_by_epoch"]) == 2


def test_stored_labelled_list_selects_same_pairs(version_directory, demo, tmp_path):
    labelled_list = version_directory / "labelled.txt"
    assert run_training(demo, tmp_path, "--labelled", labelled_list) == 0
    assert (tmp_path / "labelled.txt").read_text() == labelled_list.read_text()
