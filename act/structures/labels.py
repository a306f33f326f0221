"""The labelled objects of one image."""

from dataclasses import dataclass, field

import numpy as np

IGNORED = -1  # the class index of a region that is neither object nor background


def transform_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply an affine `matrix`, (2, 3) or (3, 3), to boxes (N, 5).

    Unequal scales map a rotated box to a parallelogram. The result keeps its long axis and area.

    Returns:
        (N, 5) float32, with `w` the longer edge and angles in [-45°, 135°).
    """
    (a, b, shift_x), (c, d, shift_y) = matrix[:2].tolist()
    x, y, w, h, angle = boxes.astype(np.float64).T
    angle = angle + (w < h) * (np.pi / 2)
    cos, sin = np.cos(angle), np.sin(angle)
    axis_x, axis_y = a * cos + b * sin, c * cos + d * sin
    axis_scale = np.hypot(axis_x, axis_y)
    length = np.maximum(w, h) * axis_scale
    breadth = np.minimum(w, h) * abs(a * d - b * c) / axis_scale
    angle = np.arctan2(axis_y, axis_x) + (length < breadth) * (np.pi / 2)
    columns = [
        a * x + b * y + shift_x,
        c * x + d * y + shift_y,
        np.maximum(length, breadth),
        np.minimum(length, breadth),
        (angle + np.pi / 4) % np.pi - np.pi / 4,
    ]
    return np.array(columns, np.float32).T.copy()


@dataclass(frozen=True)
class Labels:
    """The boxes of one image, and their classes. Indexing selects, and `+` concatenates.

    Attributes:
        boxes: (N, 5) float32 in pixels and radians, as `act.ops` defines them.
        classes: (N) int64 class indices, or `IGNORED`.
    """

    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 5), np.float32))
    classes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, index: np.ndarray | slice) -> "Labels":
        return Labels(self.boxes[index], self.classes[index])

    def __add__(self, other: "Labels") -> "Labels":
        return Labels(
            np.concatenate([self.boxes, other.boxes]), np.concatenate([self.classes, other.classes])
        )

    @property
    def objects(self) -> "Labels":
        """These labels without the ignored regions."""
        return self[self.classes != IGNORED]

    @property
    def corners(self) -> np.ndarray:
        """The corners (N, 4, 2) of the boxes in pixels, clockwise on screen."""
        x, y, w, h, angle = self.boxes.T[..., None]
        # As complex numbers, which a product rotates.
        diagonals = (w * [-1, 1, 1, -1] + 1j * h * [-1, -1, 1, 1]) * np.exp(1j * angle)
        points = x + 1j * y + diagonals / 2
        return np.stack([points.real, points.imag], -1).astype(np.float32)

    def apply_affine(self, matrix: np.ndarray) -> "Labels":
        """Return these labels under an affine `matrix`, as `transform_boxes` maps them."""
        return Labels(transform_boxes(self.boxes, matrix), self.classes) if self else self

    def apply_translation(self, x: float, y: float) -> "Labels":
        """Return these labels shifted by (x, y) pixels."""
        return Labels(self.boxes + np.array([x, y, 0, 0, 0], np.float32), self.classes)

    def clip_to_image(self, width: int, height: int) -> "Labels":
        """Return the labels of an image of this size. No box changes its shape.

        A box whose centre is outside the image becomes `IGNORED`. One whose centre is outside by
        half its diagonal or more is dropped.
        """
        if not self:
            return self
        half_size = width / 2, height / 2
        distances_outside = (np.abs(self.boxes[:, :2] - half_size) - half_size).max(1)
        classes = np.where(distances_outside > 0, IGNORED, self.classes)
        return Labels(self.boxes, classes)[distances_outside < np.hypot(*self.boxes[:, 2:4].T) / 2]
