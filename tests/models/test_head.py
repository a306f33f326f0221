import pytest
import torch

from act.models.heads.centre import CentreHead
from act.ops.static_shapes import DynamicSize, record_sizes
from tests.helpers.models import DETECTOR_NAMES, build_small_model, make_image_batch


@pytest.mark.parametrize("name", DETECTOR_NAMES)
@pytest.mark.parametrize("max_candidates", [7, 2000])
def test_predict_targets_equals_predict(name, max_candidates):
    detector = build_small_model(name).teacher
    head = detector.head
    head.max_candidates = max_candidates
    outputs = detector(*make_image_batch(64, 64))
    for output in outputs:  # distinct scores, whose order is unambiguous
        output[..., -3:] += torch.randn_like(output[..., -3:])
    (expected,) = head.predict(outputs, 1e-5)
    record = torch.zeros(len(DynamicSize), dtype=torch.int64)
    with record_sizes(record, [30_000, *[999] * 5, 30, 30]):
        (boxes,), (classes,) = head.predict_targets(outputs, 1e-5)
    assert 0 < len(expected.classes) == record[DynamicSize.PSEUDO_LABELS] < len(classes) + 1
    assert torch.equal(classes[classes >= 0], expected.classes)
    torch.testing.assert_close(boxes[classes >= 0], expected.boxes)


def test_predict_targets_uses_the_candidates_of_a_subclass():
    class FirstClassHead(CentreHead):
        def candidates(self, outputs, threshold):
            unfiltered = super().candidates(outputs, threshold)
            return [candidates.select(candidates.classes == 0) for candidates in unfiltered]

    targets = FirstClassHead(3, 8, stride=4).predict_targets([torch.zeros(1, 1, 1, 10)], 0.01)
    assert targets.classes.tolist() == [[0]]
