"""Merging the detections that overlapping stills have of one vehicle."""

from typing import NamedTuple

import numpy as np

from act.mapping.projection import GroundBoxes
from act.mapping.registration import (
    GroundStill,
    build_tree,
    compute_similarities,
    contains_points,
    match_stills,
)
from act.mapping.sites import Vehicle

_MAX_MERGE_SECONDS = 3600  # after this, another vehicle may be parked at the same position
_NEIGHBOUR_COUNT = 32  # the nearest earlier stills, among which references are chosen
_MAX_REFERENCE_COUNT = 4
_MAX_FRAGMENT_DISTANCE = 15  # in metres
_MAX_FRAGMENT_COST = 2  # the distance in expected errors, plus up to 1 for unlike boxes
_VIEW_MARGIN = 0.1  # for the pose error, as a fraction of half the image


class StillDetections(NamedTuple):
    """What `StillMerger` keeps of a still besides its boxes.

    Attributes:
        source: The still's stem.
        indices: (N) the indices of the boxes in the still's `FrameRecord`.
        classes: (N) class indices.
        scores: (N) from 0 to 1.
        capture_seconds: The capture time, or NaN.
    """

    source: str
    indices: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    capture_seconds: float


class StillMerger:
    """The vehicles in the stills of one site. A vehicle has at most one detection in each still."""

    def __init__(self) -> None:
        self._stills: list[GroundStill] = []
        self._detections: list[StillDetections] = []
        self._centres = np.zeros(0, complex)
        self._times = np.zeros(0)
        self._labels: list[np.ndarray] = []  # the vehicle of each detection, for each still
        self._members: list[dict[int, int]] = []  # the detection in each still, for each vehicle

    def _merge_vehicles(self, label: int, other_label: int) -> None:
        members, other_members = self._members[label], self._members[other_label]
        if members.keys().isdisjoint(other_members):
            for still_index, index in other_members.items():
                self._labels[still_index][index] = label
            members |= other_members
            other_members.clear()

    def _link_to_earlier_stills(self, still: GroundStill, capture_seconds: float) -> None:
        """Match the latest still with those that show most of its unmatched detections."""
        points, labels = still.boxes.centres, self._labels[-1]
        first_new_label = labels[0]
        # An unknown time is NaN, which excludes no still.
        recent = np.flatnonzero(~(abs(self._times - capture_seconds) > _MAX_MERGE_SECONDS))[::-1]
        distances = abs(self._centres[recent] - points.mean())
        neighbours = recent[np.argsort(distances, kind="stable")[:_NEIGHBOUR_COUNT]]
        if not len(neighbours):
            return
        view_matrices = np.array([self._stills[index].view_matrix for index in neighbours])
        coverage = contains_points(view_matrices, points, _VIEW_MARGIN) * 0.25
        coverage += contains_points(view_matrices, points, -_VIEW_MARGIN)
        priorities = np.ones(len(points))
        for _ in range(_MAX_REFERENCE_COUNT):
            gains = coverage @ (priorities * (labels >= first_new_label))
            if not gains[best := gains.argmax()]:
                return
            # A detection that one reference lacks is probably a false positive.
            priorities[coverage[best] > 1] /= 4
            coverage[best] = 0
            reference_labels = self._labels[neighbours[best]]
            _, rows, columns = np.intersect1d(labels, reference_labels, True, return_indices=True)
            rows, columns = match_stills(still, self._stills[neighbours[best]], rows, columns)
            is_new = labels[rows] != reference_labels[columns]
            for row, column in zip(rows[is_new].tolist(), columns[is_new].tolist(), strict=True):
                self._merge_vehicles(reference_labels[column], labels[row])

    def add_still(self, still: GroundStill, detections: StillDetections) -> None:
        """Add a still that has at least one box."""
        box_count, still_index = len(detections.indices), len(self._stills)
        self._labels.append(len(self._members) + np.arange(box_count))
        self._members += [{still_index: index} for index in range(box_count)]
        self._link_to_earlier_stills(still, detections.capture_seconds)
        self._stills.append(still)
        self._detections.append(detections)
        self._centres = np.append(self._centres, still.boxes.centres.mean())
        self._times = np.append(self._times, detections.capture_seconds)

    def _is_in_view(self, point: complex, label: int) -> bool:
        """Return whether `point` is well inside a still that shows the vehicle `label`."""
        view_matrices = np.array(
            [self._stills[index].view_matrix for index in self._members[label]]
        )
        return bool(contains_points(view_matrices, np.array([point]), -_VIEW_MARGIN / 2).any())

    def _merge_fragments(self) -> None:
        """Merge the nearby and similar vehicles that no still shows together, though one could.

        Registration leaves them where it fails, or where a reference still misses the vehicle.
        """
        labels, vehicles = self._average_detections()
        centres, axes, errors = (
            np.array([getattr(vehicle, name) for vehicle in vehicles])
            for name in ("centre", "axis", "error")
        )
        pairs = build_tree(centres).query_pairs(_MAX_FRAGMENT_DISTANCE, output_type="ndarray")
        first, second = pairs.T
        costs = abs(centres[first] - centres[second]) / np.hypot(errors[first], errors[second])
        costs += 1 - compute_similarities(axes[first], axes[second])
        order = np.argsort(costs)[: np.count_nonzero(costs < _MAX_FRAGMENT_COST)]
        # A label may be merged away, so each vehicle is looked up by one of its detections.
        detections = [next(iter(self._members[label].items())) for label in labels]
        for pair in pairs[order].tolist():
            (still_index, index), (other_still_index, other_index) = (detections[i] for i in pair)
            label = self._labels[still_index][index]
            other_label = self._labels[other_still_index][other_index]
            if not self._members[label].keys().isdisjoint(self._members[other_label]):
                continue
            if abs(self._times[still_index] - self._times[other_still_index]) > _MAX_MERGE_SECONDS:
                continue
            point, other_point = centres[pair]
            if self._is_in_view(point, other_label) or self._is_in_view(other_point, label):
                self._merge_vehicles(label, other_label)

    def _average_detections(self) -> tuple[list[int], list[Vehicle]]:
        """Return the labels that are in use, and the weighted mean of the detections of each."""
        parts = zip(*(still.boxes for still in self._stills), strict=True)
        boxes = GroundBoxes(*map(np.concatenate, parts))
        classes = np.concatenate([detections.classes for detections in self._detections])
        scores = np.concatenate([detections.scores for detections in self._detections])
        sources = [item.source for item in self._detections for _ in range(len(item.indices))]
        used_labels, labels, counts = np.unique(
            np.concatenate(self._labels), return_inverse=True, return_counts=True
        )
        weights = boxes.weights
        weights /= np.bincount(labels, weights)[labels]

        def average(values: np.ndarray) -> np.ndarray:
            means = np.zeros(len(counts), values.dtype)
            np.add.at(means, labels, weights * values)
            return means

        class_scores = np.zeros((len(counts), classes.max() + 1))
        np.add.at(class_scores, (labels, classes), scores)
        columns = (
            class_scores.argmax(1),
            class_scores.sum(1) / counts,
            counts,
            average(boxes.centres),
            average(abs(boxes.axes)) * np.exp(0.5j * np.angle(average(boxes.axes**2))),
            average(boxes.widths),
            average(boxes.errors),
        )
        best_detections = np.lexsort([-weights, labels])[counts.cumsum() - counts]
        rows = zip(*(column.tolist() for column in (best_detections, *columns)), strict=True)
        return used_labels.tolist(), [Vehicle(sources[best], *row) for best, *row in rows]

    def build_vehicles(self) -> tuple[list[Vehicle], dict[str, dict[int, Vehicle]]]:
        """Return the vehicles, and the vehicle of each detection by its source and its index."""
        if len(self._stills) > 1:  # one still does not wait for SciPy's import
            self._merge_fragments()
        vehicles = dict(zip(*self._average_detections(), strict=True))
        return list(vehicles.values()), {
            item.source: dict(
                zip(item.indices.tolist(), map(vehicles.__getitem__, labels.tolist()), strict=True)
            )
            for item, labels in zip(self._detections, self._labels, strict=True)
        }
