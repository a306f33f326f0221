"""RoI crops of an image, and the coding of a box relative to its proposal."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from act.ops.boxes import compute_box_points, make_cell_grid, rotate_vectors, to_box_frame

DEFAULT_CROP_SIZE = 96, 48  # width and height
# A crop's width covers `_CONTEXT_SCALE` times the box's length, plus `_CONTEXT_PIXELS`.
_CONTEXT_SCALE = 1.25
_CONTEXT_PIXELS = 5


def _wrap_angle(angle: Tensor) -> Tensor:
    """Return the equivalent box angle within ±90°."""
    return angle - math.pi * (angle / math.pi).round()


def to_long_edge(boxes: Tensor) -> Tensor:
    """Reparameterise boxes (N, 5) so that `w` is the longer edge, and angles are within ±90°."""
    x, y, w, h, angle = boxes.unbind(1)
    angle = _wrap_angle(angle + (w < h) * (math.pi / 2))
    return torch.stack([x, y, torch.maximum(w, h), torch.minimum(w, h), angle], 1)


def encode_roi_deltas(proposals: Tensor, boxes: Tensor) -> Tensor:
    """Encode boxes (N, 5) relative to their proposals (N, 5), both in long-edge form.

    A crop does not show its proposal's short edge, so only the proposal's length L is used.

    Returns:
        Deltas (N, 5): the centre's x and y in the proposal's frame, in units of L; log(w / L) / 2;
        log(2h / L) / 2; and half the angle difference in radians.
    """
    proposals, boxes = to_long_edge(proposals), to_long_edge(boxes)
    length = proposals[:, 2:3]
    angle_difference = boxes[:, 4:] - proposals[:, 4:]
    centres = torch.stack(to_box_frame(boxes[:, :2], proposals), 1) / length
    size_ratios = boxes[:, 2:4] / torch.cat([length, length / 2], 1)
    return torch.cat([centres, size_ratios.log() / 2, _wrap_angle(angle_difference) / 2], 1)


def decode_roi_deltas(proposals: Tensor, deltas: Tensor) -> Tensor:
    """Invert `encode_roi_deltas`, after clamping `deltas` (N, 5) to ±1. Returns boxes (N, 5)."""
    x, y, length, _, angle = to_long_edge(proposals).unbind(1)
    delta_x, delta_y, delta_w, delta_h, delta_angle = deltas.clamp(-1, 1).unbind(1)
    shift_x, shift_y = rotate_vectors(delta_x * length, delta_y * length, angle)
    w = length * (2 * delta_w).exp()
    h = length / 2 * (2 * delta_h).exp()
    return torch.stack([x + shift_x, y + shift_y, w, h, angle + 2 * delta_angle], 1)


def mirror_roi_deltas(deltas: Tensor) -> Tensor:
    """Convert `deltas` (N, 5) between a crop and its left-to-right mirror image."""
    return torch.cat([-deltas[:, :1], deltas[:, 1:4], -deltas[:, 4:]], 1)


def compute_crop_squares(boxes: Tensor) -> Tensor:
    """Return squares (N, 5) with the centre, width and angle of the crops of `boxes` (N, 5)."""
    x, y, length, _, angle = to_long_edge(boxes).unbind(1)
    extent = _CONTEXT_SCALE * length + _CONTEXT_PIXELS
    return torch.stack([x, y, extent, extent, angle], 1)


def crop_rois(
    image: Tensor, boxes: Tensor, crop_size: Sequence[int] = DEFAULT_CROP_SIZE, mirror: bool = False
) -> Tensor:
    """Resample the region around each box, with the box's long edge along x.

    The rotation is at most 90°, so the top of the image remains the top of the crop.

    Args:
        image: (1, C, H, W). Its border is replicated where a crop extends beyond it.
        boxes: (N, 5) in pixels of `image`.
        crop_size: The width and the height of a crop.
        mirror: Whether each crop is flipped left to right.

    Returns:
        (N, C, height, width) float32.
    """
    crop_width, crop_height = crop_size
    pixel_centres = make_cell_grid(crop_height, crop_width, boxes.device).flatten(0, 1) + 0.5
    # Both axes are in units of the crop's width, which preserves the aspect ratio.
    along_w = (pixel_centres[:, 0] - crop_width / 2) / crop_width
    along_h = (pixel_centres[:, 1] - crop_height / 2) / crop_width
    x, y = compute_box_points(compute_crop_squares(boxes), -along_w if mirror else along_w, along_h)
    # Clamping equals `padding_mode="border"`, for which ONNX Runtime is four times slower.
    height, width = image.shape[2:]
    x, y = x.clamp(0.5, width - 0.5), y.clamp(0.5, height - 0.5)
    grid = torch.stack([x * (2 / width), y * (2 / height)], -1) - 1
    crops = F.grid_sample(image.float(), grid[None], align_corners=False)
    return crops[0].transpose(0, 1).unflatten(2, (crop_height, crop_width))
