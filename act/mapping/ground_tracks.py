"""The position, the size and the speed of each track on the ground.

Detections are averaged over each second. Speed is measured between these means, so the noise of
single boxes does not add up to a distance.
"""

import cmath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from act.mapping.projection import GroundBoxes
from act.mapping.sites import Subsample, Vehicle
from act.structures.flight_records import TrackRecord

INTERVAL_SECONDS = 1
_MIN_SPEED_SECONDS = 0.4  # the shortest time over which a speed is measured
_MIN_MOVING_SPEED = 1.0  # in metres per second. Pose errors make a parked vehicle seem to drift.
_MIN_MOVING_DISTANCE = 3.0  # in metres
_TRAIL_CAPACITY = 20


class _Sample(NamedTuple):
    """The weighted means of one track's detections in one interval."""

    centre: complex
    axis: complex
    width: float
    error: float
    time: float
    weight: float
    measures_speed: bool


@dataclass
class _GroundTrack:
    """The state of one track, whose size is bounded.

    Attributes:
        best: The sample with the highest weight.
        best_step: The displacement between two samples at `best`, which tells front from rear.
        last: The latest sample that measures speed.
        distance: The length of the path through those samples.
        duration: The time between the first and the latest of them.
    """

    best: _Sample
    best_step: complex = 0
    last: _Sample | None = None
    distance: float = 0
    duration: float = 0
    trail: Subsample[complex] = field(default_factory=lambda: Subsample(_TRAIL_CAPACITY))

    def add_sample(self, sample: _Sample) -> None:
        if sample.weight > self.best.weight:
            self.best = sample
        if not sample.measures_speed:
            return
        if self.last:
            step = sample.centre - self.last.centre
            self.distance += abs(step)
            self.duration += sample.time - self.last.time
            if self.best is sample or self.best is self.last:
                self.best_step = step
        self.last = sample
        self.trail.append(sample.centre)

    def to_vehicle(self, source: str, track: TrackRecord) -> Vehicle:
        best, axis = self.best, self.best.axis
        speed = self.distance / self.duration if self.duration >= _MIN_SPEED_SECONDS else None
        trail: tuple[complex, ...] = ()
        if (speed or 0) >= _MIN_MOVING_SPEED and self.last:
            points = tuple(dict.fromkeys([*self.trail.items, self.last.centre]))
            if max(abs(point - points[0]) for point in points) >= _MIN_MOVING_DISTANCE:
                trail = points
                axis = -axis if (self.best_step * axis.conjugate()).real < 0 else axis
        return Vehicle(
            *(source, track.class_index, track.score, track.detection_count),
            *(best.centre, axis, best.width, best.error),
            *(track.track_id, best.time, speed, trail),
        )


class GroundTracks:
    """The unfinished tracks of one video."""

    def __init__(self) -> None:
        self._tracks: dict[int, _GroundTrack] = {}
        self._track_ids: list[np.ndarray] = []
        self._rows: list[np.ndarray] = []

    def add_frame(
        self, track_ids: np.ndarray, boxes: GroundBoxes, timestamp: float, measures_speed: bool
    ) -> None:
        """Buffer one frame. `measures_speed` is whether its pose is precise enough for that."""
        squared_axes = boxes.axes**2  # which are equal for opposite signs
        columns = (
            *(boxes.centres.real, boxes.centres.imag, squared_axes.real, squared_axes.imag),
            *(abs(boxes.axes), boxes.widths, boxes.errors),
            np.full(len(track_ids), timestamp),
            measures_speed & ~boxes.is_truncated,
            np.ones(len(track_ids)),
        )
        self._track_ids.append(track_ids)
        self._rows.append(np.array(columns) * boxes.weights)

    def _iter_samples(self) -> Iterator[tuple[int, _Sample]]:
        track_ids, indices = np.unique(np.concatenate(self._track_ids), return_inverse=True)
        sums = np.array([np.bincount(indices, row) for row in np.concatenate(self._rows, 1)])
        means = np.vstack([sums[:-1] / sums[-1], sums[-1]]).T.tolist()
        for track_id, row in zip(track_ids.tolist(), means, strict=True):
            x, y, real, imaginary, length, width, error, time, precision, weight = row
            axis = cmath.rect(length, cmath.phase(complex(real, imaginary)) / 2)
            yield (
                track_id,
                _Sample(complex(x, y), axis, width, error, time, weight, precision > 0.5),
            )

    def end_interval(self) -> None:
        """Add one sample to each track in the buffered frames, and discard these."""
        for track_id, sample in self._iter_samples() if self._rows else ():
            if track_id not in self._tracks:
                self._tracks[track_id] = _GroundTrack(sample)
            self._tracks[track_id].add_sample(sample)
        self._track_ids.clear()
        self._rows.clear()

    def pop_vehicle(self, source: str, track: TrackRecord) -> Vehicle | None:
        """Remove a finished track, after `end_interval`. None if it never had a position."""
        ground_track = self._tracks.pop(track.track_id, None)
        return ground_track.to_vehicle(source, track) if ground_track else None
