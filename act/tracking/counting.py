"""Crossings of lines and occupancy of zones, which are fixed to the ground.

A region stays in the pixels of the frame in which it was given, and tracks are mapped into that
frame. Points are complex numbers x + iy.
"""

import itertools
import math
from abc import ABC, abstractmethod
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from act.structures.flight_records import TrackRecord
from act.tracking.geometry import compute_determinants, normalise_homography, warp_points

_HYSTERESIS_RATIO = 0.3  # of a box's mean side, by which its centre must pass a boundary
_DIRECTIONS = "left_to_right", "right_to_left"
_OUTLINE_POINT_COUNT = 16  # for each edge
_STATE_DTYPE = np.dtype(
    [
        ("id", int),
        ("side", int),  # the sign of the last distance that exceeded the hysteresis, or 0
        ("point", complex),
        ("distance", float),
        ("crossing_time", float),  # of the last change of the distance's sign
        ("crossing_point", complex),
    ]
)


class RegionEvent(NamedTuple):
    """A confirmed track's crossing of a line, or its entry to or exit from a zone."""

    region: str
    event: str
    timestamp: float
    track: TrackRecord


class RegionCounter(ABC):
    """The counts of one region in one video.

    Args:
        name: The region's name.
        points: Its vertices (V, 2), in the current frame.
    """

    _has_immediate_entry = False  # whether a moving track reaches the side +1 without hysteresis

    def __init__(self, name: str, points: np.ndarray) -> None:
        self.name = name
        self._vertices = points @ (1, 1j)
        self._to_region = np.eye(3)  # from the current frame
        self._states = np.zeros(0, _STATE_DTYPE)  # of the unfinished tracks, in order of id
        self._events: dict[int, list[tuple[str, float]]] = defaultdict(list)  # by track id

    @abstractmethod
    def _compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the signed distances of `points` from the boundary."""

    @abstractmethod
    def _classify_event(self, state: np.void, side: int) -> str | None:
        """Return the event of a track with `state` that reaches `side`, if that is one."""

    @abstractmethod
    def _count_events(self, track: TrackRecord, events: list[tuple[str, float]]) -> None:
        """Count all `events` of a confirmed track, to which the last one may be appended."""

    @abstractmethod
    def iter_counts(self, class_indices: Sequence[int]) -> Iterator[tuple[str, int | None, int]]:
        """Yield each measure, class index (None for all classes together) and count."""

    def apply_motion(self, motion: np.ndarray) -> None:
        """Advance to the next frame, to which the homography `motion` maps the current one."""
        self._to_region = normalise_homography(self._to_region @ np.linalg.inv(motion))

    def compute_outline(self) -> np.ndarray:
        """Return the boundary in the current frame, as a polyline (M, 2) without hidden points."""
        ends = np.roll(self._vertices, -1)
        points = np.linspace(self._vertices, ends, _OUTLINE_POINT_COUNT, axis=1).ravel()
        outline, _ = warp_points(np.c_[points.real, points.imag], np.linalg.inv(self._to_region))
        return outline[np.isfinite(outline[:, 0])]

    def update_tracks(
        self,
        track_ids: np.ndarray,
        centres: np.ndarray,
        box_sizes: np.ndarray,
        is_moving: np.ndarray,
        timestamp: float,
    ) -> None:
        """Record the `centres` (N, 2) of the current frame's tracks, with mean sides (N)."""
        centres, jacobians = warp_points(centres, self._to_region)
        is_valid = np.isfinite(centres[:, 0])
        margins = (_HYSTERESIS_RATIO * box_sizes * compute_determinants(jacobians) ** 0.5)[is_valid]
        track_ids, points = track_ids[is_valid], centres[is_valid] @ (1, 1j)
        distances = self._compute_distances(points)
        if self._has_immediate_entry:
            margins[is_moving[is_valid] & (distances > 0)] = 0
        if (is_new := ~np.isin(track_ids, self._states["id"])).any():
            added = np.zeros(is_new.sum(), _STATE_DTYPE)
            added["id"], added["distance"] = track_ids[is_new], distances[is_new]
            added["crossing_time"] = timestamp
            margins[is_new] = 0
            states = np.concatenate([self._states, added])
            self._states = states[states["id"].argsort()]
        indices = np.searchsorted(self._states["id"], track_ids)
        states = self._states[indices]

        has_crossed = (distances > 0) != (states["distance"] > 0)
        before = states[has_crossed]
        fractions = before["distance"] / (before["distance"] - distances[has_crossed])
        steps = points[has_crossed] - before["point"]
        states["crossing_point"][has_crossed] = before["point"] + fractions * steps
        states["crossing_time"][has_crossed] = timestamp
        states["point"], states["distance"] = points, distances

        sides = np.where(np.abs(distances) > margins, np.sign(distances), states["side"])
        for index in np.flatnonzero(sides != states["side"]):
            if event := self._classify_event(state := states[index], sides[index]):
                self._events[int(state["id"])].append((event, float(state["crossing_time"])))
        states["side"] = sides
        self._states[indices] = states

    def finish_tracks(self, tracks: Sequence[TrackRecord]) -> list[RegionEvent]:
        """Count `tracks` under their final classes, and return their events."""
        is_finished = np.isin(self._states["id"], [track.track_id for track in tracks])
        self._states = self._states[~is_finished]
        counted_events = []
        for track in tracks:
            if (events := self._events.pop(track.track_id, None)) and track.is_confirmed:
                self._count_events(track, events)
                counted_events += [RegionEvent(self.name, *event, track) for event in events]
        return counted_events


