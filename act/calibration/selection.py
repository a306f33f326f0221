"""Comparison of calibrations, with each other and by how well they align a few pairs."""

from collections.abc import Iterable, Sequence

import numpy as np

from act.calibration.camera_modes import Calibration, CameraMode
from act.calibration.projection import unproject_points, warp_perspective
from act.calibration.registration import (
    AlignmentResult,
    ImagePair,
    make_patch_centres,
    measure_alignment,
)
from act.structures.size import get_image_size

COMPARISON_PAIR_COUNT = 3
_NEGLIGIBLE_OFFSET_FRACTION = 1 / 250  # of the IR image's width


def get_negligible_offset(mode: CameraMode) -> float:
    """Return the offset, in IR pixels, that a good calibration may leave."""
    return _NEGLIGIBLE_OFFSET_FRACTION * mode.ir_size[0]


def measure_calibrated_alignment(pair: ImagePair, calibration: Calibration) -> AlignmentResult:
    """Measure the alignment of two camera images, (H, W, 3) uint8, under `calibration`."""
    rgb, ir = pair
    rescaled = calibration.rescale_to(CameraMode(get_image_size(rgb), get_image_size(ir)))
    # Without the fill colour of a reference frame, whose edge would match in both images.
    warped = warp_perspective(rgb, np.array(rescaled.matrix), rescaled.ir_size, rescaled.lens)
    return measure_alignment(warped, ir)


def measure_median_offset(pairs: Sequence[ImagePair], calibration: Calibration) -> float:
    """Return the median offset in IR pixels that `calibration` leaves in `pairs`.

    It is infinite if most detailed pairs do not match, and NaN if no pair has enough detail.
    """
    alignments = (measure_calibrated_alignment(pair, calibration) for pair in pairs)
    offsets = [
        np.inf if offset is None else offset
        for offset, is_misaligned in alignments
        if offset is not None or is_misaligned
    ]
    return float(np.median(offsets)) if offsets else np.nan


def select_calibration(
    pairs: Sequence[ImagePair], candidates: Sequence[Calibration]
) -> tuple[Calibration, float] | None:
    """Return the candidate that aligns `pairs` best and its offset, or None if none matches."""
    offsets = ((candidate, measure_median_offset(pairs, candidate)) for candidate in candidates)
    finite_offsets = (item for item in offsets if np.isfinite(item[1]))
    return min(finite_offsets, key=lambda item: item[1], default=None)


def drop_equivalent_calibrations(
    calibrations: Iterable[Calibration], mode: CameraMode
) -> list[Calibration]:
    """Keep only the first of calibrations that map the images of `mode` almost equally."""
    ir_points = make_patch_centres(mode.ir_size, column_count=5, row_count=4)
    distinct: list[Calibration] = []
    for calibration in calibrations:
        rescaled = calibration.rescale_to(mode)
        rgb_points = unproject_points(ir_points, np.array(rescaled.matrix), rescaled.lens)
        errors = (
            other.rescale_to(mode).project_points(rgb_points) - ir_points for other in distinct
        )
        if all(np.abs(error).max() > get_negligible_offset(mode) for error in errors):
            distinct.append(calibration)
    return distinct
