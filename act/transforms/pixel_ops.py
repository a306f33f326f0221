"""Photometric operations on a stack of images. None of them makes the host wait for the device.

Each maps `images`, (N, 3, H, W) float32 from 0 to 255, to such images, and may overwrite its
input. `parameters` is (N, K) float32, with one row for each image.
"""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

NOISE_OFFSET_COUNT = 2**20


def transform_colours(images: Tensor, parameters: Tensor) -> Tensor:
    """Map each pixel p to A·p + B·(the image's mean colour). A row holds A and B, both (3, 3)."""
    pixel_matrices, mean_matrices = parameters.view(-1, 2, 3, 3).unbind(1)
    pixels = images.flatten(2)
    bias = mean_matrices @ pixels.mean(2, keepdim=True)
    return (pixel_matrices @ pixels).add_(bias).clamp_(0, 255).view_as(images)


def adjust_levels(images: Tensor, parameters: Tensor) -> Tensor:
    """Change the gain, the contrast about the mean, and the gamma. A row is in this order."""
    gain, contrast, gamma = parameters[..., None, None, None].unbind(1)
    bias = (1 - contrast) * images[:, :1].mean((2, 3), keepdim=True)
    levels = images.mul_(contrast * gain / 255).add_(bias * gain / 255).clamp_(1e-12, 1)
    return levels.log2_().mul_(gamma).exp2_().mul_(255)  # three times as fast as `pow` on a CPU


def blur_images(images: Tensor, parameters: Tensor) -> Tensor:
    """Convolve along both axes, with a reflected border. A row is a kernel of odd length."""
    radius = parameters.shape[1] // 2
    mode = "reflect" if radius < min(images.shape[2:]) else "replicate"
    planes = F.pad(images.flatten(0, 1)[None], (radius,) * 4, mode)
    kernels = parameters[:, None].expand(-1, 3, -1).flatten(0, 1)
    planes = F.conv2d(planes, kernels[:, None, None, :], groups=len(kernels))
    return F.conv2d(planes, kernels[:, None, :, None], groups=len(kernels)).view_as(images)


@lru_cache(maxsize=8)
def _get_normal_samples(count: int, device: torch.device) -> Tensor:
    return torch.randn(count, generator=torch.Generator().manual_seed(0)).to(device)


def add_noise(images: Tensor, parameters: Tensor) -> Tensor:
    """Add Gaussian noise that is equal in all channels. A row is its σ and a random offset.

    The noise is the slice of one fixed sequence that starts at the offset, which is an integer
    below `NOISE_OFFSET_COUNT`. So it does not depend on the device or on the other images.
    """
    std, offsets = parameters.unbind(1)
    height, width = images.shape[2:]
    block_count = 2 + height * width // NOISE_OFFSET_COUNT
    samples = _get_normal_samples(block_count * NOISE_OFFSET_COUNT, images.device)
    noise = samples.unfold(0, height * width, 1)[offsets.long()].view(-1, 1, height, width)
    return images.addcmul_(noise, std[:, None, None, None]).clamp_(0, 255)


def copy_images(images: Tensor, parameters: Tensor) -> Tensor:
    """Return `images`. As a `PixelOperation`, this copies one modality to the other."""
    return images
