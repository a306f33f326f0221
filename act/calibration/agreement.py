"""A fast test of whether the two images of a pair show the same scene, and where."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from act.calibration.registration import (
    MIN_CORRELATION,
    compute_edge_directions,
    estimate_local_offsets,
)
from act.structures.pair import find_padding, make_affine
from act.structures.size import Size, get_image_size

_COARSE_PIXEL_COUNT = 160 * 128
_MIN_COARSE_SIDE_LENGTH = 64
# The correlation peak, in standard deviations. Unrelated images stay below 6.5 at every offset,
# and mostly below 4 near a given one. Nearly all registered pairs exceed both thresholds.
CLEAR_SIGNIFICANCE = 7.0
_MIN_SIGNIFICANCE = 4.5
_CENTRAL_RADIUS = 2  # in coarse pixels, as are the next three
_PATCH_RADIUS = 20
_SEARCH_RADIUS = 8
_MIN_TOLERANCE = 2.5
_TOLERANCE_PIXELS = 10  # in pixels of the pair: a detector has seen such offsets in training
_CORNER_TOLERANCE_FACTOR = 1.3  # a zoom or a rotation displaces most of the image less
_MIN_PATCH_COUNT = 4

_MAX_DARK_LEVEL = 25
_MIN_DETAIL = 2.5  # in grey levels: the mean difference of a coarse pixel from its neighbourhood
_MAX_FLAT_DEVIATION = 3  # the grey levels by which compression makes a uniform area vary
_MAX_FLAT_FRACTION = 0.8
_MIN_STRUCTURE_RATIO = 0.4  # of the deviation after and before 4×4 averaging: white noise has 0.25


class Agreement(NamedTuple):
    """How the RGB image of a pair relates to the IR image.

    Attributes:
        significance: The height of the edges' correlation peak, in standard deviations.
        correction: The similarity (3, 3) from RGB to IR pixels, if the images match, but are
            further apart than a detector tolerates.
        max_offset: An upper bound of the translation between the images, in pixels.
    """

    significance: float
    correction: np.ndarray | None = None
    max_offset: float = math.inf

    @property
    def is_matched(self) -> bool:
        """Whether both images show the same scene, at about the same scale and rotation."""
        return self.significance >= _MIN_SIGNIFICANCE


def has_signal(image: np.ndarray) -> bool:
    """Return whether `image` (H, W, 3) shows a scene: not noise, or a message on a flat colour."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    values = grey[::4, ::4][~find_padding(np.ascontiguousarray(image[::4, ::4]))]
    if not values.size:
        return False
    if (abs(values - np.median(values)) <= _MAX_FLAT_DEVIATION).mean() > _MAX_FLAT_FRACTION:
        return False
    return bool(cv2.blur(grey, (4, 4)).std() >= _MIN_STRUCTURE_RATIO * grey.std())


def is_dark(image: np.ndarray) -> bool:
    """Return whether most of an RGB `image` (H, W, 3) is too dark to have edges, as at night."""
    return bool(np.median(image[::4, ::4]) <= _MAX_DARK_LEVEL)


def has_detail(image: np.ndarray) -> bool:
    """Return whether `image` (H, W, 3) has the texture that matching needs, unlike fog or water."""
    coarse = cv2.resize(image, _get_coarse_size(image), interpolation=cv2.INTER_AREA)
    return bool(cv2.absdiff(coarse, cv2.blur(coarse, (5, 5))).mean() >= _MIN_DETAIL)


