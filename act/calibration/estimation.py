"""Estimation of a camera mode's calibration, lens included, from a few of its pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from act.calibration.camera_modes import Calibration, CameraMode
from act.calibration.projection import unproject_points, warp_perspective
from act.calibration.registration import (
    FINE_WIDTH,
    MIN_CORRELATION,
    PATCH_RADIUS,
    ImagePair,
    compute_edge_directions,
    estimate_homography,
    estimate_local_offsets,
    make_patch_centres,
    resize_to_width,
)
from act.calibration.rig_fit import Matches, RigFit, select_rig_model
from act.structures.pair import make_affine
from act.structures.size import get_image_size

ESTIMATION_PAIR_COUNT = 12

# Lengths are in pixels of IR images that are at most `FINE_WIDTH` wide.
_SEARCH_RADII = (24, 12, 6)
_INLIER_DISTANCE = 3.0
_MIN_PAIR_MATCH_COUNT = 6
_MIN_MATCH_COUNT = 12
_HOMOGRAPHY_PAIR_COUNT = 6

# The search for each pair's own translation, on images that are `_TRANSLATION_WIDTH` wide.
_TRANSLATION_WIDTH = 160
_TRANSLATION_SEARCH_RADIUS = 30
_MIN_TRANSLATION_CORRELATION = 0.1
_MIN_MAJORITY_FRACTION = 0.75


class CalibrationEstimate(NamedTuple):
    """An estimated calibration, and the evidence for it.

    Attributes:
        calibration: For the sizes of the images that it was estimated from, or smaller ones.
        matches: The inliers, in the pixels of `calibration`.
        pair_count: The number of pairs, including those without matches.
    """

    calibration: Calibration
    matches: Matches
    pair_count: int

    def measure_errors(self, calibration: Calibration) -> np.ndarray:
        """Return each pair's mean error (P) under any `calibration`; NaN without matches."""
        rgb_points, ir_points, pair_indices = self.matches
        projected = calibration.rescale_to(self.calibration.mode).project_points(rgb_points)
        distances = np.linalg.norm(projected - ir_points, axis=1)
        sums = np.bincount(pair_indices, distances, self.pair_count)
        counts = np.bincount(pair_indices, minlength=self.pair_count)
        return sums / np.where(counts, counts, np.nan)

    def export_calibration(self, mode: CameraMode) -> Calibration:
        """Return the calibration for `mode`, rounded to the digits that a data file needs."""
        return self.calibration.rescale_to(mode).round_values()


