"""Detections as arrays or as tensors. This module does not import torch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from act.structures.labels import Labels, transform_boxes

if TYPE_CHECKING:
    from torch import Tensor

_DUPLICATE_IOU = 0.7  # above this IoU, two boxes are detections of the same object


def _to_array(values: Any) -> np.ndarray:
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def _select_by_nms(
    boxes: np.ndarray, scores: np.ndarray, threshold: float, groups: np.ndarray | None
) -> np.ndarray:
    """Return what `act.ops.rotated_nms` does for tensors.

    OpenCV's rotated intersection is wrong for about one in 500 pairs of overlapping boxes.
    """
    import shapely

    order = np.argsort(-scores, kind="stable")
    groups = np.zeros(len(order)) if groups is None else groups[order]
    # The hull of a degenerate box is a valid geometry, unlike its polygon.
    corners = np.nan_to_num(Labels(boxes[order]).corners)
    polygons = shapely.convex_hull(shapely.linestrings(corners))
    areas = shapely.area(polygons)
    higher, lower = shapely.STRtree(polygons).query(polygons)  # sorted by `higher`
    may_suppress = (higher < lower) & (groups[higher] == groups[lower])
    indices, starts = np.unique(higher[may_suppress], return_index=True)
    is_kept = np.ones(len(order), bool)
    for index, others in zip(indices, np.split(lower[may_suppress], starts)[1:], strict=True):
        if is_kept[index] and len(others := others[is_kept[others]]):
            overlaps = shapely.area(shapely.intersection(polygons[index], polygons[others]))
            is_kept[others] = overlaps <= threshold * (areas[index] + areas[others] - overlaps)
    return order[is_kept]


class Detections[Values: "np.ndarray | Tensor"](NamedTuple):
    """One pair's boxes (N, 5), scores (N) and class indices (N), in descending order of score.

    Models and metrics use tensors. A `Predictor` yields arrays, as an exported file needs no torch.
    """

    boxes: Values
    scores: Values
    classes: Values

    @classmethod
    def concatenate(cls, chunks: Sequence["Detections[Values]"]) -> "Detections[Values]":
        """Join at least one `Detections` in order, without sorting by score."""
        concatenate: Any = np.concatenate
        if not isinstance(chunks[0].boxes, np.ndarray):
            from torch import cat as concatenate
        return cls(*map(concatenate, zip(*chunks, strict=True)))

    def select(self, index: Any) -> "Detections[Values]":
        """Return the detections at `index`, which is a mask (N), indices or a slice."""
        columns: Sequence[Any] = self
        return Detections(*(values[index] for values in columns))

    def to_arrays(self) -> "Detections[np.ndarray]":
        """Return these detections as arrays."""
        return Detections(*map(_to_array, self))

    def to_tensors(self) -> "Detections[Tensor]":
        """Return these detections as tensors."""
        import torch

        return Detections(*map(torch.as_tensor, self))

    def to_labels(self) -> Labels:
        """Return the boxes and classes as arrays."""
        return Labels(_to_array(self.boxes), _to_array(self.classes))

    def apply_affine(self, matrix: np.ndarray) -> "Detections":
        """Return these detections under an affine `matrix`, (2, 3) or (3, 3), on the CPU."""
        boxes, scores, classes = self.to_arrays()
        transformed = Detections(transform_boxes(boxes, matrix), scores, classes)
        return transformed if isinstance(self.boxes, np.ndarray) else transformed.to_tensors()

    def sort_by_score(self) -> "Detections[Values]":
        """Return these detections in descending order of score. Equal scores keep their order."""
        return self.select(np.argsort(-_to_array(self.scores), kind="stable"))

    def apply_nms(
        self, iou_threshold: float, is_class_agnostic: bool = False
    ) -> "Detections[Values]":
        """Apply rotated NMS, by default within each class. The result is sorted by score."""
        if len(self.scores) < 2:
            return self
        select_boxes: Any = _select_by_nms
        if not isinstance(self.boxes, np.ndarray):
            from act.ops import rotated_nms as select_boxes
        groups = None if is_class_agnostic else self.classes
        return self.select(select_boxes(self.boxes, self.scores, iou_threshold, groups))


def apply_class_agnostic_nms[Values: "np.ndarray | Tensor"](
    detections: Detections[Values],
) -> Detections[Values]:
    """Keep the highest-scoring class of each object. Its other classes only serve to raise AP."""
    if len(set(detections.classes.tolist())) < 2:
        return detections
    return detections.apply_nms(_DUPLICATE_IOU, is_class_agnostic=True)
