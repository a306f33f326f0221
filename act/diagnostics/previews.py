"""The preview images that `act check` writes."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from act.datasets.source import PairSource
from act.formats.images import write_image
from act.structures import Labels, Pair
from act.visualization.boxes import draw_boxes
from act.visualization.montage import downscale_pair, make_montage

_MAX_TILE_SIZE = 800  # pixels
_MAX_TITLE_LENGTH = 200
_EDGE_COLOUR = (255, 0, 255)


def write_pair_preview(path: Path, source: PairSource, stems: Sequence[str]) -> None:
    """Write a montage of the pairs as training reads them, RGB beside IR, with their labels."""
    has_both_modalities = len(source.preprocessor.modalities) == 2
    tiles = []
    for stem in stems:
        labels = source.labels(stem) if source.has_labels(stem) else (Labels(), Labels())
        pair = downscale_pair(Pair(stem, *source.images(stem), *labels), _MAX_TILE_SIZE)
        if has_both_modalities:
            tiles.append(draw_boxes(pair.rgb, pair.rgb_labels))
        tiles.append(draw_boxes(pair.ir, pair.ir_labels))
    title = "grey: ignored.  " + ", ".join(stems)[:_MAX_TITLE_LENGTH]
    write_image(path, make_montage(itertools.batched(tiles, 4), source.classes, title))


def _draw_ir_edges(rgb: np.ndarray, ir: np.ndarray) -> np.ndarray:
    """Return the downscaled RGB image with the strongest edges of the IR image drawn on it."""
    pair = downscale_pair(Pair("", rgb, ir), _MAX_TILE_SIZE)
    blurred = cv2.GaussianBlur(pair.ir, (0, 0), 1.2)
    threshold = float(np.percentile(np.abs(cv2.Sobel(blurred, cv2.CV_16S, 1, 0)), 95)) + 8
    overlay = pair.rgb.copy()
    overlay[cv2.Canny(blurred, threshold, 2 * threshold) > 0] = _EDGE_COLOUR
    return overlay


def write_overlay_preview(path: Path, pairs: Iterable[Sequence[np.ndarray]], title: str) -> None:
    """Write a montage that shows the alignment of preprocessed (RGB, IR) image pairs."""
    tiles = [_draw_ir_edges(rgb, ir) for rgb, ir in pairs]
    title = f"IR's edges over RGB: {title[:_MAX_TITLE_LENGTH]}"
    write_image(path, make_montage(itertools.batched(tiles, 3), [], title))
