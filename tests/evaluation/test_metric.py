import numpy as np
import pytest
import torch

from act.evaluation.metric import RotatedMeanAP
from act.structures import IGNORED
from act.structures.batch import Detections
from tests.helpers.scenes import make_labels, make_pair


def make_detections(*rows):
    """Return boxes of 10×4 px from rows of (cx, score, class index)."""
    x, scores, classes = torch.tensor(rows).reshape(-1, 3).T
    boxes = torch.tensor([0.0, 0, 10, 4, 0]).repeat(len(x), 1)
    boxes[:, 0] = x
    return Detections(boxes, scores, classes.long())


def compute_metrics(pairs, detections, **arguments):
    metric = RotatedMeanAP(**arguments)
    metric.dataset_meta = dict(classes=["car", "van"])
    metric.process(pairs, detections)
    return metric.evaluate(len(pairs))


# Three cars and an ignored region. The RGB labels are elsewhere.
IR_LABELS = make_labels(*[(x, 0, 10, 4, 0, 0) for x in (0, 20, 40)], (60, 0, 10, 4, 0, IGNORED))
PAIR = make_pair(IR_LABELS.apply_affine(np.diag([9.0, 9, 1])), IR_LABELS)
# The cars: one in the ignored region, a true positive, its duplicate, and a true positive. So the
# precision is 1 at recall 1/3, and 2/3 at recall 2/3.
DETECTIONS = make_detections((60, 0.95, 0), (0, 0.9, 0), (1, 0.8, 0), (21, 0.3, 0), (40, 0.9, 1))


@pytest.mark.parametrize(
    ("interpolation", "expected"), [("11-point", (4 * 1 + 3 * 2 / 3) / 11), ("area", 1 / 3 + 2 / 9)]
)
def test_mean_ap_equals_manual_calculation(interpolation, expected):
    metrics = compute_metrics([PAIR], [DETECTIONS], interpolation=interpolation)
    assert metrics["mAP"] == pytest.approx(expected)


def test_class_metrics_equal_manual_calculation():
    class_metrics = compute_metrics([PAIR], [DETECTIONS])["classes"]
    assert class_metrics["van"]["AP"] is None
    assert class_metrics["car"]["precision"] == 0.5
    assert class_metrics["car"]["recall"] == pytest.approx(1 / 3)


def test_mean_ap_uses_labels_of_reference_modality():
    assert compute_metrics([PAIR], [DETECTIONS], reference="rgb")["mAP"] == 0


def test_mean_ap_is_zero_without_detections():
    assert compute_metrics([PAIR], [make_detections()])["mAP"] == 0


@pytest.mark.parametrize("max_comparisons", [1, 20, 10**6])
def test_mean_ap_is_independent_of_chunk_size(monkeypatch, max_comparisons):
    monkeypatch.setattr("act.evaluation.metric._MAX_PENDING_COMPARISONS", max_comparisons)
    labels = make_labels((0, 0, 10, 4, 0, 0), (20, 0, 10, 4, 0, 1))
    detections = [make_detections((x, 1 / (2 + x), 0), (20 + x, 0.3, 1)) for x in range(8)]
    metrics = compute_metrics([make_pair(labels, labels)] * 8, detections, interpolation="area")
    assert metrics["mAP"] == 0.5  # shifts of 0 to 3 px are true positives, and rank first


def test_operating_point_counts_one_class_for_each_object():
    labels = make_labels((0, 0, 10, 4, 0, 0), (20, 0, 10, 4, 0, 1))
    detections = make_detections((20, 0.3, 0), (0, 0.2, 0), (20, 0.2, 1), (40, 0.1, 1))
    assert compute_metrics([make_pair(labels, labels)], [detections])["predict"] == dict(
        threshold=pytest.approx(0.15),
        classes=dict(car=dict(precision=0.5, recall=1), van=dict(precision=0, recall=0)),
    )


@pytest.mark.parametrize(
    ("scale", "shift", "score", "class_index", "expected"),
    [
        (1, 0, 0.9, 1, "'car' detected as 'van'"),
        (4, 0, 0.9, 0, "multiplied by 0.25,"),
        (0.5, 100, 0.9, 0, "multiplied by 2 and shifted by (-200, -200) px"),
        (1, 30, 0.9, 0, "are shifted by (-30, -30) px"),
        (1, 30, 0.01, 0, "trained too briefly"),
    ],
)
def test_zero_map_has_its_cause(scale, shift, score, class_index, expected):
    labels = make_labels(*[(x, y, 20, 8, 0, 0) for x, y in ((50, 70), (120, 20), (200, 150))])
    boxes = torch.from_numpy(labels.boxes)
    boxes = torch.cat([boxes, torch.tensor([[400.0, 10, 12, 6, 0]])])  # and a false positive
    detections = Detections(
        boxes, torch.full((4,), score), torch.full((4,), class_index)
    ).apply_affine(np.array([[scale, 0, shift], [0, scale, shift]], float))
    assert expected in compute_metrics([make_pair(labels, labels)], [detections])["diagnosis"]


def test_only_low_map_has_diagnosis():
    assert "no detections" in compute_metrics([PAIR], [make_detections()])["diagnosis"]
    assert "diagnosis" not in compute_metrics([PAIR], [DETECTIONS])
