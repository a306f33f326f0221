"""3×3 convolution by Winograd's F(4×4, 3×3), which needs a quarter of the multiplications.

oneDNN has no such kernel for float32. The matrices are those of Lavin and Gray (2016).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_TILE_SIZE = 4  # of the output; an input tile is 2 larger


def _expand_to_2d(*rows: tuple[float, ...]) -> Tensor:
    """Return the matrix that applies the 1-D transform `rows` along both axes of a flat tile."""
    matrix = torch.tensor(rows, dtype=torch.float32, device="cpu")
    return torch.kron(matrix, matrix)


_INPUT_TRANSFORM = _expand_to_2d(
    *((4, 0, -5, 0, 1, 0), (0, -4, -4, 1, 1, 0), (0, 4, -4, -1, 1, 0)),
    *((0, -2, -1, 2, 1, 0), (0, 2, -1, -2, 1, 0), (0, 4, 0, -5, 0, 1)),
)
_WEIGHT_TRANSFORM = (
    _expand_to_2d((6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)) / 24**2
)
_OUTPUT_TRANSFORM = _expand_to_2d(
    (1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)
)


def transform_winograd_weight(weight: Tensor) -> Tensor:
    """Convert a float32 `weight` (O, C, 3, 3) on the CPU to (36, C, O), for `run_winograd_conv`."""
    taps = weight.permute(2, 3, 1, 0)
    return (_WEIGHT_TRANSFORM @ taps.reshape(9, -1)).view(-1, *taps.shape[2:])


def run_winograd_conv(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Convolve `inputs` (B, C, H, W) at stride 1 and padding 1, without gradients.

    Returns:
        (B, O, H, W) in the channels-last memory format.
    """
    channel_count, height, width = inputs.shape[1:]
    padding = 0, 0, 1, 1 + -width % _TILE_SIZE, 1, 1 + -height % _TILE_SIZE
    tiles = F.pad(inputs.permute(0, 2, 3, 1), padding)
    tiles = tiles.unfold(1, _TILE_SIZE + 2, _TILE_SIZE).unfold(2, _TILE_SIZE + 2, _TILE_SIZE)
    spectra = _INPUT_TRANSFORM @ tiles.permute(4, 5, 0, 1, 2, 3).reshape(len(weight), -1)
    products = spectra.view(len(weight), -1, channel_count) @ weight
    values = (_OUTPUT_TRANSFORM @ products.flatten(1)).view(
        _TILE_SIZE, _TILE_SIZE, *tiles.shape[:3], -1
    )
    values = values.permute(2, 3, 0, 4, 1, 5)
    # One pass adds the bias and restores the order of the pixels.
    output = torch.add(values, 0 if bias is None else bias, out=inputs.new_empty(values.shape))
    output = output.flatten(3, 4).flatten(1, 2)[:, :height, :width]
    return output.contiguous().permute(0, 3, 1, 2)
