"""Every backend runs the RoI refinement head alike."""

import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from act import Detector
from tests.helpers.predictors import get_pair_paths, load_float32_detector
from tests.helpers.runs import run_cli


@pytest.fixture
def detector(plus_model):
    return load_float32_detector(plus_model, "cpu")


def test_onnx_refinement_matches_pytorch(detector, plus_model, demo, tmp_path):
    exported = tmp_path / "plus.onnx"
    assert run_cli("export", plus_model, "--out", exported) == 0
    expected = detector(*get_pair_paths(demo), score=0)
    actual = Detector.load(exported)(*get_pair_paths(demo), score=0)
    assert_allclose(actual.scores[:5], expected.scores[:5], rtol=2e-3)
    assert_allclose(actual.boxes[0], expected.boxes[0], atol=0.05)


def test_fused_refinement_matches_detector(detector):
    images = torch.randint(255, (2, 2, 3, 64, 96), dtype=torch.uint8)
    actual = detector.predictor.network.predict(*images, None)[1]
    expected = detector.predictor.detector.predict(*images)[1]
    assert_close(actual.scores[:3], expected.scores[:3], rtol=1e-3, atol=0)


def test_refinement_changes_scores(detector, demo):
    refined = detector(*get_pair_paths(demo), score=0)
    detector.predictor.detector.closeups.min_objectness = 2  # no proposal reaches this score
    unrefined = detector(*get_pair_paths(demo), score=0)
    assert unrefined.scores[0] != pytest.approx(refined.scores[0], rel=0.02)
