"""Inferring the conventions that label files do not state, from the statistics of all boxes."""

from collections.abc import Iterable, Sequence

import numpy as np

from act.formats.annotations.base import (
    COLUMN_COUNT,
    FLAGS_COLUMN,
    UNITLESS,
    ImageAnnotations,
    is_difficult_flag,
    parse_difficult_flag,
)
from act.structures.size import Size


def stack_annotation_rows(annotations: Sequence[ImageAnnotations]) -> tuple[np.ndarray, np.ndarray]:
    """Return all rows (N, COLUMN_COUNT) float32, and each row's index (N,) into `annotations`."""
    rows = np.frombuffer(b"".join([image.rows for image in annotations]), np.float32)
    image_indices = np.repeat(np.arange(len(annotations)), [*map(len, annotations)])
    return rows.reshape(-1, COLUMN_COUNT), image_indices


def has_unitless_angle(rows: np.ndarray) -> np.ndarray:
    """Return whether each of `rows` (N, COLUMN_COUNT) has a non-zero angle without a unit."""
    return (rows[:, FLAGS_COLUMN].astype(int) & UNITLESS > 0) & (rows[:, 4] != 0)


def infer_angle_unit(annotations: Sequence[ImageAnnotations]) -> str | None:
    """Return the unit of `<robndbox>` angles: "radians", "degrees", or None if it is ambiguous.

    roLabelImg writes radians, and other tools write degrees in the same element.
    """
    rows, image_indices = stack_annotation_rows(annotations)
    is_unitless = has_unitless_angle(rows)
    angles, image_indices = rows[is_unitless, 4], image_indices[is_unitless]
    if degree_image_count := len(np.unique(image_indices[np.abs(angles) > 2 * np.pi + 0.01])):
        # If many files have only small angles, two tools may have been used.
        return "degrees" if degree_image_count >= 2 / 3 * len(np.unique(image_indices)) else None
    return "radians" if not len(angles) or (angles % 1).any() else None


def compute_uniform_scale(stated_size: Size, image_size: Size) -> float | None:
    """Return the factor from `stated_size` to `image_size`, or None if their shapes differ."""
    scale = image_size[0] / stated_size[0]
    rounding_tolerance = max(1, scale)
    return scale if abs(stated_size[1] * scale - image_size[1]) <= rounding_tolerance else None


def infer_annotated_size(
    annotations: Sequence[ImageAnnotations], sizes: Sequence[tuple[Size, Size]]
) -> int | None:
    """Return the index, 0 or 1, of the size that the boxes' centres fit, or None if ambiguous.

    Args:
        annotations: The annotations of each pair, in pixels.
        sizes: Two candidates for the (width, height) of each pair's annotated image.
    """
    rows, image_indices = stack_annotation_rows(annotations)
    if not len(rows):
        return None
    extents = np.reshape(sizes, (-1, 2, 2))[image_indices]  # (N, candidate, axis)
    inside_fractions = (rows[:, None, :2] <= extents).all(2).mean(0)
    log_areas = np.log(extents.prod(2)).sum(0)
    smaller, larger = np.argsort(log_areas)
    if inside_fractions[larger] > 0.98 and inside_fractions[smaller] < 0.9:
        return int(larger)
    # Centres within the smaller image are within the larger one too. The product of the area
    # ratios is the probability that all of them lie there by chance.
    if inside_fractions[smaller] > 0.98 and log_areas[smaller] - log_areas[larger] < np.log(1e-3):
        return int(smaller)
    return None


def has_difficult_column(annotations: Iterable[ImageAnnotations]) -> bool:
    """Return whether any DOTA line ends in the flag 0, as most lines with that column do."""
    suffixes = {suffix for image in annotations for suffix in image.name_suffixes if suffix}
    return any(
        is_difficult_flag(suffix) and not parse_difficult_flag(suffix) for suffix in suffixes
    )
