"""Registration of an RGB image to an IR image, by correlating their edge directions."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat
from typing import NamedTuple

import cv2
import numpy as np

from act.calibration.projection import project_points, warp_perspective
from act.structures.pair import make_affine
from act.structures.size import Size, get_image_size

type ImagePair = tuple[np.ndarray, np.ndarray]  # RGB, IR

MIN_CORRELATION = 0.17  # a patch counts as matched above this
_MIN_EDGE_STD = 0.02  # a patch with less variation has no edges to match
PATCH_RADIUS = 36

# `measure_alignment`. Lengths are in pixels of a pair that is at most `_ALIGNMENT_WIDTH` wide.
_ALIGNMENT_WIDTH = 320
_ALIGNMENT_SEARCH_RADIUS = 14
_MAX_ALIGNED_OFFSET = 5
_MIN_OFFSET_MATCH_COUNT = 3
_MIN_EDGE_STRENGTH = 0.2
_MIN_GREY_LEVEL = 55  # the edges of a darker RGB image may be only noise

# The exhaustive search of `estimate_homography`, on IR images that are `_COARSE_WIDTH` wide.
_COARSE_WIDTH = 128
_FIELD_OF_VIEW_RATIOS = np.geomspace(0.2, 2.5, 56)  # the width of IR's view over that of RGB's
_ROTATION_DEGREES = (-9, -6, -3, 3, 6, 9)

# Its refinement. Lengths are in pixels of IR images that are at most `FINE_WIDTH` wide.
FINE_WIDTH = 640
_REFINEMENT_SEARCH_RADII = (28, 20, 12, 8)
_RANSAC_INLIER_DISTANCE = 3.0
_REFIT_INLIER_DISTANCE = 6.0
_MIN_INLIER_COUNT = 12
_REFIT_COUNT = 10


def compute_edge_directions(image: np.ndarray) -> np.ndarray:
    """Return edge features (H, W, 2) of an (H, W, 3) image, which are similar in RGB and IR.

    Each is a vector at twice the gradient's angle, so it does not depend on which side of the edge
    is brighter. Its length, from 0 to 1, is the edge's strength relative to its neighbourhood.
    """
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), 1.2)
    # Per channel, because the colours of a false-colour image may all be equally bright.
    dx, dy = cv2.Sobel(blurred, -1, 1, 0), cv2.Sobel(blurred, -1, 0, 1)
    channel_weights = np.full((1, 3), 1 / 3)
    xx, yy, xy = (
        cv2.transform(cv2.multiply(a, b), channel_weights)
        for a, b in ((dx, dx), (dy, dy), (dx, dy))
    )
    magnitude = np.sqrt(xx + yy)
    normaliser = magnitude * (magnitude + cv2.blur(magnitude, (15, 15)) + 3) + 1e-6
    return cv2.merge([(xx - yy) / normaliser, 2 * xy / normaliser])


def _subtract_mean(edges: np.ndarray) -> np.ndarray:
    return edges - np.array(cv2.mean(edges), np.float32)[:2]


def _pad_edges(edges: np.ndarray, x: int, y: int) -> np.ndarray:
    return cv2.copyMakeBorder(edges, y, y, x, x, cv2.BORDER_CONSTANT)


def _compute_std(edges: np.ndarray) -> float:
    """Return the standard deviation over both channels, several times faster than NumPy."""
    return cv2.meanStdDev(edges.reshape(len(edges), -1))[1].item()


def make_patch_centres(size: Size, column_count: int, row_count: int) -> np.ndarray:
    """Return the centres (N, 2) of the cells of a regular grid over an image of `size`."""
    shape = column_count, row_count
    return (np.indices(shape).reshape(2, -1).T + 0.5) / shape * size


def _find_peak(scores: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the subpixel position (x, y) of the maximum, and its score: 0 if on the border."""
    _, max_score, _, (x, y) = cv2.minMaxLoc(scores)
    if not (0 < x < scores.shape[1] - 1 and 0 < y < scores.shape[0] - 1):
        return np.array([x, y], float), 0.0
    # The vertex of a parabola through three scores, along each axis.
    before, after = scores[[y, y - 1], [x - 1, x]], scores[[y, y + 1], [x + 1, x]]
    curvature = np.maximum(2 * (2 * max_score - before - after), 1e-9)
    return np.array([x, y]) + (after - before) / curvature, max_score