def _estimate_translation(rgb: np.ndarray, ir: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Return the shift (2) in IR pixels that remains in one pair, or 0 if none is evident."""
    small_ir = resize_to_width(ir, _TRANSLATION_WIDTH)
    size = get_image_size(small_ir)
    small = calibration.rescale_to(CameraMode(calibration.rgb_size, size))
    offsets, correlations = estimate_local_offsets(
        compute_edge_directions(warp_perspective(rgb, np.array(small.matrix), size, small.lens)),
        compute_edge_directions(small_ir),
        np.array([size]) // 2,
        max(min(size) * 2 // 5, 1),
        _TRANSLATION_SEARCH_RADIUS,
    )
    is_evident = correlations[0] > _MIN_TRANSLATION_CORRELATION
    return offsets[0] * is_evident * ir.shape[1] / size[0]


def _match_pairs(
    rgb_images: Sequence[np.ndarray], ir_edges: Sequence[np.ndarray], fit: RigFit, radius: int
) -> Matches:
    """Match a grid of patches in each pair, within `radius` pixels of where `fit` maps them."""
    (rgb_size, ir_size), lens = fit.calibration.mode, fit.calibration.lens
    centres = make_patch_centres(ir_size, column_count=9, row_count=7).round()
    # A patch that covers much of a small image would average out its distortion.
    patch_radius = min(max(ir_size[0] // 9, PATCH_RADIUS // 2), PATCH_RADIUS)
    matches = []
    for index, (x, y) in enumerate(fit.translations):
        matrix = make_affine(x=x, y=y) @ np.array(fit.calibration.matrix)
        warped = warp_perspective(rgb_images[index], matrix, ir_size, lens)
        offsets, correlations = estimate_local_offsets(
            compute_edge_directions(warped), ir_edges[index], centres, patch_radius, radius
        )
        rgb_points = unproject_points(centres, matrix, lens)
        is_in_rgb = ((rgb_points > 0) & (rgb_points < rgb_size)).all(1)
        candidates = Matches(rgb_points, centres + offsets, np.full(len(centres), index))
        matches.append(candidates.select_rows(is_in_rgb & (correlations > MIN_CORRELATION)))
    return Matches(*map(np.concatenate, zip(*matches, strict=True)))


def _drop_sparse_pairs(matches: Matches) -> Matches:
    """Drop the pairs with so few matches that their own translation could explain false ones."""
    counts = np.bincount(matches.pair_indices)[matches.pair_indices]
    return matches.select_rows(counts >= _MIN_PAIR_MATCH_COUNT)


def _find_common_translation(translations: np.ndarray) -> np.ndarray:
    """Return the mean (2) of a clear majority of `translations` (P, 2), or else of all of them.

    Shutter lag changes sign with the direction of flight, so the rig itself lies between them.
    """
    distances = np.linalg.norm(translations - np.median(translations, 0), axis=1)
    is_typical = distances < _INLIER_DISTANCE
    has_majority = is_typical.mean() >= _MIN_MAJORITY_FRACTION
    return (translations[is_typical] if has_majority else translations).mean(0)


def refine_calibration(
    pairs: Sequence[ImagePair], initial: Calibration
) -> CalibrationEstimate | None:
    """Refine a calibration that is roughly right, or return None if too few patches match.

    Args:
        pairs: RGB and IR images, (H, W, 3) uint8, with one size for each modality.
        initial: A calibration that fits those sizes.
    """
    rgb_images = [rgb for rgb, _ in pairs]
    ir_images = [resize_to_width(ir, min(FINE_WIDTH, ir.shape[1])) for _, ir in pairs]
    initial = initial.rescale_to(CameraMode(*map(get_image_size, (rgb_images[0], ir_images[0]))))
    translations = [
        _estimate_translation(rgb, ir, initial)
        for rgb, ir in zip(rgb_images, ir_images, strict=True)
    ]
    fit = RigFit(initial, np.array(translations))
    ir_edges = [compute_edge_directions(ir) for ir in ir_images]
    for radius in _SEARCH_RADII:
        matches = _drop_sparse_pairs(_match_pairs(rgb_images, ir_edges, fit, radius))
        if len(matches.pair_indices) < _MIN_MATCH_COUNT:
            return None
        fit = select_rig_model(fit, matches)
    is_inlier = np.linalg.norm(fit.compute_residuals(matches), axis=1) < _INLIER_DISTANCE
    inliers = _drop_sparse_pairs(matches.select_rows(is_inlier))
    if len(inliers.pair_indices) < _MIN_MATCH_COUNT:
        return None
    x, y = _find_common_translation(fit.translations[np.unique(inliers.pair_indices)])
    matrix = make_affine(x=x, y=y) @ np.array(fit.calibration.matrix)
    calibration = Calibration.from_array(matrix, initial.mode, fit.calibration.distortion)
    return CalibrationEstimate(calibration, inliers, len(pairs))


def measure_contrast(image: np.ndarray) -> float:
    """Return the standard deviation of an image's thumbnail, to which noise adds little."""
    return float(cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA).mean(2).std())


def estimate_calibration(pairs: Sequence[ImagePair]) -> CalibrationEstimate | None:
    """Estimate a calibration with no initial value. `pairs` is as in `refine_calibration`."""
    ranked_pairs = sorted(pairs, key=lambda pair: measure_contrast(pair[0]))
    if not pairs or (matrix := estimate_homography(ranked_pairs[-_HOMOGRAPHY_PAIR_COUNT:])) is None:
        return None
    mode = CameraMode(*map(get_image_size, pairs[0]))
    return refine_calibration(pairs, Calibration.from_array(matrix, mode))
