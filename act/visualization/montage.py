"""Montages of images under a class legend. Every image is (H, W, 3) uint8 in RGB order."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from act.structures import Labels, Pair
from act.visualization.boxes import draw_boxes, get_class_colour, mark_boxes

# In pixels.
_TILE_GAP = 4
_LEGEND_HEIGHT = 22
_LEGEND_SPACING = 16
_FONT_SIZE = 14


def downscale_pair(pair: Pair, max_side_length: int) -> Pair:
    """Return `pair`, downscaled if its width or height exceeds `max_side_length` pixels."""
    scale = min(max_side_length / max(pair.size), 1)
    width, height = (max(round(scale * length), 1) for length in pair.size)
    return pair.apply_resize(width, height)


def _load_font() -> ImageFont.FreeTypeFont:
    matplotlib = find_spec("matplotlib")  # it ships the font, and is slow to import
    assert matplotlib and matplotlib.origin
    path = Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(path, _FONT_SIZE)


@lru_cache(maxsize=4)
def _draw_legend(classes: tuple[str, ...], title: str) -> np.ndarray:
    """Return one line of text: each class name in its colour, and then `title`."""
    font = _load_font()
    texts = (*classes, title)
    lefts = np.cumsum([_TILE_GAP, *(font.getlength(text) + _LEGEND_SPACING for text in texts)])
    legend = Image.new("RGB", (int(lefts[-1]), _LEGEND_HEIGHT))
    canvas = ImageDraw.Draw(legend)
    for index, text in enumerate(texts):
        colour = get_class_colour(index) if index < len(classes) else "white"
        canvas.text((lefts[index], 3), text, colour, font)
    return np.asarray(legend)


def make_montage(
    rows: Iterable[Iterable[np.ndarray]], classes: Sequence[str], title: str = ""
) -> np.ndarray:
    """Arrange images in a grid, under a legend of the class colours and a title.

    Args:
        rows: The images of each row, such as `itertools.batched(images, column_count)`. They may
            differ in size: every cell fits the largest.
        classes: The class names, in the order of their indices.
        title: Text that follows the class names.
    """
    grid = [list(row) for row in rows]
    legend = _draw_legend(tuple(classes), title)
    cell_height = max(image.shape[0] for row in grid for image in row) + _TILE_GAP
    cell_width = max(image.shape[1] for row in grid for image in row) + _TILE_GAP
    width = max(cell_width * max(map(len, grid)), legend.shape[1])
    montage = np.zeros((_LEGEND_HEIGHT + cell_height * len(grid), width, 3), np.uint8)
    montage[:_LEGEND_HEIGHT, : legend.shape[1]] = legend
    for row_index, row in enumerate(grid):
        top = _LEGEND_HEIGHT + row_index * cell_height
        for column_index, image in enumerate(row):
            left = column_index * cell_width
            montage[top : top + image.shape[0], left : left + image.shape[1]] = image
    return montage


def draw_comparison(
    images: Sequence[np.ndarray],
    detections: Labels,
    labels: Sequence[Labels],
    classes: Sequence[str],
    title: str,
    marks: Sequence[Mapping[str, np.ndarray]] = ({}, {}),
) -> np.ndarray:
    """Return a montage of a pair with its detections, above the same pair with its labels.

    Args:
        images: The RGB and the IR image.
        detections: The predicted boxes, which are drawn on both images.
        labels: The ground truth of each image.
        classes: The class names, in the order of their indices.
        title: The start of the montage's title.
        marks: For the upper and the lower row, the boxes (N, 5) to circle, by their caption.
    """
    rows = [
        [draw_boxes(image, detections) for image in images],
        list(map(draw_boxes, images, labels)),
    ]
    for row, row_marks in zip(rows, marks, strict=True):
        for image, (caption, boxes) in itertools.product(row, row_marks.items()):
            mark_boxes(image, boxes, caption)
    return make_montage(rows, classes, f"{title}; detections above, labels below")
