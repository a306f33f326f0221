"""Splitting a large image into overlapping tiles, and merging the tiles' detections."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from act.formats.limits import MAX_BOXES_PER_IMAGE
from act.structures.detections import Detections
from act.structures.size import Size

# Both are fractions of a tile's shorter side.
_OVERLAP_FRACTION = 0.25  # an object up to this long lies entirely in the tile that owns it
_SEAM_FRACTION = 0.03  # a centre this close to a seam may be predicted on either side of it


class TileInterval(NamedTuple):
    """A tile's extent along one axis, in pixels of the image.

    The tile owns the objects whose centres lie between its seams, `low` and `high`.
    """

    start: int
    length: int
    low: float = -math.inf
    high: float = math.inf


type Tile = tuple[TileInterval, TileInterval]  # along x and along y


def _compute_intervals(image_length: int, tile_length: int, overlap: float) -> list[TileInterval]:
    if image_length <= tile_length:
        return [TileInterval(0, image_length)]
    tile_count = math.ceil((image_length - overlap) / (tile_length - overlap))
    starts = np.rint(np.linspace(0, image_length - tile_length, tile_count)).astype(int)
    seams = [-math.inf, *((starts[1:] + starts[:-1] + tile_length) / 2).tolist(), math.inf]
    return [
        TileInterval(int(start), tile_length, seams[index], seams[index + 1])
        for index, start in enumerate(starts)
    ]


def compute_tiles(image_size: Size, tile_size: Size) -> list[Tile]:
    """Return overlapping tiles of at most `tile_size` that cover an image, in row-major order."""
    overlap = _OVERLAP_FRACTION * min(tile_size)
    columns = _compute_intervals(image_size[0], tile_size[0], overlap)
    rows = _compute_intervals(image_size[1], tile_size[1], overlap)
    return [(column, row) for row in rows for column in columns]


def merge_tile_detections(tiles: Sequence[tuple[Tile, Detections]], nms_iou: float) -> Detections:
    """Merge the tiles' detections, all in pixels of the image, in descending order of score.

    Each tile contributes the detections that it owns. NMS runs only near the seams, where two
    tiles may have detected the same object.
    """
    if len(tiles) == 1:
        return tiles[0][1]
    interior, near_seam = [], []
    for tile, detections in tiles:
        low, high = np.array([(interval.low, interval.high) for interval in tile]).T
        centres = detections.boxes[:, :2]
        depth = np.minimum(centres - low, high - centres).min(1)  # negative outside the seams
        margin = _SEAM_FRACTION * min(interval.length for interval in tile)
        interior.append(detections.select(depth > 3 * margin))
        near_seam.append(detections.select((depth > -margin) & (depth <= 3 * margin)))
    merged = [*interior, Detections.concatenate(near_seam).apply_nms(nms_iou)]
    return Detections.concatenate(merged).sort_by_score().select(slice(MAX_BOXES_PER_IMAGE))
