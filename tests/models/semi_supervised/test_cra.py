import math
from types import SimpleNamespace

import pytest
import torch
from torch import tensor
from torch.testing import assert_close

from act.models.head import sum_losses
from act.models.semi_supervised.cra import (
    RegionAlignment,
    align_loss,
    apply_offsets,
    compute_offsets,
    cycle_loss,
    find_anchors,
    match_loss,
    sample_occupancy,
    smooth_loss,
)
from act.models.streams import Features
from act.structures.batch import PairBatch, Targets
from tests.helpers.scenes import make_labels, make_pair, make_prior

BOX = tensor([[10.0, 20, 8, 2, 1]])  # its size, √(w·h), is 4
OFFSET = tensor([[0.5, -0.25, math.log(2), 0]])
MASK = tensor([True, True, False])  # the last row is padding
RGB_LABELS = make_labels((40, 30, 32, 8, 0, 0))
IR_LABELS = make_labels((44, 30, 32, 8, 0, 0))


def test_apply_offsets_shifts_along_the_image_axes():
    assert_close(apply_offsets(BOX, OFFSET), tensor([[12.0, 19, 16, 2, 1]]))


def test_compute_offsets_ignores_the_target_parameterisation():
    assert_close(compute_offsets(BOX, tensor([[12, 19, 2, 16, 1 + math.pi / 2]])), OFFSET)


def test_align_loss_matches_hand_calculation():
    offsets = tensor([[0.1, 0, 0, 0], [0, -1.0, 0, 0], [9, 9, 9, 9]])
    expected = (0.5 * 0.1**2 / 0.2 + (1 - 0.1)) / 2
    assert align_loss(offsets, torch.zeros_like(offsets), MASK, beta=0.2) == pytest.approx(expected)


def test_cycle_loss_matches_hand_calculation():
    cycled_boxes = tensor([[11.0, 18, 9, 2, 1], [10, 20, 8, 2, 1], [9, 9, 9, 9, 9]])
    assert cycle_loss(cycled_boxes, BOX.expand(3, 5), MASK) == pytest.approx((1 + 2 + 1) / 4 / 2)


def test_match_loss_matches_hand_calculation_with_constant_weights():
    similarity = tensor([0.0, math.log(2), 0.5], requires_grad=True)
    weights = [0.5 * 1.15, 2 / 3 * 0.85, 0]
    loss = match_loss(similarity, tensor([1.0, 0.0, 1.0]), MASK, prior_weight=0.3)
    expected = (weights[0] + weights[1] * (1 - math.log(2))) / sum(weights)
    assert loss.item() == pytest.approx(expected, abs=1e-5)
    loss.backward()
    assert_close(similarity.grad, -tensor(weights) / sum(weights))


def test_smooth_loss_counts_only_nearby_boxes_of_one_image():
    centres = tensor([[0.0, 0], [63, 0], [127, 0], [1, 0], [1, 0], [2, 0]])
    offsets = tensor([[0.0, 0, 0, 0], [1, 2, 0, 0], *([value] * 4 for value in (9, 7, 5, 3))])
    mask = torch.arange(6) < 5
    assert smooth_loss(offsets, centres, tensor([0, 0, 0, 1, 1, 0]), mask, radius=64) == 5


def test_sample_occupancy_reads_the_cell_of_the_centre():
    grids = torch.arange(8.0).view(2, 2, 2)
    centres = tensor([[60.0, 10], [10, 30], [999, 999]])
    assert sample_occupancy(grids, centres, tensor([0, 1, 1]), 100, 40).tolist() == [1, 6, 7]


def test_find_anchors_matches_one_to_one_within_a_class_above_the_iou():
    def make_targets(*objects):
        rows = [(x, 0, 12, 4, 0, class_index) for x, class_index in objects]
        return Targets.stack([make_labels(*rows)])

    rgb = make_targets((0, 0), (2, 0), (50, 0), (100, 1), (150, -1))
    ir = make_targets((3, 0), (54.1, 0), (100, 0), (150, -1))
    assert find_anchors(rgb, ir, 0.5).nonzero().tolist() == [[0, 1, 0]]


def run_alignment(rgb_labels, ir_labels, head_type="OffsetMlp"):
    """Return a new `RegionAlignment`, and its losses on random features."""
    module = RegionAlignment(SimpleNamespace(strides=[8], channels=[4]), head=dict(type=head_type))
    features = Features(rgb=[torch.randn(1, 4, 8, 12)], ir=[torch.randn(1, 4, 8, 12)], fused=[])
    batch = PairBatch.stack([make_pair(rgb_labels, ir_labels, prior=make_prior())])
    return module, module(features, batch)


def test_region_alignment_starts_with_zero_offsets():
    _, losses = run_alignment(RGB_LABELS, IR_LABELS)
    assert losses["align"].item() == pytest.approx(4 / 16 - 0.055)
    assert losses["cycle"] == 0


def test_region_alignment_backpropagates_the_match_loss_through_sampling_positions():
    module, losses = run_alignment(RGB_LABELS, IR_LABELS)
    losses["match"].backward()
    assert module.forward_head.layers[-1].bias.grad.abs().min() > 0


@pytest.mark.parametrize("head_type", ["OffsetMlp", "OffsetCorrelation"])
def test_region_alignment_without_rgb_boxes_gives_zero_losses_with_gradients(head_type):
    module, losses = run_alignment(make_labels(), IR_LABELS, head_type)
    assert [loss.item() for loss in losses.values()] == [0, 0, 0, 0]
    sum_losses(losses).backward()
    assert all(parameter.grad is not None for parameter in module.parameters())
