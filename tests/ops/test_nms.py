import numpy as np
import pytest
import torch
from torchvision.ops import nms

from act.ops import axis_aligned_nms, rotated_nms
from tests.helpers.scenes import compute_polygon_iou, to_polygon


@pytest.mark.parametrize(("threshold", "key"), [(0.1, "nms_keep_01"), (0.5, "nms_keep_05")])
def test_rotated_nms_matches_reference(reference, device, threshold, key):
    values = reference("rotated_ops", device)
    kept = rotated_nms(values["nms_boxes"], values["nms_scores"], threshold)
    assert torch.equal(kept, values[key])


def test_rotated_nms_is_greedy_across_blocks_and_within_groups():
    rng = np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 10, 5, 0), (120, 120, 30, 15, 3), (600, 5))
    scores = rng.random(600)
    groups = rng.integers(2, size=600)
    polygons = [to_polygon(box) for box in boxes]
    expected = []
    for i in np.argsort(-scores):
        overlapping = (
            j for j in expected if groups[j] == groups[i] and polygons[j].intersects(polygons[i])
        )
        if all(compute_polygon_iou(polygons[i], polygons[j]) <= 0.2 for j in overlapping):
            expected.append(i)
    actual = rotated_nms(torch.tensor(boxes), torch.tensor(scores), 0.2, torch.tensor(groups))
    assert actual.tolist() == expected


def test_rotated_nms_accepts_empty_inputs(device):
    boxes = torch.zeros(0, 5, device=device)
    assert rotated_nms(boxes, boxes[:, 0], 0.5).shape == (0,)


@pytest.mark.parametrize("threshold", [0.0, 0.3, 0.8])
@pytest.mark.parametrize("box_count", [0, 1, 1500])
def test_axis_aligned_nms_matches_torchvision(box_count, threshold):
    top_left = 100 * torch.rand(box_count, 2)
    sizes = (10 + 30 * torch.rand(box_count, 2)) * (torch.rand(box_count, 2) > 0.05)
    boxes, scores = torch.cat([top_left, top_left + sizes], 1), torch.rand(box_count)
    expected = nms(boxes, scores, threshold)
    assert axis_aligned_nms(boxes, scores, threshold).tolist() == expected.tolist()
