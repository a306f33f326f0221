"""Comparing images of a moving camera: whether they share a view, and whether anything changed.

Two images share a *view* if a translation of at most a sixth of the image aligns them. They are
*near-duplicates* if they also agree everywhere after alignment, so that no vehicle has moved.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from act.datasets.index.signatures import compute_thumbnail

_THUMBNAIL_SIZE = 128  # the side length in pixels, at which a vehicle still covers several
_DESCRIPTOR_SIZE = 48
_LAYOUT_SIZE = 4
_MAX_SHIFT = 8  # in descriptor pixels
_MIN_VIEW_CORRELATION = 0.6  # different scenes of ATR-UMOD reach 0.55
_MIN_DESCRIPTOR_DEVIATION = 0.5  # in grey levels: a blank image has less, and shares no view
_RESAMPLING_TOLERANCE = 0.2  # of the local contrast, since resizing may shift an edge
# In grey levels. On ATR-UMOD, JPEG quality 10 leaves a residual of up to 5, and most consecutive
# frames of a hovering drone leave over 40.
_MAX_RESIDUAL = 8
_MIN_OVERLAP = 0.85  # of the area of two near-duplicates
_BORDER_WIDTH = 5  # in thumbnail pixels: stabilisation fills it, so it is not compared
_ALIGNMENT_CRITERIA = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-4


def _filter_band(image: np.ndarray, low_sigma: float, high_sigma: float) -> np.ndarray:
    """Remove the noise and the smooth shading of `image`, which all images of a camera share."""
    image = image.astype(np.float32)
    return cv2.GaussianBlur(image, (0, 0), low_sigma) - cv2.GaussianBlur(image, (0, 0), high_sigma)


def compute_view_descriptor(image: np.ndarray) -> np.ndarray:
    """Return the float16 descriptor that `find_view_shift` compares."""
    return _filter_band(compute_thumbnail(image, _DESCRIPTOR_SIZE), 0.7, 2).astype(np.float16)


def _crop_centre(descriptor: np.ndarray) -> np.ndarray | None:
    """Return the part of `descriptor` that any shift keeps in view, or None if it is blank."""
    centre = descriptor[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT].astype(np.float32)
    return centre if centre.std() >= _MIN_DESCRIPTOR_DEVIATION else None


def find_view_shift(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """Return the (x, y) shift between two descriptors, in image sizes, if they share a view."""
    if (centre := _crop_centre(first)) is None:
        return None
    correlations = cv2.matchTemplate(second.astype(np.float32), centre, cv2.TM_CCOEFF_NORMED)
    _, correlation, _, location = cv2.minMaxLoc(correlations)
    if correlation < _MIN_VIEW_CORRELATION:
        return None
    return np.subtract(location, _MAX_SHIFT) / _DESCRIPTOR_SIZE


def find_view_starts(descriptors: Sequence[np.ndarray]) -> list[int]:
    """Divide a sequence into runs that share the view of their first image. Return each start."""
    starts: list[int] = []
    for index, descriptor in enumerate(descriptors):
        if not starts or find_view_shift(descriptors[starts[-1]], descriptor) is None:
            starts.append(index)
    return starts


def is_unchanged(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two aligned float32 thumbnails agree at every pixel."""
    kernel = np.ones((3, 3), np.uint8)
    contrast = np.minimum(
        *(cv2.morphologyEx(image, cv2.MORPH_GRADIENT, kernel) for image in (first, second))
    )
    residual = abs(first - second) - _RESAMPLING_TOLERANCE * contrast
    return bool(residual.max() <= _MAX_RESIDUAL)


class _ImageSummary(NamedTuple):
    descriptor: np.ndarray
    thumbnail: np.ndarray

    @classmethod
    def from_image(cls, image: np.ndarray) -> "_ImageSummary":
        # The pyramid's filter prevents aliasing, which would change with a sub-pixel shift.
        thumbnail = cv2.pyrDown(compute_thumbnail(image, 2 * _THUMBNAIL_SIZE))
        return cls(compute_view_descriptor(image), thumbnail.astype(np.float16))

    def is_near_duplicate(self, other: "_ImageSummary") -> bool:
        first, second = (_filter_band(summary.thumbnail, 0.8, 6) for summary in (self, other))
        if is_unchanged(first, second):
            return True
        if (shift := find_view_shift(self.descriptor, other.descriptor)) is None:
            return False
        translation = np.c_[np.eye(2), shift * _THUMBNAIL_SIZE].astype(np.float32)
        try:
            _, matrix = cv2.findTransformECC(
                first, second, translation, cv2.MOTION_AFFINE, _ALIGNMENT_CRITERIA
            )
        except cv2.error:  # the iteration diverged
            return False
        flags = cv2.WARP_INVERSE_MAP | cv2.INTER_CUBIC
        reference = self.thumbnail.astype(np.float32)
        aligned, coverage = (
            cv2.warpAffine(image, matrix, first.shape, flags=flags)
            for image in (other.thumbnail.astype(np.float32), np.ones_like(reference))
        )
        if coverage.mean() < _MIN_OVERLAP:
            return False
        kernel = np.ones((2 * _BORDER_WIDTH + 1,) * 2, np.uint8)
        mask = cv2.erode(coverage, kernel, borderType=cv2.BORDER_CONSTANT, borderValue=0) > 0.5
        gain = reference[mask].std() / max(aligned[mask].std(), 1e-6)  # of automatic exposure
        aligned = (aligned - aligned[mask].mean()) * gain + reference[mask].mean()
        return is_unchanged(first, _filter_band(np.where(mask, aligned, reference), 0.8, 6))


class PairSummary:
    """The thumbnails by which a pair is compared. Its images are as `read_image` returns them."""

    def __init__(self, rgb: np.ndarray, ir: np.ndarray) -> None:
        ir_summary = _ImageSummary.from_image(ir)
        self._images = ir_summary, ir_summary if rgb is ir else _ImageSummary.from_image(rgb)

    @property
    def view_descriptor(self) -> np.ndarray:
        """The descriptor of the IR image, which has detail at night too."""
        return self._images[0].descriptor

    def compute_layout(self) -> np.ndarray:
        """Return a vector of coarse grey levels, which a small shift hardly changes."""
        thumbnails = np.array([image.thumbnail[::4, ::4] for image in self._images], np.float32)
        cell_size = thumbnails.shape[1] // _LAYOUT_SIZE
        return thumbnails.reshape(-1, cell_size, _LAYOUT_SIZE, cell_size).mean((1, 3)).ravel()

    def shares_view(self, other: "PairSummary") -> bool:
        """Return whether both pairs show one view in IR, or in RGB if IR is blank, or are blank."""
        for image, other_image in zip(self._images, other._images, strict=True):
            if _crop_centre(image.descriptor) is not None:
                return find_view_shift(image.descriptor, other_image.descriptor) is not None
        return all(_crop_centre(image.descriptor) is None for image in other._images)

    def is_near_duplicate(self, other: "PairSummary") -> bool:
        """Return whether the images of both modalities are near-duplicates."""
        return all(map(_ImageSummary.is_near_duplicate, self._images, other._images))
