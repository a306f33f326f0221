"""Detecting objects in checked pairs, at a given scale and thermal polarity."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from act.inference.flights.checks import CheckedPair
from act.inference.predictor import Predictor
from act.structures import Pair
from act.structures.detections import Detections
from act.structures.pair import find_padding

_MAX_UNSEEN_FRACTION = 0.02  # of a registered pair's area, that is not worth a pass on IR alone


class Appearance(NamedTuple):
    """How a flight's images are changed to resemble those of training.

    Attributes:
        scale_step: The images are resized by √2 to this power.
        is_inverted: Whether the IR image is inverted, as from black-hot to white-hot.
        keeps_palette: Whether a false-colour IR image is used as it came.
    """

    scale_step: int = 0
    is_inverted: bool = False
    keeps_palette: bool = False

    @property
    def scale(self) -> float:
        """The factor by which the images are resized."""
        return 2 ** (self.scale_step / 2)


def apply_polarity(pair: CheckedPair, appearance: Appearance) -> Pair:
    """Return the images of `pair` with the palette and polarity of `appearance`, not its scale."""
    ir = pair.ir if pair.grey_ir is None or appearance.keeps_palette else pair.grey_ir
    if appearance.is_inverted:
        ir = np.where(find_padding(ir)[..., None], ir, 255 - ir)
    return Pair("", ir if pair.rgb is pair.ir else pair.rgb, ir)


def blank_unused_image(pair: Pair, modality: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB and IR images. If `modality` is set, the other is black, which disables it."""
    rgb = np.zeros_like(pair.rgb) if modality == "ir" else pair.rgb
    return rgb, np.zeros_like(pair.ir) if modality == "rgb" else pair.ir


def _resize_pair(predictor: Predictor, pair: Pair, scale: float) -> Pair:
    if scale == 1:
        return pair
    resized = pair.apply_resize(*(max(round(scale * length), 1) for length in pair.size))
    if predictor.resizes_to_fixed_size and scale < 1:  # padding keeps it from being enlarged again
        padded_size = np.maximum(resized.size, predictor.image_size or pair.size).tolist()
        return resized.apply_crop(0, 0, *padded_size)
    return resized


def _merge_views(
    fused: Detections, ir_only: Detections, rgb_mask: np.ndarray, nms_iou: float
) -> Detections:
    """Take the `fused` detections wholly inside `rgb_mask` (H, W), and the other `ir_only` ones."""

    def is_seen(detections: Detections) -> np.ndarray:
        corners = detections.to_labels().corners
        x, y = np.clip(corners, 0, np.subtract(rgb_mask.shape[::-1], 1)).astype(int).T
        return rgb_mask[y, x].all(0)

    merged = Detections.concatenate(
        [fused.select(is_seen(fused)), ir_only.select(~is_seen(ir_only))]
    )
    return merged.apply_nms(nms_iou)


def detect_objects(
    predictor: Predictor,
    pairs: Sequence[CheckedPair],
    appearance: Appearance,
    threshold: float | None,
) -> list[Detections]:
    """Return the detections of each of `pairs`, in its pixels, from a score of `threshold`.

    Where a registered RGB image does not cover the IR image, the IR branch runs alone.
    """

    def iter_inputs() -> Iterator[tuple[tuple[int, np.ndarray], np.ndarray, np.ndarray]]:
        for index, pair in enumerate(pairs):
            resized = _resize_pair(predictor, apply_polarity(pair, appearance), appearance.scale)
            key = index, np.linalg.inv(resized.source_matrix)
            yield key, *blank_unused_image(resized, pair.modality)
            unseen_fraction = 0 if pair.rgb_mask is None else 1 - pair.rgb_mask.mean()
            if unseen_fraction > _MAX_UNSEEN_FRACTION and predictor.has_fallback:
                yield key, *blank_unused_image(resized, "ir")

    results: dict[int, Detections] = {}
    thread_count = None if len(pairs) > 1 else 0
    max_offset = appearance.scale * max(
        pair.agreement.max_offset if pair.agreement and pair.rgb_matrix is None else math.inf
        for pair in pairs
    )
    stream = predictor.predict_stream(iter_inputs(), threshold, thread_count, max_offset)
    for (index, to_source), detections in stream:
        if appearance.scale_step:
            detections = detections.apply_affine(to_source)
        if index in results and (mask := pairs[index].rgb_mask) is not None:
            detections = _merge_views(results[index], detections, mask, predictor.nms_iou)
        results[index] = detections
    return list(results.values())
