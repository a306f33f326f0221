"""The checks of a pair that need no model: dead or swapped cameras, palettes and registration."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np

from act.calibration.agreement import (
    CLEAR_SIGNIFICANCE,
    Agreement,
    has_detail,
    has_signal,
    is_dark,
    measure_agreement,
)
from act.calibration.palettes import compute_colour_fraction, has_colour, is_saturated, undo_palette
from act.calibration.projection import warp_perspective
from act.calibration.registration import estimate_homography
from act.errors import InputError
from act.inference.predictor import Predictor
from act.structures.pair import to_opencv_matrix
from act.structures.size import get_image_size

_MIN_PHOTOGRAPH_COLOUR_FRACTION = 0.005
_MAX_UNREGISTERED_COUNT = 2  # consecutive pairs, for a model that cannot run on IR alone


class CameraError(InputError):
    """The images of a whole flight are unusable."""


@dataclass(frozen=True, eq=False)
class CheckedPair:
    """A preprocessed pair, with the corrections that its images need.

    Attributes:
        rgb: (H, W, 3) uint8, registered to `ir`.
        ir: (H, W, 3) uint8, as it came.
        grey_ir: `ir` with its palette undone, if it has one.
        agreement: That of the images as they came, if there are two of sufficient size.
        modality: The only usable image, if the other one is not.
        rgb_matrix: The homography (3, 3) that was applied to `rgb`, if any.
        rgb_mask: With `rgb_matrix`, the pixels (H, W) that the RGB camera sees.
        is_unregistered: Whether the RGB image shows a scene, but could not be matched to `ir`.
        is_degraded: Whether one image is unusable, and the model cannot run on the other alone.
    """

    rgb: np.ndarray
    ir: np.ndarray
    grey_ir: np.ndarray | None = None
    agreement: Agreement | None = None
    modality: Literal["rgb", "ir"] | None = None
    rgb_matrix: np.ndarray | None = None
    rgb_mask: np.ndarray | None = None
    is_unregistered: bool = False
    is_degraded: bool = False


def _is_swapped(
    rgb: np.ndarray, ir: np.ndarray, grey_ir: np.ndarray | None, is_ir_coloured: bool
) -> bool:
    """Return whether `ir` is a photograph and `rgb` thermal. `grey_ir` is from `undo_palette`."""
    if rgb is ir or not has_signal(rgb):
        return False
    if not is_ir_coloured:  # at night, a photograph has colour only near lamps
        return compute_colour_fraction(rgb) == 0
    if has_colour(rgb):
        return grey_ir is None and is_saturated(rgb) and undo_palette(rgb) is not None
    return grey_ir is None or not is_saturated(ir)


def _convert_ir_to_grey(rgb: np.ndarray, ir: np.ndarray) -> np.ndarray | None:
    """Undo the palette of `ir`, if it has one. Raises if it is no thermal image."""
    if compute_colour_fraction(ir) < _MIN_PHOTOGRAPH_COLOUR_FRACTION or not has_signal(ir):
        return None
    is_ir_coloured = has_colour(ir)
    grey_ir = undo_palette(ir) if is_ir_coloured else None
    if _is_swapped(rgb, ir, grey_ir, is_ir_coloured):
        raise CameraError(
            "the IR input is a colour photograph, and the RGB input looks thermal: swap them"
        )
    if grey_ir is None and is_ir_coloured:
        raise InputError(
            "the IR image has colours that cannot be converted to grey levels: give a thermal "
            "image in white-hot, or --no-adapt if the model was trained on such images"
        )
    return grey_ir


def inspect_pair(predictor: Predictor, rgb: np.ndarray, ir: np.ndarray) -> CheckedPair:
    """Make the checks that depend on no other pair. This is thread-safe.

    Raises:
        InputError: If the IR image is in a palette that cannot be undone.
        CameraError: If the RGB and the IR input are swapped.
    """
    agreement = measure_agreement(rgb, ir) if len(predictor.modalities) == 2 else None
    pair = CheckedPair(rgb, ir, agreement=agreement)
    if agreement and not agreement.is_matched and (has_rgb := has_signal(rgb)) != has_signal(ir):
        pair = replace(pair, modality="rgb" if has_rgb else "ir")
    if "ir" in predictor.modalities and not predictor.pair_record.has_colour_ir:
        pair = replace(pair, grey_ir=_convert_ir_to_grey(rgb, ir))
    return pair


class _Registration(NamedTuple):
    """A homography (3, 3) from RGB to IR, the warped RGB image, and how well it then agrees."""

    significance: float
    matrix: np.ndarray
    rgb: np.ndarray


def _verify_matrix(
    pair: CheckedPair, matrix: np.ndarray | None, can_refine: bool = True
) -> _Registration | None:
    """Apply `matrix`, and any correction that remains. None unless the images then match."""
    if matrix is None:
        return None
    rgb = warp_perspective(pair.rgb, matrix, get_image_size(pair.ir))
    if not ((agreement := measure_agreement(rgb, pair.ir)) and agreement.is_matched):
        return None
    if agreement.correction is not None and can_refine:
        return _verify_matrix(pair, agreement.correction @ matrix, can_refine=False)
    return _Registration(agreement.significance, matrix, rgb)


def _apply_registration(pair: CheckedPair, registration: _Registration) -> CheckedPair:
    size = get_image_size(pair.ir)
    view = np.ones(pair.ir.shape[:2], np.uint8)
    matrix = to_opencv_matrix(registration.matrix)
    mask = cv2.warpPerspective(view, matrix, size, flags=cv2.INTER_NEAREST) > 0
    rgb = registration.rgb * mask[..., None]  # a detector is trained with black RGB images too
    return replace(pair, rgb=rgb, rgb_matrix=registration.matrix, rgb_mask=mask)


class FlightRegistration:
    """Registers the RGB images of one flight, in order. A pair tries the last one's homography.

    Args:
        predictor: The model. Without a fallback branch, it cannot set a mismatched image aside.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self._matrix: np.ndarray | None = None
        self._is_moved = False  # whether the last pair that matched needed `_matrix`
        self._unregistered_count = 0  # of the consecutive pairs that match under no homography

    def _search_matrix(self, pair: CheckedPair) -> _Registration | None:
        """Search all scales and rotations, at ever longer intervals while that keeps failing."""
        if self._unregistered_count.bit_count() > 1:
            return None
        registration = _verify_matrix(pair, estimate_homography([(pair.rgb, pair.ir)]))
        # The best of many homographies may match by chance.
        if registration and registration.significance >= CLEAR_SIGNIFICANCE:
            return registration
        return None

    def _reject_rgb(self, pair: CheckedPair) -> CheckedPair:
        """Return `pair`, whose RGB image shows another scene than its IR image, marked as such."""
        self._unregistered_count += 1
        if self.predictor.has_fallback:
            return replace(pair, modality="ir", is_unregistered=True)
        if self._unregistered_count > _MAX_UNREGISTERED_COUNT:
            raise CameraError(
                "the RGB images match the IR images under no homography, and this model cannot run "
                "on IR alone: check the pairs with `act check`, or give --no-adapt"
            )
        return replace(pair, is_unregistered=True, is_degraded=True)

    def _handle_unmatched_pair(self, pair: CheckedPair) -> CheckedPair:
        """Search a homography if the images allow it, and otherwise follow the flight so far."""
        if has_detail(pair.ir):
            if is_dark(pair.rgb) or not has_detail(pair.rgb):
                return replace(pair, modality="ir") if self.predictor.has_fallback else pair
            registration = self._search_matrix(pair)
            return self._accept(pair, registration) if registration else self._reject_rgb(pair)
        if self._unregistered_count and self.predictor.has_fallback:
            return replace(pair, modality="ir")
        if self._is_moved and self._matrix is not None:
            rgb = warp_perspective(pair.rgb, self._matrix, get_image_size(pair.ir))
            return _apply_registration(pair, _Registration(0, self._matrix, rgb))
        return pair

    def _accept(self, pair: CheckedPair, registration: _Registration | None) -> CheckedPair:
        """Return `pair`, which matches under `registration`, or as it came if that is None."""
        self._unregistered_count = 0
        self._is_moved = registration is not None
        if registration is None:
            return pair
        self._matrix = registration.matrix
        return _apply_registration(pair, registration)

    def register_pair(self, pair: CheckedPair) -> CheckedPair:
        """Return `pair` with its RGB image registered, or else marked as unusable.

        Raises:
            CameraError: If several pairs in a row do not match, and the model needs both images.
        """
        if pair.modality:
            is_night = pair.modality == "ir" and is_dark(pair.rgb)  # which training may include
            return replace(pair, is_degraded=not (is_night or self.predictor.has_fallback))
        if not (agreement := pair.agreement):
            return pair
        registrations = []
        if agreement.correction is not None or agreement.significance < CLEAR_SIGNIFICANCE:
            matrices = agreement.correction, self._matrix
            registrations = [_verify_matrix(pair, matrix) for matrix in matrices]
        best = max(filter(None, registrations), key=lambda found: found.significance, default=None)
        if not (best or agreement.is_matched):
            return self._handle_unmatched_pair(pair)
        is_tolerated = agreement.is_matched and agreement.correction is None
        if best and is_tolerated and best.significance <= agreement.significance:
            best = None
        return self._accept(pair, best)