class LineCounter(RegionCounter):
    """The crossings of a segment. Left and right are as seen from its first end to its second."""

    def __init__(self, name: str, points: np.ndarray) -> None:
        super().__init__(name, points)
        self._counts: Counter[tuple[str, int]] = Counter()

    def _compute_distances(self, points: np.ndarray) -> np.ndarray:
        start, end = self._vertices
        return ((points - start) / (end - start)).imag * abs(end - start)

    def _classify_event(self, state: np.void, side: int) -> str | None:
        start, end = self._vertices
        if state["side"] and 0 <= ((state["crossing_point"] - start) / (end - start)).real <= 1:
            return _DIRECTIONS[int(side < 0)]
        return None

    def _count_events(self, track: TrackRecord, events: list[tuple[str, float]]) -> None:
        self._counts.update((event, track.class_index) for event, _ in events)

    def iter_counts(self, class_indices: Sequence[int]) -> Iterator[tuple[str, int | None, int]]:
        """Yield the crossings in each direction."""
        for key in itertools.product(_DIRECTIONS, class_indices):
            yield *key, self._counts[key]


def _compute_max_overlap(starts: np.ndarray, ends: np.ndarray) -> int:
    """Return the largest number of the half-open intervals that contain one time."""
    ended_counts = np.searchsorted(np.sort(ends), np.sort(starts), "right")
    return int((np.arange(1, len(starts) + 1) - ended_counts).max(initial=0))


class ZoneCounter(RegionCounter):
    """The vehicles whose centres are in a polygon. One that is missed meanwhile remains in it."""

    _has_immediate_entry = True

    def __init__(self, name: str, points: np.ndarray) -> None:
        super().__init__(name, points)
        self._vehicle_counts: Counter[int] = Counter()
        self._visits = array("d")  # the class index, the entry time and the exit time of each

    def _compute_distances(self, points: np.ndarray) -> np.ndarray:
        edges = np.roll(self._vertices, -1) - self._vertices
        offsets = points[:, None] - self._vertices
        distances = np.abs(offsets - edges * (offsets / edges).real.clip(0, 1)).min(1)
        winding_angles = np.angle(np.roll(offsets, -1, 1) * offsets.conj()).sum(1)
        return np.where(np.abs(winding_angles) > np.pi, distances, -distances)

    def _classify_event(self, state: np.void, side: int) -> str | None:
        return "enter" if side > 0 else "exit" if state["side"] else None

    def _count_events(self, track: TrackRecord, events: list[tuple[str, float]]) -> None:
        if len(events) % 2:
            events.append(("exit", math.nextafter(track.last_time, math.inf)))
        self._vehicle_counts[track.class_index] += 1
        for (_, entry_time), (_, exit_time) in itertools.batched(events, 2):
            self._visits.extend((track.class_index, entry_time, exit_time))

    def iter_counts(self, class_indices: Sequence[int]) -> Iterator[tuple[str, int | None, int]]:
        """Yield the distinct vehicles, and the most that were inside at one time."""
        classes, starts, ends = np.reshape(self._visits, (-1, 3)).T
        for index in class_indices:
            yield "vehicles", index, self._vehicle_counts[index]
        for index in class_indices:
            is_selected = classes == index
            occupancy = _compute_max_overlap(starts[is_selected], ends[is_selected])
            yield "max_occupancy", index, occupancy
        yield "max_total_occupancy", None, _compute_max_overlap(starts, ends)
