"""Finding the pairs in which one camera has failed, so that the other's branch can run alone."""

import torch
from torch import Tensor

from act.structures.pair import FILL_COLOUR

_MAX_BLACK_LEVEL = 20  # nothing is visible up to this grey level; limited-range video black is 16
_MAX_COMPRESSION_NOISE = 3  # the grey levels by which compression makes a uniform image vary


def _has_content(image: Tensor) -> Tensor:
    pixels = image[..., ::4, ::4].float()
    is_content = pixels != torch.tensor(FILL_COLOUR)[:, None, None]
    is_lit = pixels > _MAX_BLACK_LEVEL
    is_varied = (pixels - pixels[..., :1, :1]).abs() > _MAX_COMPRESSION_NOISE
    return ((is_lit & is_content).float().max() > 0) & ((is_varied & is_content).float().max() > 0)


def find_lone_modality(rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
    """Return whether only `rgb`, and whether only `ir`, has content, as two boolean scalars.

    The images are (..., 3, H, W) on the CPU, from 0 to 255. One is blank if, padding aside, it is
    black or uniform, as without a signal or behind a thermal camera's shutter. Exported graphs
    contain this function.
    """
    has_rgb, has_ir = _has_content(rgb), _has_content(ir)
    return has_rgb & ~has_ir, has_ir & ~has_rgb
