"""Synthetic aerial image pairs with enough edges for registration."""

import cv2
import numpy as np

from tests.helpers.datasets import write_file

# Points of an 800×600 RGB image, at which homographies are compared.
CONTROL_POINTS = np.array([[200.0, 130], [600, 150], [400, 300], [190, 430], [620, 460]])


def make_aerial_pair(seed):
    """Return aligned 800×600 RGB and IR images of rectangles with uncorrelated intensities."""
    rng = np.random.default_rng(seed)
    rgb, ir = np.full((2, 600, 800, 3), 120, np.uint8)
    for _ in range(300):
        box = rng.uniform(0, (800, 600)), rng.uniform(10, 70, 2), rng.uniform(0, 180)
        polygons = [cv2.boxPoints(box).astype(np.int32)]
        cv2.fillPoly(rgb, polygons, rng.uniform(30, 250, 3).tolist(), cv2.LINE_AA)
        cv2.fillPoly(ir, polygons, [rng.uniform(30, 250)] * 3, cv2.LINE_AA)
    return rgb, ir


def make_camera_pair(seed, x=-40, y=-22, scale=0.6, rgb_height=300, k1=0.0):
    """Return an RGB image of width 400, and a 160×128 IR image that sees a part of it.

    `get_camera_matrix` of the same arguments maps RGB to IR, before the barrel distortion that the
    coefficient `k1` removes.
    """
    rgb, ir = (image[:rgb_height, :400] for image in make_aerial_pair(seed))
    vectors = np.indices((128, 160))[::-1].transpose(1, 2, 0) + 0.5 - (80, 64)
    factors = 1 + k1 * np.sum(vectors**2, -1, keepdims=True) / (80**2 + 64**2)
    points = (vectors * factors + (80 - x, 64 - y)) / scale - 0.5
    return rgb, cv2.remap(ir, points.astype(np.float32), None, cv2.INTER_LINEAR)


def get_camera_matrix(x=-40, y=-22, scale=0.6):
    return [[scale, 0, x], [0, scale, y], [0, 0, 1]]


def write_pairs(root, pairs_by_stem):
    for stem, images in pairs_by_stem.items():
        for modality, image in zip(("rgb", "ir"), images, strict=True):
            write_file(root / modality / f"{stem}.png", image)
