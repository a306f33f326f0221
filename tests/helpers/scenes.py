"""Small labels and pairs, and reference geometry from shapely."""

import numpy as np
import shapely
import shapely.affinity
from hypothesis import strategies as st

from act.structures import Labels, Pair
from act.structures.scene_prior import ScenePrior

CLASSES = ["car", "van", "truck"]

BOX_STRATEGY = st.tuples(
    st.floats(20, 80), st.floats(20, 80), st.floats(2, 60), st.floats(2, 60), st.floats(-7, 7)
)


def to_polygon(box):
    """Convert (cx, cy, w, h, angle) to a shapely polygon."""
    x, y, w, h, angle = map(float, box)
    axis_aligned = shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    return shapely.affinity.rotate(axis_aligned, angle, use_radians=True)


def compute_polygon_iou(a, b):
    """Return the IoU of two shapely polygons."""
    intersection = shapely.intersection(a, b, grid_size=1e-9).area
    return intersection / (a.area + b.area - intersection)


def make_labels(*rows):
    """Build labels from rows of (cx, cy, w, h, angle, class index)."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Labels(table[:, :5], table[:, 5].astype(np.int64))


def make_prior(occupancy=((1, 1), (1, 1)), night=False, rgb=1.0, ir=1.0):
    """Build a scene prior. `rgb` and `ir` are the reliabilities."""
    return ScenePrior(np.array(occupancy, float), night, rgb, ir)


def make_pair(rgb_labels, ir_labels, size=(96, 64), prior=None):
    """Build a black pair in which every box is filled with white."""
    width, height = size
    x, y = np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)
    images = np.zeros((2, height, width, 3), np.uint8)
    for image, labels in zip(images, (rgb_labels, ir_labels), strict=True):
        for box in labels.boxes:
            image[shapely.contains_xy(to_polygon(box), x, y)] = 255
    return Pair("painted", *images, rgb_labels, ir_labels, prior)


def compute_centroid(image):
    """Return the (x, y) centroid of an image's first channel, in pixels."""
    rows, columns = np.indices(image.shape[:2]) + 0.5
    weights = image[..., 0].astype(float)
    return np.array([np.average(columns, weights=weights), np.average(rows, weights=weights)])
