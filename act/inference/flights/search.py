"""Finding the scale and the thermal polarity at which a model is most confident on a flight.

A probe is one extra image, whose quarters show parts of the flight under other appearances. Only
an appearance that does well there is tried on whole pairs, so an unchanged camera costs little.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from act.inference.flights.appearance import (
    Appearance,
    apply_polarity,
    blank_unused_image,
    detect_objects,
)
from act.inference.flights.checks import CheckedPair
from act.inference.predictor import Predictor
from act.structures import Pair
from act.structures.detections import Detections, apply_class_agnostic_nms
from act.structures.size import Size, get_image_size

EVIDENCE_THRESHOLD = 0.15  # the score from which a detection counts
_MIN_SCALE_STEP, _MAX_SCALE_STEP = -6, 4
_SAMPLE_COUNT = 4  # the pairs on which an appearance is tried
_CELL_MARGIN = 8  # in pixels of the probe: an object this close to a seam may be cut

# The factors by which the evidence must exceed that of the current appearance. Evidence falls
# steeply where objects are too small, but hardly where they are too large, although their classes
# and boxes are then wrong. So the smallest scale that keeps most of the evidence is the right one.
_DOWNSCALE_FACTOR = 0.85
_TRAINING_SIZE_FACTOR = 0.6
_UPSCALE_FACTOR = 1.6
_POLARITY_FACTOR = 1.2
_MIN_GAIN = 0.4  # the evidence of about one confident object


def _get_objects(detections: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Return each object's centre (N, 2), and its score's excess (N) over the threshold."""
    objects = apply_class_agnostic_nms(detections.select(detections.scores > EVIDENCE_THRESHOLD))
    return objects.boxes[:, :2], objects.scores - EVIDENCE_THRESHOLD


def compute_evidence(detections: Detections) -> float:
    """Return a soft count of the objects, in which confident ones weigh more."""
    return float(_get_objects(detections)[1].sum())


def _compute_window_evidence(detections: Detections, low: np.ndarray, high: np.ndarray) -> float:
    centres, weights = _get_objects(detections)
    return float(weights[((centres > low) & (centres < high)).all(1)].sum())


def _is_better(candidate: Appearance, evidence: float, base: Appearance, reference: float) -> bool:
    """Return whether `evidence` justifies a change from `base`, whose evidence is `reference`."""
    if candidate == base._replace(is_inverted=False):
        return evidence > reference
    if candidate.scale_step == base.scale_step:
        factor = _POLARITY_FACTOR
    else:
        factor = _UPSCALE_FACTOR if candidate.scale_step > base.scale_step else _DOWNSCALE_FACTOR
    return evidence > factor * reference + _MIN_GAIN


def _compute_size_step(predictor: Predictor, pair: CheckedPair) -> int:
    """Return the scale step that gives `pair` the size of the training pairs.

    That is the right one for a camera with the same field of view, and more or fewer pixels.
    """
    size = get_image_size(pair.ir)
    area_ratio = math.prod(predictor.image_size or size) / math.prod(size)
    return min(max(round(math.log2(area_ratio)), _MIN_SCALE_STEP), _MAX_SCALE_STEP)


class _Cell(NamedTuple):
    """A window of a pair under a candidate appearance, and the current evidence in that window."""

    candidate: Appearance
    images: Pair
    reference: float


def _cut_cell(
    pair: CheckedPair, detections: Detections, candidate: Appearance, size: Size
) -> _Cell:
    """Cut the window of `pair` with the most evidence that `candidate` resizes to `size`."""
    images = apply_polarity(pair, candidate)
    extent = np.maximum(np.rint(np.divide(size, candidate.scale)), 1).astype(int)
    centres, weights = _get_objects(detections)
    focus = np.divide(images.size, 2)
    if len(centres):
        is_near = (abs(centres[:50, None] - centres) < extent / 2).all(2)
        focus = centres[(is_near @ weights).argmax()]
    start = np.clip(focus - extent / 2, 0, np.maximum(images.size - extent, 0)).astype(int)
    margin = _CELL_MARGIN / candidate.scale
    reference = _compute_window_evidence(detections, start + margin, start + extent - margin)
    window = images.apply_crop(*start.tolist(), *extent.tolist())
    return _Cell(candidate, window.apply_resize(*size), reference)


