import math

import pytest
import torch
from hypothesis import given
from numpy.testing import assert_allclose

from act.ops.roi_crop import crop_rois, decode_roi_deltas, encode_roi_deltas, mirror_roi_deltas
from tests.helpers.models import make_tensor
from tests.helpers.scenes import (
    BOX_STRATEGY,
    compute_centroid,
    compute_polygon_iou,
    make_labels,
    make_pair,
    to_polygon,
)


@pytest.mark.parametrize(
    "box", [(50, 60, 60, 20, 0.5), (70, 50, 20, 60, 2.5), (60, 60, 60, 20, -4)]
)
def test_crop_rois_aligns_the_long_edge_with_x(box, device):
    labels = make_labels((*box, 0))
    image = torch.from_numpy(make_pair(labels, labels, (128, 120)).ir).permute(2, 0, 1)[None]
    (crop,) = crop_rois(image.to(device), make_tensor(box).to(device))
    crop = crop.permute(1, 2, 0).cpu().numpy()
    # 96 px cover 1.25 × 60 + 5 = 80, so the box is 72 × 24.
    mask = crop[..., 0] > 127
    assert_allclose([mask[24].sum(), mask[:, 48].sum()], [72, 24], atol=1.5)
    assert_allclose([*compute_centroid(crop), mask.sum() / 72 / 24], [48, 24, 1], atol=0.1)


def test_crop_rois_preserves_vertical_orientation():
    vertical_ramp = torch.arange(100.0)[:, None].expand(1, 1, 100, 100)
    boxes = make_tensor(*((50, 50, 30, 10, 0.3 + k * math.pi) for k in range(-2, 3)))
    crops = crop_rois(vertical_ramp, boxes)
    assert (crops[..., 0, :] < crops[..., -1, :]).all()


@given(BOX_STRATEGY)
def test_decode_roi_deltas_inverts_the_encoding(box):
    box = make_tensor((*box[:2], box[2] + 20, box[3] + 20, box[4]))
    proposal = box * make_tensor((1, 1, 1.2, 0.9, 1)) + make_tensor((2, -3, 0, 0, 0.2))
    decoded = decode_roi_deltas(proposal, encode_roi_deltas(proposal, box))
    assert compute_polygon_iou(to_polygon(decoded[0]), to_polygon(box[0])) > 0.999


def test_mirrored_deltas_are_those_of_the_mirrored_boxes():
    proposal, box = make_tensor((5, 2, 40, 20, 0.3)), make_tensor((9, -1, 36, 14, 0.5))
    signs = torch.tensor([-1, 1, 1, 1, -1])
    expected = encode_roi_deltas(proposal * signs, box * signs)
    torch.testing.assert_close(mirror_roi_deltas(encode_roi_deltas(proposal, box)), expected)
