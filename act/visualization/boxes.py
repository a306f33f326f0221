"""Rendering of rotated boxes on an image."""

import colorsys
import itertools
import math
from collections.abc import Sequence

import cv2
import numpy as np

from act.structures import IGNORED, Labels

_CLASS_COLOURS = (
    (77, 175, 74),
    (255, 127, 0),
    (228, 26, 28),
    (55, 126, 184),
    (230, 210, 0),
    (152, 78, 163),
    (247, 129, 191),
    (166, 86, 40),
)
_IGNORED_COLOUR = (170, 170, 170)
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_SUBPIXEL_BITS = 4
_MARK_MARGIN = 3  # in pixels


def get_class_colour(class_index: int) -> tuple[int, ...]:
    """Return the (red, green, blue) colour of a class. `IGNORED` is grey."""
    if class_index == IGNORED:
        return _IGNORED_COLOUR
    if class_index < len(_CLASS_COLOURS):
        return _CLASS_COLOURS[class_index]
    hue = class_index * _GOLDEN_RATIO % 1  # which never repeats, and separates close indices
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(hue, 0.6, 0.9))


def format_class_colour(class_index: int) -> str:
    """Return the colour of a class as "#rrggbb"."""
    return "#" + bytes(get_class_colour(class_index)).hex()


def draw_boxes(image: np.ndarray, labels: Labels, scores: np.ndarray | None = None) -> np.ndarray:
    """Return a copy of `image` with the outline of each box, in the colour of its class.

    Args:
        image: (H, W, 3) uint8 in RGB order.
        labels: N boxes, in pixels of `image`.
        scores: (N) from 0 to 1. Each is written above its box, in percent.
    """
    image = np.array(image, order="C")
    corners = labels.corners
    # OpenCV takes fixed-point coordinates, in which pixel centres are integers.
    fixed_point_corners = np.rint((corners - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    for class_index in np.unique(labels.classes):
        outlines = list(fixed_point_corners[labels.classes == class_index])
        colour = get_class_colour(class_index)
        cv2.polylines(image, outlines, True, colour, 1, cv2.LINE_AA, shift=_SUBPIXEL_BITS)
    if scores is not None:
        origins = (corners.min(1) - (0, 2)).astype(int).tolist()
        for origin, class_index, score in zip(origins, labels.classes, scores, strict=True):
            colour = get_class_colour(class_index)
            cv2.putText(image, f"{100 * score:.0f}", origin, cv2.FONT_HERSHEY_PLAIN, 0.7, colour)
    return image


def draw_outlined_text(
    image: np.ndarray, text: str, origin: Sequence[int], font_scale: float
) -> None:
    """Draw ASCII `text` in place, in white with a black outline, from its bottom left `origin`."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    for shift_x, shift_y in itertools.product((-1, 1), repeat=2):
        shifted = origin[0] + shift_x, origin[1] + shift_y
        cv2.putText(image, text, shifted, font, font_scale, (0, 0, 0), 1, cv2.LINE_AA)
    cv2.putText(image, text, origin, font, font_scale, (255, 255, 255), 1, cv2.LINE_AA)


def mark_boxes(image: np.ndarray, boxes: np.ndarray, text: str) -> None:
    """Circle each of `boxes` (N, 5) in place, in white, which no class has, and caption it."""
    for x, y, width, height, _ in boxes.tolist():
        radius = round(math.hypot(width, height) / 2) + _MARK_MARGIN
        for colour, thickness in (((0, 0, 0), 3), ((255, 255, 255), 1)):
            cv2.circle(image, (round(x), round(y)), radius, colour, thickness, cv2.LINE_AA)
        origin = max(round(x) - radius, 0), max(round(y) - radius - _MARK_MARGIN, 10)
        draw_outlined_text(image, text, origin, 0.4)
