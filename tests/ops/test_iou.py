import math

import numpy as np
import pytest
import torch
from hypothesis import given
from torch.testing import assert_close

from act.ops import aligned_iou, find_overlap_candidates, pairwise_iou
from tests.helpers.scenes import BOX_STRATEGY, compute_polygon_iou, to_polygon

LARGE_BOX = (0, 0, 180.6422271729, 136.3633728027, 0.9559648633)


def test_pairwise_iou_matches_reference(reference, device):
    values = reference("rotated_ops", device)
    assert_close(pairwise_iou(values["iou_a"], values["iou_b"]), values["iou"], atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (
            (135.07, 406.72, 7.9445e-7, 1971.1, 1.7708),
            (151.008, 436.2173, 302.0159, 313.7347, 3.1184),
            0,
        ),
        ((903.34, 1034.4, 1.81e-7, 1e-7, -0.312), (215.25, 75.75, 33.204, 12.649, 0.32175), 0),
        (LARGE_BOX, LARGE_BOX, 1),
        ((46.83, 44.03, 3.9, 1.63, 0), (46.83, 44.03, 1.63, 3.9, 1.45), 0.854834),
        ((0, 0, 4, 2, 0.3), (1, 0.5, 4, 2, 0), 0.442102),
        ((0, 0, 2, 2, 0), (0, 0, 2, 2, math.pi / 4), 1 / math.sqrt(2)),
        ((0, 0, 2, 2, 0), (2, 0, 2, 2, 0), 0),
        ((5, 5, 0, 0, 0), (5, 5, 0, 0, 0), 0),
        ((1e5, 1e5, 4, 2, 0), (1e5 + 2, 1e5, 4, 2, 0), 1 / 3),
    ],
)
def test_pairwise_iou_handles_edge_cases(a, b, expected, device):
    a, b = (torch.tensor([box], dtype=torch.float32, device=device) for box in (a, b))
    assert pairwise_iou(a, b).item() == pytest.approx(expected, abs=1e-6)
    assert pairwise_iou(b, a).item() == pytest.approx(expected, abs=1e-6)


@given(BOX_STRATEGY, BOX_STRATEGY)
def test_pairwise_iou_matches_shapely(a, b):
    actual = pairwise_iou(torch.tensor([a]), torch.tensor([b])).item()
    assert actual == pytest.approx(compute_polygon_iou(to_polygon(a), to_polygon(b)), abs=1e-4)


def test_pairwise_iou_accepts_empty_inputs(device):
    no_boxes, single_box = torch.zeros(0, 5, device=device), torch.ones(1, 5, device=device)
    assert pairwise_iou(no_boxes, single_box).shape == (0, 1)
    assert pairwise_iou(single_box, no_boxes).shape == (1, 0)


def test_aligned_iou_gradients_match_finite_differences():
    box = torch.tensor([[0.3, 0.1, 4, 2, 0.3]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(aligned_iou, (box, box.new_tensor([[1, 0.5, 4, 2, -0.1]])))


def test_aligned_iou_gradients_are_finite_for_axis_aligned_boxes():
    box = torch.tensor([[0.0, 0, 4, 2, 0]], requires_grad=True)
    aligned_iou(box, torch.tensor([[0.0, 0, 4, 2, 0], [50, 0, 4, 2, 0]])).sum().backward()
    assert box.grad.isfinite().all()


@pytest.mark.parametrize("min_iou", [0.02, 0.5])
def test_find_overlap_candidates_returns_a_small_superset(min_iou, device):
    rng = np.random.default_rng(0)
    low, high = (-50, 0, 2, 2, 0), (90, 90, 60, 30, 7)
    a = torch.tensor(rng.uniform(low, high, (900, 5)), device=device)
    b = torch.tensor(rng.uniform(low, high, (300, 5)), device=device)
    groups_a = torch.tensor(rng.integers(4, size=len(a)), device=device)
    groups_b = torch.tensor(rng.integers(3, size=len(b)), device=device)
    expected = (pairwise_iou(a, b) >= min_iou) & (groups_a[:, None] == groups_b)
    i, j = find_overlap_candidates(a, groups_a, b, groups_b, min_iou)
    assert expected[i, j].sum() == expected.sum() > 20
    assert (groups_a[i] == groups_b[j]).all()
    assert len(i) < expected.numel() / 8
