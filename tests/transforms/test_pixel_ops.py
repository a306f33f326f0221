import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from act.transforms import pixel_ops

IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 40, 60, 3)).astype(np.float32)


def apply_operation(function, rows, device, images=IMAGES):
    tensor = torch.tensor(images, device=device).permute(0, 3, 1, 2).contiguous()
    parameters = torch.tensor(np.array(rows), dtype=torch.float32, device=device)
    return function(tensor, parameters).permute(0, 2, 3, 1).cpu().numpy()


def test_blur_images_equals_opencv_for_each_sigma(device):
    sigmas = 0.5, 1.4
    kernels = [cv2.getGaussianKernel(9, sigma)[:, 0] for sigma in sigmas]
    expected = [cv2.GaussianBlur(x, (9, 9), sigma) for x, sigma in zip(IMAGES, sigmas, strict=True)]
    assert_allclose(apply_operation(pixel_ops.blur_images, kernels, device), expected, atol=1e-2)


def test_blur_images_accepts_an_image_smaller_than_the_kernel(device):
    images = np.full((1, 3, 3, 3), 90, np.float32)
    blurred = apply_operation(pixel_ops.blur_images, [[1 / 9] * 9], device, images)
    assert_allclose(blurred, 90, atol=1e-3)


def test_transform_colours_equals_opencv(device):
    matrices = np.random.default_rng(1).uniform(-0.3, 0.7, (2, 2, 3, 3))
    expected = [
        cv2.transform(image, np.column_stack([a, b @ image.mean((0, 1))])).clip(0, 255)
        for image, (a, b) in zip(IMAGES, matrices, strict=True)
    ]
    actual = apply_operation(pixel_ops.transform_colours, matrices.reshape(2, -1), device)
    assert_allclose(actual, expected, atol=1e-2)


def test_adjust_levels_applies_contrast_then_gain_then_gamma(device):
    images = np.array([0, 51, 153, 204], np.float32).repeat(3).reshape(1, 1, 4, 3)  # mean 0.4
    adjusted = apply_operation(pixel_ops.adjust_levels, [(1.25, 1.5, 2)], device, images)
    assert_allclose(adjusted[0, 0, :, 0] / 255, [0, 0.125**2, 0.875**2, 1], atol=1e-5)


def test_add_noise_is_grey_white_and_independent_between_images(device):
    rows = [(2, 0), (6, pixel_ops.NOISE_OFFSET_COUNT - 1)]
    noise = apply_operation(pixel_ops.add_noise, rows, device, np.full_like(IMAGES, 100)) - 100
    assert noise.std((1, 2, 3)) == pytest.approx([2, 6], rel=0.05)
    assert (noise == noise[..., :1]).all()
    series = [noise[0, 1:, :, 0], noise[0, :-1, :, 0], noise[1, 1:, :, 0]]
    assert_allclose(np.corrcoef([values.ravel() for values in series]), np.eye(3), atol=0.08)