class AppearanceSearch:
    """The search on some consecutive pairs of a flight.

    Args:
        predictor: The model.
        pairs: The pairs.
        detections: Those of each pair under `current`, from `EVIDENCE_THRESHOLD` or less.
        current: The appearance that the flight has had so far.
    """

    def __init__(
        self,
        predictor: Predictor,
        pairs: Sequence[CheckedPair],
        detections: Sequence[Detections],
        current: Appearance,
    ) -> None:
        self.predictor = predictor
        self.current = current
        evidence = np.array([compute_evidence(values) for values in detections])
        ranking = np.argsort(-evidence, kind="stable").tolist()
        # A probe runs on one branch of the model.
        modality = pairs[ranking[0]].modality
        indices = [index for index in ranking if pairs[index].modality == modality][:_SAMPLE_COUNT]
        self.pairs = [pairs[index] for index in indices]
        self.detections = [detections[index] for index in indices]
        self._evidence = {current: float(evidence[indices].sum())}
        self._size_step = _compute_size_step(predictor, self.pairs[0])

    def _iter_polarities(self, base: Appearance) -> Iterator[Appearance]:
        """Yield the other ways to read the IR image, if the model uses it in grey."""
        pair = self.pairs[0]
        uses_ir = "ir" in self.predictor.modalities and pair.modality != "rgb"
        if uses_ir and not self.predictor.pair_record.has_colour_ir:
            yield Appearance(base.scale_step, not base.is_inverted)
            # An older model does not record whether it was trained on false colours.
            if pair.grey_ir is not None:
                yield Appearance(base.scale_step, keeps_palette=not base.keeps_palette)

    def _iter_scales(self, base: Appearance) -> Iterator[Appearance]:
        """Yield half and twice the scale of `base`, within the limits.

        Enlarging turns clutter into evidence, so it ends at the original or the training size.
        """
        is_training_size = base.scale_step == self._size_step
        max_step = base.scale_step if is_training_size else max(self._size_step, 0)
        for step in (base.scale_step - 2, min(base.scale_step + 2, max_step)):
            if _MIN_SCALE_STEP <= step != base.scale_step:
                yield base._replace(scale_step=step)

    def _run_probe(self) -> list[Appearance]:
        """Return the appearances that do better than the current one in a single extra image."""
        height, width = (round(self.current.scale * side) for side in self.pairs[0].ir.shape[:2])
        tile_size = self.predictor.get_tile_size((width, height))
        size = np.maximum(np.maximum(tile_size, self.predictor.image_size or 0) // 2, 1)
        candidates = [*self._iter_polarities(self.current), *self._iter_scales(self.current)]
        if not candidates:  # at the smallest scale, without a polarity to try
            return []
        cells = []
        for cell_index in range(4):  # spare cells repeat a candidate on the next pair
            round_index, candidate_index = divmod(cell_index, len(candidates))
            index = round_index % len(self.pairs)
            arguments = self.pairs[index], self.detections[index], candidates[candidate_index]
            cells.append(_cut_cell(*arguments, tuple(size.tolist())))

        def join_cells(modality: str) -> np.ndarray:
            images = [getattr(cell.images, modality) for cell in cells]
            return np.vstack([np.hstack(images[:2]), np.hstack(images[2:])])

        probe = Pair("", join_cells("rgb"), join_cells("ir"))
        images = blank_unused_image(probe, self.pairs[0].modality)
        detections = self.predictor.predict_pair(*images, EVIDENCE_THRESHOLD)
        totals = {candidate: np.zeros(2) for candidate in candidates}
        for cell, corner in zip(cells, size * [(0, 0), (1, 0), (0, 1), (1, 1)], strict=True):
            window = corner + _CELL_MARGIN, corner + size - _CELL_MARGIN
            totals[cell.candidate] += _compute_window_evidence(detections, *window), cell.reference
        return [
            candidate
            for candidate, (evidence, reference) in totals.items()
            if _is_better(candidate, evidence, self.current, reference)
        ]

    def _get_evidence(self, appearance: Appearance) -> float:
        """Return the evidence on the whole pairs, which is computed once."""
        if appearance not in self._evidence:
            detections = detect_objects(self.predictor, self.pairs, appearance, EVIDENCE_THRESHOLD)
            self._evidence[appearance] = sum(map(compute_evidence, detections))
        return self._evidence[appearance]

    def _is_confirmed(self, candidate: Appearance, base: Appearance) -> bool:
        return _is_better(candidate, self._get_evidence(candidate), base, self._get_evidence(base))

    def _select_polarity(self, base: Appearance) -> Appearance:
        better = [other for other in self._iter_polarities(base) if self._is_confirmed(other, base)]
        return max(better, key=self._get_evidence, default=base)

    def _select_scale(self, promising: Appearance) -> Appearance:
        """Return the smallest scale that keeps most of the evidence, up to that of `promising`.

        The scale that gives the training size needs less evidence, unless it is the original one.
        """
        max_step = max(promising.scale_step, 0)
        scales = [
            promising._replace(scale_step=step) for step in range(_MIN_SCALE_STEP, max_step + 1)
        ]
        max_evidence = max(map(self._get_evidence, scales))
        resized = promising._replace(scale_step=self._size_step)
        if self._size_step and self._get_evidence(resized) >= _TRAINING_SIZE_FACTOR * max_evidence:
            return resized
        min_evidence = _DOWNSCALE_FACTOR * max_evidence
        return next(scale for scale in scales if self._get_evidence(scale) >= min_evidence)

    def find_appearance(self) -> Appearance:
        """Return the best appearance: the current one, unless another is clearly better."""
        current = self.current
        promising = self._run_probe()
        if self._size_step < current.scale_step - 2:  # beyond the probe's reach, and cheap to try
            promising.append(current._replace(scale_step=self._size_step))
        confirmed = [other for other in promising if self._is_confirmed(other, current)]
        if not confirmed:
            return current
        best = max(confirmed, key=self._get_evidence)
        if best.scale_step == current.scale_step:
            return best
        return self._select_polarity(self._select_scale(best))
