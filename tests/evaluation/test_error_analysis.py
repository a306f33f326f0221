import numpy as np
import pytest
import torch

from act.evaluation.error_analysis import ErrorAnalysis
from act.structures import IGNORED, Pair
from act.structures.batch import Detections
from tests.helpers.scenes import make_labels


def make_detections(*rows):
    """Return detections from rows of (cx, cy, w, h, angle, class index, score)."""
    table = torch.tensor(rows, dtype=torch.float32).reshape(-1, 7)
    return Detections(table[:, :5], table[:, 6], table[:, 5].long())


@pytest.fixture
def analysis():
    day, night = (np.full((32, 32, 3), intensity, np.uint8) for intensity in (150, 10))
    small, large, region = (20, 20, 12, 8, 0), (100, 100, 60, 30, 0), (200, 200, 30, 30, 0)
    shifted = (112, 100, 60, 30, 0)  # its IoU with `large` is 2/3
    day_labels = make_labels((*small, 0), (*large, 0), (*region, IGNORED))
    results = [
        (
            Pair("day", day, day, ir_labels=day_labels),
            make_detections((*shifted, 0, 0.9), (*region, 1, 0.8), (*shifted, 1, 0.6)),
        ),
        (
            Pair("night", night, night, ir_labels=make_labels((*small, 0))),
            make_detections((*small, 1, 0.9), (*large, 1, 0.7), (*small, 0, 0.1)),
        ),
    ]
    analysis = ErrorAnalysis(["car", "van"], "ir", has_rgb=True)
    list(analysis.record_results(results))
    return analysis


def test_compute_breakdown_equals_manual_calculation(analysis):
    breakdown = analysis.compute_breakdown(0.5, eleven_points=False)
    expected = {
        "by area": 2 / 3,
        "IoU 0.75": 1 / 6,
        "under 16 px": 0.5,
        "32 to 64 px": 1,
        "day": 0.5,
        "night": 1,
    }
    assert {name: row["mAP"] for name, row in breakdown.items()} == pytest.approx(expected)


def test_count_errors_equals_manual_calculation(analysis):
    counts, worst_pairs = analysis.count_errors(0.5, score_threshold=0.5, max_pairs=5)
    assert counts.tolist() == [[1, 1, 1], [0, 0, 0], [0, 1, 0]]
    assert [(count, pair.stem) for count, pair in worst_pairs] == [(2, "night"), (1, "day")]
