"""Convolutions that sample at computed positions, and the oriented convolution of S²A-Net."""

import torch
import torch.nn.functional as F
from torch import Tensor

from act.ops.boxes import make_box_grid, make_cell_grid

ROTATION_COUNT = 8
# Row-major indices into a 3×3 kernel. The outer taps are in clockwise order.
_OUTER_TAPS = (0, 1, 2, 5, 8, 7, 6, 3)
_CENTRE_TAP = 4


def _make_sampling_grid(x: Tensor, y: Tensor, features: Tensor) -> Tensor:
    """Convert column and row indices `x` and `y` of `features` to a grid for `grid_sample`."""
    height, width = features.shape[-2:]
    return torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], -1)


def align_conv(features: Tensor, boxes: Tensor, weight: Tensor, stride: float) -> Tensor:
    """Apply AlignConv and its ReLU: a convolution whose taps fill each position's box.

    Args:
        features: (B, C, H, W). As in S²A-Net, position (i, j) lies at pixel (j·stride, i·stride).
        boxes: (B, H, W, 5) in image pixels.
        weight: (O, C, k, k).
        stride: Image pixels per cell of `features`.

    Returns:
        (B, O, H, W) in the channels-last memory format.
    """
    batch_size, channel_count, height, width = features.shape
    x, y = make_box_grid(boxes.flatten(1, 2), weight.shape[-1])
    grid = _make_sampling_grid(x / stride, y / stride, features)
    # On a CPU, `grid_sample` uses one core per image, so groups of channels move to the batch
    # dimension. They are sampled in chunks, as all float32 taps would be a step's largest tensor.
    chunk_count, group_count = (4, 8) if features.is_cpu and channel_count % 32 == 0 else (1, 1)
    grid = grid.transpose(1, 2)[:, None].expand(-1, group_count, -1, -1, -1).flatten(0, 1)

    def sample_taps(chunk: Tensor) -> Tensor:
        chunk = chunk.float().reshape(len(grid), chunk.shape[1] // group_count, height, width)
        taps = F.grid_sample(chunk, grid, align_corners=False).to(features.dtype)
        return taps.view(batch_size, weight[0].numel() // chunk_count, height * width)

    chunks = features.contiguous().chunk(chunk_count, 1)
    taps = torch.cat([sample_taps(chunk) for chunk in chunks], 1)
    output = torch.bmm(weight.flatten(1).expand(batch_size, -1, -1), taps).relu()
    output = output.view(batch_size, len(weight), height, width)
    return output.contiguous(memory_format=torch.channels_last)


def deform_conv(
    features: Tensor,
    offsets: Tensor,
    weight: Tensor,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (0, 0),
    dilation: tuple[int, int] = (1, 1),
) -> Tensor:
    """Apply a deformable convolution. Unlike torchvision's, it exports to ONNX opset 17.

    Args:
        features: (B, C, H, W).
        offsets: (B, 2·G·taps, H′, W′): (dy, dx) in cells, for each tap of G groups of channels.
        weight: (O, C / groups, kernel height, kernel width).
        stride, padding, dilation: As in `conv2d`, each (vertical, horizontal).

    Returns:
        (B, O, H′, W′).
    """
    batch_size, channel_count, height, width = features.shape
    output_shape = offsets.shape[2:]
    taps = make_cell_grid(weight.shape[2], weight.shape[3], features.device).view(-1, 1, 2)
    cells = make_cell_grid(output_shape[0], output_shape[1], features.device).view(-1, 2)
    dy, dx = offsets.reshape(-1, len(taps), 2, len(cells)).unbind(2)
    x = dx + (cells[:, 0] * stride[1] - padding[1] + taps[..., 0] * dilation[1])
    y = dy + (cells[:, 1] * stride[0] - padding[0] + taps[..., 1] * dilation[0])
    grid = _make_sampling_grid(x, y, features)
    features = features.contiguous().view(len(grid), -1, height, width).to(grid.dtype)
    columns = F.grid_sample(features, grid, align_corners=False)
    group_count = channel_count // weight.shape[1]
    filters = weight.flatten(1).unflatten(0, (group_count, -1)).to(columns.dtype)
    output = filters @ columns.reshape(batch_size, group_count, -1, len(cells))
    return output.view(batch_size, len(weight), *output_shape)


def compute_filter_indices(tap_indices: Tensor, channel_count: int) -> Tensor:
    """Return the indices (R·C·taps) into a flattened filter (C·taps) that give its R rotations.

    This is `rotate_filters` for any kernel. `tap_indices` (R, taps) has each tap's new index.
    """
    channel_starts = torch.arange(channel_count, device=tap_indices.device) * tap_indices.shape[1]
    return (tap_indices.argsort(1)[:, None] + channel_starts[:, None]).flatten()


def rotate_filters(weight: Tensor) -> Tensor:
    """Return the oriented convolution's weight (8·O, C, 3, 3) for filters (O, C, 3, 3).

    Each filter yields 8 consecutive ones, rotated clockwise in steps of 45°.
    """
    taps = weight.flatten(2).unbind(2)
    rotated_taps = [
        taps[tap if tap == _CENTRE_TAP else _OUTER_TAPS[_OUTER_TAPS.index(tap) - rotation]]
        for rotation in range(ROTATION_COUNT)
        for tap in range(9)
    ]
    return torch.stack(rotated_taps, 1).view(-1, 3, 3, weight.shape[1]).permute(0, 3, 1, 2)


def pool_rotations(features: Tensor) -> Tensor:
    """Return the maximum over each filter's rotations: (B, 8·O, H, W) to (B, O, H, W)."""
    return (
        features.permute(0, 2, 3, 1).unflatten(3, (-1, ROTATION_COUNT)).amax(4).permute(0, 3, 1, 2)
    )
