from unittest.mock import Mock

import numpy as np

from act import Detector
from act.engine.hooks import visualization
from tests.helpers.runs import run_training


def test_visualization_shows_predictions_of_saved_model(model, demo, tmp_path, monkeypatch):
    draw_comparison = Mock(wraps=visualization.draw_comparison)
    monkeypatch.setattr(visualization, "draw_comparison", draw_comparison)
    assert run_training(demo, tmp_path, "--init", model) == 0
    images, labels, *_ = draw_comparison.call_args.args
    expected = Detector.load(tmp_path / model.name)(*images)
    assert len(expected) and expected.scores.min() < 0.3
    np.testing.assert_allclose(labels.boxes, expected.boxes, atol=0.01)
