import numpy as np
import pytest

from act.config.viewpoint import is_nadir_view
from act.structures import Labels

FOCAL_LENGTH, HEIGHT = 760, 512


def photograph_vehicles(rng, tilt_degrees, count):
    """Return labels whose sizes are those of a pinhole camera above level ground."""
    rows = rng.uniform(0, HEIGHT, count)
    tilt = np.radians(tilt_degrees)
    inverse_depths = np.cos(tilt) + np.sin(tilt) * (rows - HEIGHT / 2) / FOCAL_LENGTH
    classes = (rows < 100).astype(np.int64)  # trucks keep to the top of the image
    metres = np.where(classes, 12, 4.5) * rng.lognormal(0, 0.1, count)
    lengths = FOCAL_LENGTH * metres * inverse_depths / rng.uniform(60, 200)
    boxes = np.stack([rng.uniform(0, 640, count), rows, lengths, lengths / 2.5, 0 * rows], 1)
    return Labels(boxes.astype(np.float32), classes)


@pytest.mark.parametrize(
    ("tilt_degrees", "image_count", "object_count", "expected"),
    [(0, 30, 5, True), (5, 30, 5, True), (35, 30, 5, False), (0, 2, 4, False), (0, 50, 1, False)],
)
@pytest.mark.parametrize("seed", range(3))
def test_is_nadir_view(seed, tilt_degrees, image_count, object_count, expected):
    rng = np.random.default_rng(seed)
    labels = [photograph_vehicles(rng, tilt_degrees, object_count) for _ in range(image_count)]
    assert is_nadir_view(labels, [HEIGHT] * image_count) is expected
