"""The windows of decoded images that a batch is resampled from, on the host or on the device."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from act.structures import Pair
from act.structures.pair import FILL_COLOUR
from act.structures.size import Size

_TOLERANCE = 1e-6  # in pixels: a rounding error must not widen a window


def find_windows(matrices: np.ndarray, size: Size, margin: np.ndarray | float = 0.5) -> np.ndarray:
    """Return the integer rectangles (B, 4) of source pixels that outputs of `size` interpolate.

    A rectangle is left, top, right and bottom, and may extend beyond its image.

    Args:
        matrices: (B, 3, 3), from each source to its output.
        margin: The radius of the interpolation minus half a pixel, in source pixels. It broadcasts
            to (B, 2).
    """
    corners = [(x, y, 1) for x in (0.5, size[0] - 0.5) for y in (0.5, size[1] - 0.5)]
    points = np.linalg.inv(matrices)[:, :2] @ np.transpose(corners)
    starts = np.floor(points.min(2) - margin + _TOLERANCE)
    ends = np.ceil(points.max(2) + margin - _TOLERANCE)
    return np.concatenate([starts, ends], 1).astype(int)


def copy_windows(pairs: Sequence[Pair], windows: np.ndarray, canvas_size: Size) -> Tensor:
    """Copy each pair's window to the top left of a canvas.

    Args:
        windows: (B, 5): a rectangle that overlaps the image, and whether the edge pixels are
            replicated beyond the image. If not, the padding has `FILL_COLOUR`.

    Returns:
        (2·B, height, width, 3) uint8: the RGB canvases, and then the IR ones.
    """
    canvases = np.zeros((2, len(pairs), *canvas_size[::-1], 3), np.uint8)
    for index, (pair, window) in enumerate(zip(pairs, windows.tolist(), strict=True)):
        (left, top, right, bottom, is_replicated), (width, height) = window, pair.size
        borders = max(-top, 0), max(bottom - height, 0), max(-left, 0), max(right - width, 0)
        border_type = cv2.BORDER_REPLICATE if is_replicated else cv2.BORDER_CONSTANT
        for canvas, image in zip(canvases[:, index], (pair.rgb, pair.ir), strict=True):
            pixels = image[max(top, 0) : bottom, max(left, 0) : right]
            if any(borders):
                pixels = cv2.copyMakeBorder(pixels, *borders, border_type, value=FILL_COLOUR)
            canvas[: bottom - top, : right - left] = pixels
    return torch.from_numpy(canvases).flatten(0, 1)


class ResidentImages(NamedTuple):
    """Decoded pairs that stay on the training device, so that a batch transfers no window.

    Attributes:
        pixels: (P, 3) uint8: one pixel of `FILL_COLOUR`, and then the pixels of every image.
        offsets: The index in `pixels` of each pair's RGB and IR image, by stem.
    """

    pixels: Tensor
    offsets: dict[str, tuple[int, int]]

    @classmethod
    def upload(
        cls, images: Mapping[str, tuple[np.ndarray, np.ndarray]], device: torch.device
    ) -> "ResidentImages":
        """Copy the RGB and the IR image, (H, W, 3) uint8, of each stem to `device`."""
        arrays, offsets, pixel_count = [np.array([FILL_COLOUR], np.uint8)], {}, 1
        for stem, (rgb, ir) in images.items():
            distinct_images = [rgb] if rgb is ir else [rgb, ir]
            arrays += [image.reshape(-1, 3) for image in distinct_images]
            start, pixel_count = pixel_count, pixel_count + len(distinct_images) * len(arrays[-1])
            offsets[stem] = start, pixel_count - len(arrays[-1])
        pixels = torch.empty(pixel_count, 3, dtype=torch.uint8, device=device)
        for chunk, array in zip(pixels.split(list(map(len, arrays))), arrays, strict=True):
            chunk.copy_(torch.from_numpy(array.copy()))  # the original may be read-only
        return cls(pixels, offsets)

    def gather_windows(self, table: Tensor, canvas_size: Size) -> Tensor:
        """Return the equivalent of `copy_windows`, for the `table` of `locate_windows`."""
        offset, width, height, left, top, _, _, is_replicated = table[..., None, None].unbind(1)
        x = left + torch.arange(canvas_size[0], device=table.device)
        y = top + torch.arange(canvas_size[1], device=table.device)[:, None]
        column, row = x.clamp(min=0).minimum(width - 1), y.clamp(min=0).minimum(height - 1)
        is_content = is_replicated.bool() | ((column == x) & (row == y))
        return self.pixels[(offset + row * width + column) * is_content]


def locate_windows(
    pairs: Sequence[Pair], windows: np.ndarray, offsets: Mapping[str, tuple[int, int]]
) -> np.ndarray:
    """Return (2·B, 8): each resident image's offset, width and height, and then its window."""
    return np.array(
        [
            (offsets[pair.stem][modality], *pair.size, *window)
            for modality in range(2)
            for pair, window in zip(pairs, windows.tolist(), strict=True)
        ]
    )