def _get_coarse_size(image: np.ndarray) -> Size:
    width, height = get_image_size(image)
    scale = min(math.sqrt(_COARSE_PIXEL_COUNT / (width * height)), 1)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def _compute_coarse_edges(image: np.ndarray, size: Size) -> np.ndarray:
    """Return zero-mean edge features (H, W, 2), without the edges of padding."""
    edges = compute_edge_directions(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    padding = find_padding(cv2.resize(image, size, interpolation=cv2.INTER_NEAREST))
    # The opening discards single pixels that merely have the colour of padding.
    padding_area = cv2.morphologyEx(padding.astype(np.uint8), cv2.MORPH_OPEN, np.ones((2, 2)))
    edges -= np.array(cv2.mean(edges), np.float32)[:2]
    edges[cv2.dilate(padding_area, np.ones((9, 9))) > 0] = 0
    return edges


def _correlate_edges(rgb_edges: np.ndarray, ir_edges: np.ndarray) -> np.ndarray:
    """Return the standardised correlation (H, W) at every offset, with zero at the centre."""
    window = cv2.createHanningWindow(get_image_size(ir_edges), cv2.CV_32F)[..., None] ** 0.25
    # The two channels are the parts of a complex number.
    spectrum = cv2.mulSpectrums(
        cv2.dft(ir_edges * window), cv2.dft(rgb_edges * window), 0, None, True
    )
    correlation = np.fft.fftshift(cv2.idft(spectrum)[..., 0])
    correlation -= cv2.blur(correlation, (9, 9))  # this favours a sharp peak
    return correlation / (correlation.std() + 1e-9)


def _fit_similarity(rgb_edges: np.ndarray, ir_edges: np.ndarray) -> np.ndarray | None:
    """Return the similarity (3, 3) between nearly registered edges, if enough patches agree."""
    centres = (np.indices((3, 3)).reshape(2, -1).T * 0.3 + 0.2) * get_image_size(ir_edges)
    offsets, correlations = estimate_local_offsets(
        rgb_edges, ir_edges, centres, _PATCH_RADIUS, _SEARCH_RADIUS
    )
    is_matched = correlations > MIN_CORRELATION
    if is_matched.sum() < _MIN_PATCH_COUNT:
        return None
    matrix, is_inlier = cv2.estimateAffinePartial2D(
        centres[is_matched], (centres + offsets)[is_matched], ransacReprojThreshold=1
    )
    if matrix is None or is_inlier.sum() < _MIN_PATCH_COUNT:
        return None
    return np.vstack([matrix, (0, 0, 1)])


def _find_correction(
    rgb_edges: np.ndarray, ir_edges: np.ndarray, shift: np.ndarray, tolerance: float
) -> np.ndarray | None:
    """Return the similarity (3, 3) from RGB to IR, unless it is within `tolerance`.

    Args:
        shift: The translation (x, y) at which the whole images correlate best.
    """
    size = get_image_size(ir_edges)
    translation = make_affine(x=shift[0], y=shift[1])
    similarity = _fit_similarity(cv2.warpAffine(rgb_edges, translation[:2], size), ir_edges)
    if similarity is not None:
        corner_displacement = (similarity[:2, :2] - np.eye(2)) @ size / 2
        if np.linalg.norm(corner_displacement) > _CORNER_TOLERANCE_FACTOR * tolerance:
            return similarity @ translation
    return translation if np.linalg.norm(shift) > tolerance else None


def measure_agreement(rgb: np.ndarray, ir: np.ndarray) -> Agreement | None:
    """Compare two (H, W, 3) uint8 images in one reference frame. None if they are too small."""
    width, height = get_image_size(ir)
    size = _get_coarse_size(ir)
    if min(size) < _MIN_COARSE_SIDE_LENGTH:
        return None
    rgb_edges, ir_edges = _compute_coarse_edges(rgb, size), _compute_coarse_edges(ir, size)
    correlation = _correlate_edges(rgb_edges, ir_edges)
    centre = np.array(size) // 2
    _, significance, _, peak = cv2.minMaxLoc(correlation)
    if significance < CLEAR_SIGNIFICANCE:
        (left, top), (right, bottom) = centre - _CENTRAL_RADIUS, centre + _CENTRAL_RADIUS + 1
        significance, peak = float(correlation[top:bottom, left:right].max()), centre
    if significance < _MIN_SIGNIFICANCE:
        return Agreement(significance)
    tolerance = max(_TOLERANCE_PIXELS * size[0] / width, _MIN_TOLERANCE)
    if (matrix := _find_correction(rgb_edges, ir_edges, peak - centre, tolerance)) is None:
        if significance < CLEAR_SIGNIFICANCE:
            return Agreement(significance)
        max_offset = math.hypot(*(abs(peak - centre) + 0.5)) * width / size[0]
        return Agreement(significance, max_offset=max_offset)
    to_coarse = make_affine(size[0] / width, size[1] / height)
    return Agreement(significance, np.linalg.inv(to_coarse) @ matrix @ to_coarse)
