"""Sampling features in boxes, differentiably in both: RoIAlign and feature alignment."""

import torch
import torch.nn.functional as F
from torch import Tensor

from act.ops.boxes import compute_box_corners, compute_box_points, make_box_grid


def _compute_interpolation_weights(positions: Tensor, cell_count: int) -> tuple[Tensor, Tensor]:
    """Return the indices and weights (..., 2) that interpolate `positions` along one axis."""
    is_inside = (positions >= -1) & (positions <= cell_count)
    positions = positions.clamp(0, cell_count - 1)
    lower = positions.detach().nan_to_num().floor()
    indices = torch.stack([lower, (lower + 1).clamp(max=cell_count - 1)], -1).long()
    weights = torch.stack([1 + lower - positions, positions - lower], -1) * is_inside[..., None]
    return indices, weights


def _find_sampled_cells(
    features: Tensor, image_indices: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the flat cell indices and the weights (..., 2, 2) that interpolate points.

    `x` and `y` are fractional column and row indices of `features` (B, C, H, W).
    """
    height, width = features.shape[2:]
    columns, column_weights = _compute_interpolation_weights(x, width)
    rows, row_weights = _compute_interpolation_weights(y, height)
    batch_rows = rows + height * image_indices[..., None]
    indices = batch_rows[..., None] * width + columns[..., None, :]
    return indices, row_weights[..., None] * column_weights[..., None, :]


def _sum_samples(
    features: Tensor, image_indices: Tensor, x: Tensor, y: Tensor, weights: Tensor, starts: Tensor
) -> Tensor:
    """Interpolate `features` (B, C, H, W) at points, and return each bin's weighted sum (bins, C).

    Args:
        image_indices, x, y, weights: Each point's image, its position in cells, and its weight.
            They broadcast to one shape.
        starts: (bins), the index of each bin's first point in the flattened `x`.
    """
    cell_indices, cell_weights = _find_sampled_cells(features, image_indices, x - 0.5, y - 0.5)
    # A bin is a weighted sum of cells, which is one lookup in a table of all cells of the batch.
    return F.embedding_bag(
        cell_indices.flatten(),
        features.permute(0, 2, 3, 1).reshape(-1, features.shape[1]).float().contiguous(),
        4 * starts,
        per_sample_weights=(cell_weights * weights[..., None, None]).flatten().float(),
        mode="sum",
    )


def rotated_roi_align(
    features: Tensor,
    boxes: Tensor,
    image_indices: Tensor,
    stride: float,
    size: int = 7,
    samples: int = 2,
) -> Tensor:
    """Pool the features inside each box into `size`×`size` bins.

    Args:
        features: (B, C, H, W). Points more than one cell outside them count as zero.
        boxes: (N, 5) in image pixels.
        image_indices: (N), each box's index in the batch.
        stride: Image pixels per cell of `features`.
        size: The number of bins along each axis of a box.
        samples: A bin is the mean of `samples`×`samples` bilinearly interpolated points.

    Returns:
        (N, C, size, size) float32.
    """
    x, y = (
        (coordinate / stride).view(-1, size, samples, size, samples).transpose(2, 3)
        for coordinate in make_box_grid(boxes, size * samples)
    )
    starts = torch.arange(0, x.numel(), samples**2, device=x.device)
    weight = x.new_full((), 1 / samples**2)
    bins = _sum_samples(features, image_indices.view(-1, 1, 1, 1, 1), x, y, weight, starts)
    return bins.view(len(boxes), size, size, features.shape[1]).permute(0, 3, 1, 2)


def adaptive_roi_align(
    features: Tensor, boxes: Tensor, image_indices: Tensor, shape: tuple[int, int], samples: int = 0
) -> Tensor:
    """Apply `rotated_roi_align` with a point count that depends on the box. Shapes are not static.

    Args:
        boxes: (N, 5), in cells of `features`.
        shape: The number of bins along a box's `h` and along its `w`.
        samples: The number of points along each axis of a bin. 0 takes at least one per cell.

    Returns:
        (N, C, *shape) float32.
    """
    row_count, column_count = shape
    # Each pair of values is (along `w`, along `h`).
    bin_counts = boxes.new_tensor([column_count, row_count])
    sample_counts = (boxes[:, 2:4].detach().nan_to_num(posinf=0) / bin_counts).ceil().clamp(min=0)
    sample_counts = torch.full_like(sample_counts, samples) if samples else sample_counts
    point_counts = sample_counts.prod(1).long().repeat_interleave(row_count * column_count)
    starts = point_counts.cumsum(0) - point_counts

    bin_indices = torch.repeat_interleave(point_counts)  # of each point
    box_indices = bin_indices // (row_count * column_count)
    index_in_bin = torch.arange(len(bin_indices), device=boxes.device) - starts[bin_indices]
    count_w, count_h = sample_counts[box_indices].unbind(1)
    column = bin_indices % column_count + (index_in_bin % count_w + 0.5) / count_w
    row = bin_indices // column_count % row_count + (index_in_bin // count_w + 0.5) / count_h
    x, y = compute_box_points(
        boxes[box_indices], column[:, None] / column_count - 0.5, row[:, None] / row_count - 0.5
    )
    weights = 1 / (count_w * count_h)
    bins = _sum_samples(features, image_indices[box_indices], x[:, 0], y[:, 0], weights, starts)
    return bins.view(len(boxes), *shape, features.shape[1]).permute(0, 3, 1, 2)


def align_features(
    features: Tensor, boxes: Tensor, stride: float, with_corners: bool = False
) -> Tensor:
    """Apply R3Det's feature alignment: add to each position the features at its box's centre.

    Args:
        features: (B, C, H, W). Position (i, j) lies at pixel (j·stride, i·stride). Points more than
            one cell outside the map count as zero.
        boxes: (B, H, W, 5) in image pixels.
        stride: Image pixels per cell of `features`.
        with_corners: Whether the features at the box's four corners are added too.
    """
    batch_size, channel_count, height, width = features.shape
    points = boxes[..., None, :2]
    if with_corners:
        points = torch.cat([points, compute_box_corners(boxes)], -2)
    image_indices = torch.arange(batch_size, device=boxes.device).view(-1, 1, 1, 1)
    indices, weights = _find_sampled_cells(features, image_indices, *(points / stride).unbind(-1))
    cells = features.permute(0, 2, 3, 1).reshape(-1, channel_count).float().contiguous()
    indices, weights = indices.view(len(cells), -1), weights.view(len(cells), -1)
    if torch.compiler.is_exporting():  # `embedding_bag` would become an ONNX loop over the cells
        samples = (cells[indices] * weights[..., None]).sum(1)
    else:
        samples = F.embedding_bag(indices, cells, per_sample_weights=weights, mode="sum")
    return samples.add_(cells).view(batch_size, height, width, -1).permute(0, 3, 1, 2)
