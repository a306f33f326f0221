import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from act.evaluation import overlaps
from act.evaluation.average_precision import match_detections
from act.evaluation.error_analysis import compute_confusion_matrix
from act.ops import match_one_to_one, pairwise_iou
from act.structures import Labels
from act.structures.batch import Detections


class TensorSizeRecorder(TorchFunctionMode):
    """Records the element count of the largest tensor that a torch function returns."""

    max_element_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.max_element_count = max(self.max_element_count, result.numel())
        return result


@pytest.mark.parametrize("box_counts", [(80, 60), (0, 5), (5, 0)])
def test_sparse_matching_equals_dense_matching(monkeypatch, box_counts):
    monkeypatch.setattr(overlaps, "_MAX_COMPARISON_COUNT", 500)
    generator = torch.Generator().manual_seed(0)
    # Integer coordinates give equal IoUs, whose order must agree too.
    boxes = torch.tensor([0.0, 0, 8, 4, 0]).repeat(sum(box_counts), 1)
    boxes[:, :2] = torch.randint(12, (len(boxes), 2), generator=generator)
    detection_boxes, label_boxes = boxes.split(box_counts)
    detection_images, label_images = torch.zeros(len(boxes), dtype=torch.long).split(box_counts)
    matches = overlaps.match_greedily(
        overlaps.find_overlaps(detection_boxes, detection_images, label_boxes, label_images, 0.5)
    )
    ious = pairwise_iou(detection_boxes, label_boxes)
    expected = match_one_to_one(ious * (ious >= 0.5)).nonzero().tolist()
    assert sorted(np.column_stack(matches[:2]).tolist()) == expected


def test_evaluation_allocates_no_quadratic_tensor(monkeypatch):
    monkeypatch.setattr(overlaps, "_MAX_COMPARISON_COUNT", 10_000)
    box_count = 500
    boxes = torch.tensor([[20.0, 10 * row, 16, 8, 0] for row in range(box_count)])
    classes = torch.zeros(box_count, dtype=torch.long)
    detections = Detections(boxes, torch.ones(box_count), classes)
    labels = Labels(boxes.numpy(), classes.numpy())
    with TensorSizeRecorder() as recorder:
        assert match_detections([(detections, labels)]).true_positives.all()
        assert compute_confusion_matrix([(detections, labels)], 1, 0.5)[0][0, 0] == box_count
    assert recorder.max_element_count <= 10_000