def estimate_local_offsets(
    rgb_edges: np.ndarray,
    ir_edges: np.ndarray,
    centres: np.ndarray,
    patch_radius: int,
    search_radius: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Find square patches of the RGB image in the IR image, by template matching.

    Args:
        rgb_edges: (H, W, 2), from `compute_edge_directions`.
        ir_edges: (H, W, 2).
        centres: (N, 2), the x and y of each patch in pixels.
        patch_radius: Half a patch's side length, in pixels.
        search_radius: The largest offset along each axis, in pixels.

    Returns:
        Each patch's offset (N, 2) from RGB to IR in pixels, and its correlation (N). An offset is
        meaningful only where the correlation exceeds `MIN_CORRELATION`.
    """
    margin = patch_radius + search_radius
    padded_centres = np.clip(centres, 0, get_image_size(ir_edges)).astype(int) + margin
    rgb_edges = _pad_edges(rgb_edges, margin, margin)
    ir_edges = _pad_edges(ir_edges, margin, margin)
    peaks = np.zeros((len(centres), 2))
    correlations = np.zeros(len(centres))
    for index, (x, y) in enumerate(padded_centres):
        patch = rgb_edges[y - patch_radius : y + patch_radius, x - patch_radius : x + patch_radius]
        search_window = ir_edges[y - margin : y + margin, x - margin : x + margin]
        if min(_compute_std(patch), _compute_std(search_window)) > _MIN_EDGE_STD:
            scores = cv2.matchTemplate(search_window, patch, cv2.TM_CCOEFF_NORMED)
            peaks[index], correlations[index] = _find_peak(scores)
    return peaks - search_radius, correlations


class AlignmentResult(NamedTuple):
    """How well the two images of a pair are registered.

    Attributes:
        offset: The median RGB-to-IR distance in the pair's pixels. None if fewer than 3 patches
            match.
        is_misaligned: Whether the offset is large, or a bright and detailed pair has none. A pair
            with too little detail to measure, as at night, does not count as misaligned.
    """

    offset: float | None
    is_misaligned: bool


def measure_alignment(rgb: np.ndarray, ir: np.ndarray) -> AlignmentResult:
    """Measure the RGB-to-IR offset of two (H, W, 3) uint8 images in one reference frame."""
    scale = min(_ALIGNMENT_WIDTH / ir.shape[1], 1)
    rgb_edges, ir_edges = (
        compute_edge_directions(
            cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        )
        for image in (rgb, ir)
    )
    centres = make_patch_centres(get_image_size(ir_edges), column_count=4, row_count=3)
    offsets, correlations = estimate_local_offsets(
        rgb_edges, ir_edges, centres, PATCH_RADIUS, _ALIGNMENT_SEARCH_RADIUS
    )
    distances = np.linalg.norm(offsets[correlations > MIN_CORRELATION], axis=1)
    if len(distances) >= _MIN_OFFSET_MATCH_COUNT:
        median_distance = float(np.median(distances))
        return AlignmentResult(median_distance / scale, median_distance > _MAX_ALIGNED_OFFSET)
    strength = min(float(np.linalg.norm(edges, axis=2).mean()) for edges in (rgb_edges, ir_edges))
    is_measurable = strength > _MIN_EDGE_STRENGTH and np.median(rgb[::4, ::4]) > _MIN_GREY_LEVEL
    return AlignmentResult(None, bool(is_measurable))


def resize_to_width(image: np.ndarray, width: int) -> np.ndarray:
    height = max(round(width * image.shape[0] / image.shape[1]), 1)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def _compute_resize_matrix(image: np.ndarray, resized: np.ndarray) -> np.ndarray:
    return make_affine(*np.divide(get_image_size(resized), get_image_size(image)))


class _Candidate(NamedTuple):
    """A similarity transform (3, 3) from RGB to IR, and how well the edges correlate under it."""

    score: float
    matrix: np.ndarray


def _search_translation(
    rgb_images: Sequence[np.ndarray],
    ir_edges: Sequence[np.ndarray],
    field_of_view_ratio: float,
    degrees: float,
) -> _Candidate:
    """Find the translation that suits all pairs best, for one scale and one rotation."""
    ir_width, ir_height = get_image_size(ir_edges[0])
    rgb_size = np.array(get_image_size(rgb_images[0]))
    scale = ir_width / field_of_view_ratio / rgb_size[0]
    width, height = np.maximum(np.rint(scale * rgb_size), 2).astype(int).tolist()
    rotation = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1), (0, 0, 1)])
    matrix = rotation @ make_affine(*np.divide((width, height), rgb_size))
    # With this padding, a sixth of the IR image may lie outside the RGB image.
    pad_x = max(ir_width - width, 0) + ir_width // 6
    pad_y = max(ir_height - height, 0) + ir_height // 6
    pair_scores = []
    for rgb, template in zip(rgb_images, ir_edges, strict=True):
        rgb_edges = compute_edge_directions(warp_perspective(rgb, matrix, (width, height)))
        search_window = _pad_edges(_subtract_mean(rgb_edges), pad_x, pad_y)
        pair_scores.append(cv2.matchTemplate(search_window, template, cv2.TM_CCORR))
    scores = np.sum(pair_scores, 0)
    # Subtracting the local mean favours a sharp peak.
    _, max_score, _, (x, y) = cv2.minMaxLoc(scores - cv2.blur(scores, (11, 11)))
    overlap_area = min(ir_width, width) * min(ir_height, height)
    translation = make_affine(x=pad_x - x, y=pad_y - y)
    return _Candidate(max_score / np.sqrt(overlap_area), translation @ matrix)


def _search_similarity(pairs: Sequence[ImagePair]) -> np.ndarray:
    """Return the best similarity transform (3, 3) from RGB to IR, by a search at low resolution."""
    rgb_images = [resize_to_width(rgb, min(5 * _COARSE_WIDTH, rgb.shape[1])) for rgb, _ in pairs]
    ir_images = [resize_to_width(ir, _COARSE_WIDTH) for _, ir in pairs]
    ir_edges = [_subtract_mean(compute_edge_directions(ir)) for ir in ir_images]
    search_translation = partial(_search_translation, rgb_images, ir_edges)
    with ThreadPoolExecutor(cv2.getNumThreads()) as pool:
        candidates = list(pool.map(search_translation, _FIELD_OF_VIEW_RATIOS, repeat(0)))
        # Rotations are tried only at the three best scales.
        ranking = np.argsort([-candidate.score for candidate in candidates], kind="stable")
        for ratio in _FIELD_OF_VIEW_RATIOS[ranking[:3]]:
            candidates += pool.map(search_translation, repeat(ratio), _ROTATION_DEGREES)
    best = max(candidates, key=lambda candidate: candidate.score)
    rgb_resize = _compute_resize_matrix(pairs[0][0], rgb_images[0])
    ir_resize = _compute_resize_matrix(pairs[0][1], ir_images[0])
    return np.linalg.inv(ir_resize) @ best.matrix @ rgb_resize


def _match_patches(
    rgb_images: Sequence[np.ndarray],
    ir_edges: Sequence[np.ndarray],
    matrix: np.ndarray,
    search_radius: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return corresponding RGB and IR points (N, 2) of all pairs, near the homography `matrix`."""
    ir_size = get_image_size(ir_edges[0])
    centres = make_patch_centres(ir_size, column_count=9, row_count=7)
    rgb_centres = project_points(centres, np.linalg.inv(matrix))
    is_in_rgb = ((rgb_centres > 0) & (rgb_centres < get_image_size(rgb_images[0]))).all(1)
    rgb_points, ir_points = [], []
    for rgb, edges in zip(rgb_images, ir_edges, strict=True):
        rgb_edges = compute_edge_directions(warp_perspective(rgb, matrix, ir_size))
        offsets, correlations = estimate_local_offsets(
            rgb_edges, edges, centres.round(), PATCH_RADIUS, search_radius
        )
        is_matched = is_in_rgb & (correlations > MIN_CORRELATION)
        rgb_points.append(rgb_centres[is_matched])
        ir_points.append((centres + offsets)[is_matched])
    return np.concatenate(rgb_points), np.concatenate(ir_points)


def _fit_homography(rgb_points: np.ndarray, ir_points: np.ndarray) -> np.ndarray | None:
    """Fit a homography to corresponding points (N, 2), or return None with too few inliers.

    Each real pair has a slightly different offset, so RANSAC may fit some pairs at the expense of
    the rest, depending on its samples. Least-squares refits with a wider threshold average them.
    """
    if len(rgb_points) < _MIN_INLIER_COUNT:
        return None
    matrix, inlier_flags = cv2.findHomography(
        rgb_points, ir_points, cv2.RANSAC, _RANSAC_INLIER_DISTANCE
    )
    if matrix is None or inlier_flags.sum() < _MIN_INLIER_COUNT:
        return None
    for _ in range(_REFIT_COUNT):
        residuals = np.linalg.norm(project_points(rgb_points, matrix) - ir_points, axis=1)
        is_inlier = residuals < _REFIT_INLIER_DISTANCE
        if is_inlier.sum() < _MIN_INLIER_COUNT:
            break
        refitted = cv2.findHomography(rgb_points[is_inlier], ir_points[is_inlier], method=0)[0]
        if refitted is None:
            break
        matrix = refitted
    return matrix


def estimate_homography(pairs: Sequence[ImagePair]) -> np.ndarray | None:
    """Estimate the homography of a camera rig.

    Args:
        pairs: The rig's RGB and IR images, (H, W, 3) uint8, with one size for each modality. The
            initial search uses only the last three pairs, so put the most detailed ones last.

    Returns:
        The (3, 3) homography from RGB pixels to IR pixels, or None if too few patches agree.
    """
    rgb_images = [rgb for rgb, _ in pairs]
    ir_images = [resize_to_width(ir, min(FINE_WIDTH, ir.shape[1])) for _, ir in pairs]
    matrix = _search_similarity(list(zip(rgb_images, ir_images, strict=True))[-3:])
    ir_edges = [compute_edge_directions(ir) for ir in ir_images]
    for search_radius in _REFINEMENT_SEARCH_RADII:
        refined = _fit_homography(*_match_patches(rgb_images, ir_edges, matrix, search_radius))
        if refined is None:
            return None
        matrix = refined
    matrix = np.linalg.inv(_compute_resize_matrix(pairs[0][1], ir_images[0])) @ matrix
    return matrix / matrix[2, 2]
