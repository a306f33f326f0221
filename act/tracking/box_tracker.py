"""A Kalman tracker of oriented boxes, whose state is one array for all tracks.

Positions are in pixels of the current frame, and velocities are relative to the ground. Every
uncertainty is a multiple of the box's shape matrix, so it is independent of the ground resolution,
and larger along a vehicle than across it.
"""

from typing import NamedTuple

import numpy as np

from act.structures.flight_records import TrackRecord
from act.structures.size import Size
from act.tracking.association import Predictions, assign_detections
from act.tracking.geometry import (
    compute_shapes,
    compute_squared_distances,
    invert_symmetric,
    select_distinct_boxes,
    transform_covariances,
    warp_points,
)

# Standard deviations, in box sizes and seconds. At 50 km/h, a car covers 3 lengths a second.
_MEASUREMENT_DEVIATION = 0.06
_INITIAL_SPEED_DEVIATION = 4.0
_ACCELERATION_DEVIATION = 0.7  # of the change of speed in one second
_REST_DEVIATION = 0.12  # of a stationary vehicle's position, when it is detected again
_DRIFT_RATIO = 0.005  # of the distance by which the camera has moved meanwhile
_MAX_STATIONARY_SPEED = 0.25
_PIXEL_DEVIATION = 1.0  # of any detection, in pixels
_SHAPE_UPDATE_RATE = 0.3
_STALE_SECONDS = 0.25  # after this, the noise in a parked vehicle's velocity matters
_MOVING_TIMEOUT_SECONDS = 2.0
_STATIONARY_TIMEOUT_SECONDS = 30.0
_MIN_TIMEOUT_FRAMES = 2  # at any frame rate, a track survives this many misses
_MIN_DETECTION_COUNT = 3
_MIN_DETECTION_RATIO = 0.5  # of the frames in which a track's position is in view
_CONFIRMATION_SECONDS = 1.0
_MISS_SCORE_MARGIN = 0.1  # by which a missed detection is assumed to be below the threshold


class TrackerUpdate(NamedTuple):
    """The tracks of a frame's N detections.

    Attributes:
        track_ids: (N). It is 0 for a second box of a vehicle.
        classes: (N): each track's class up to this frame.
        centres: (N, 2), filtered.
        is_moving: (N): whether the speed over the ground is clearly above zero.
        finished: The tracks that have ended.
    """

    track_ids: np.ndarray
    classes: np.ndarray
    centres: np.ndarray
    is_moving: np.ndarray
    finished: list[TrackRecord]


def _build_track_dtype(class_count: int) -> np.dtype:
    return np.dtype(
        [
            ("id", int),
            ("state", float, 4),  # the centre, and the velocity in pixels per second
            ("covariance", float, (4, 4)),
            ("shape", float, (2, 2)),
            ("last_centre", float, 2),  # the point of the ground at which it was last detected
            ("drift", float),  # the deviation of that point, in pixels
            ("class_scores", float, class_count),
            *((name, float) for name in ("first_time", "last_time")),
            *((name, int) for name in ("first_frame", "last_frame")),
            *((name, int) for name in ("detection_count", "visible_count", "miss_count")),
            ("gap_count", int),  # the misses in view before the last detection
            *((name, bool) for name in ("is_extrapolated", "is_stationary", "is_confirmed")),
        ],
        align=True,
    )


def _multiply_blocks(factors: list[list[float]], blocks: np.ndarray) -> np.ndarray:
    """Return the Kronecker product (N, 4, 4) of `factors` (2, 2) and each of `blocks` (N, 2, 2)."""
    return (np.array(factors)[:, None, :, None] * blocks[:, None, :, None]).reshape(-1, 4, 4)


def _compute_noise(shapes: np.ndarray, deviation: float = _MEASUREMENT_DEVIATION) -> np.ndarray:
    """Return the covariances (N, 2, 2) of the centres of detections with these `shapes`."""
    return deviation**2 * shapes + _PIXEL_DEVIATION**2 * np.eye(2)


class BoxTracker:
    """The tracks of one video.

    A track that is not detected has up to two predictions: it continues at its velocity for a short
    time, or, if it may be stationary, it stays on its point of the ground, even out of view.

    Args:
        class_count: The number of classes.
        min_score: The threshold of the detections, which a vehicle's mean score must reach.
        first_track_id: The id of the first track.
    """

    def __init__(self, class_count: int, min_score: float = 0.0, first_track_id: int = 1) -> None:
        self.min_score = min_score
        self.next_track_id = first_track_id
        self._tracks = np.zeros(0, _build_track_dtype(class_count))
        self._timestamp = 0.0
        self._frame_count = 0

    def _predict_states(self, interval: float, motion: np.ndarray) -> None:
        """Advance all tracks by `interval` seconds, and by the camera's `motion`."""
        tracks = self._tracks
        indices = np.flatnonzero(tracks["is_extrapolated"])
        states = tracks["state"][indices]
        centres, jacobians = warp_points(states[:, :2] + interval * states[:, 2:], motion)
        velocities = np.einsum("nij,nj->ni", jacobians, states[:, 2:])
        tracks["state"][indices] = np.concatenate([centres, velocities], 1)
        transitions = _multiply_blocks([[1, interval], [0, 1]], jacobians)
        noise = _ACCELERATION_DEVIATION**2 * _multiply_blocks(
            [[interval**3 / 3, interval**2 / 2], [interval**2 / 2, interval]],
            tracks["shape"][indices],
        )
        covariances = transform_covariances(tracks["covariance"][indices], transitions)
        tracks["covariance"][indices] = covariances + noise

        centres, jacobians = warp_points(tracks["last_centre"], motion)
        tracks["drift"] += _DRIFT_RATIO * np.hypot(*(centres - tracks["last_centre"]).T)
        tracks["last_centre"] = centres
        tracks["shape"] = transform_covariances(tracks["shape"], jacobians)

    def _build_predictions(self, image_size: Size) -> tuple[Predictions, int]:
        """Return the predictions near the image, extrapolated ones first, and their number."""
        tracks = self._tracks
        shapes, miss_counts = tracks["shape"], tracks["miss_count"]
        half_size = np.divide(image_size, 2)
        margins = np.sqrt(shapes[:, 0, 0] + shapes[:, 1, 1])

        def compute_excess(centres: np.ndarray) -> np.ndarray:
            return np.maximum(*(np.abs(centres - half_size) - half_size).T)

        moving_excess = compute_excess(tracks["state"][:, :2])
        resting_excess = compute_excess(tracks["last_centre"])
        excess = np.where(tracks["is_stationary"], resting_excess, moving_excess)
        tracks["visible_count"] += excess < 0
        moving = np.flatnonzero(tracks["is_extrapolated"] & (moving_excess < margins))
        is_stale = (miss_counts > 0) | (self._timestamp - tracks["last_time"] > _STALE_SECONDS)
        resting = np.flatnonzero(tracks["is_stationary"] & is_stale & (resting_excess < margins))
        covariances = (
            tracks["covariance"][moving, :2, :2] + _compute_noise(shapes[moving]),
            _compute_noise(shapes[resting], _REST_DEVIATION)
            + tracks["drift"][resting, None, None] ** 2 * np.eye(2),
        )
        indices = np.concatenate([moving, resting])
        # A track that is new, or has been missed, is less likely to be detected now.
        penalties = 2 * np.log1p(np.minimum(miss_counts, 8)) + 4 / tracks["detection_count"]
        predictions = Predictions(
            indices,
            np.concatenate([tracks["state"][moving, :2], tracks["last_centre"][resting]]),
            np.concatenate(covariances),
            shapes[indices],
            penalties[indices],
        )
        return predictions, len(moving)

    def _correct_states(self, indices: np.ndarray, centres: np.ndarray) -> None:
        """Apply the Kalman update with the detected `centres` to the tracks `indices`."""
        tracks = self._tracks
        states, covariances = tracks["state"][indices], tracks["covariance"][indices]
        noise = _compute_noise(tracks["shape"][indices])
        gains = covariances[:, :, :2] @ invert_symmetric(covariances[:, :2, :2] + noise)
        tracks["state"][indices] = states + np.einsum("nij,nj->ni", gains, centres - states[:, :2])
        covariances -= gains @ covariances[:, :2]
        tracks["covariance"][indices] = (covariances + covariances.swapaxes(1, 2)) / 2

    def _reset_states(self, indices: np.ndarray, centres: np.ndarray, shapes: np.ndarray) -> None:
        """Put the tracks `indices` at `centres`, with an unknown velocity."""
        covariances = _multiply_blocks([[0, 0], [0, _INITIAL_SPEED_DEVIATION**2]], shapes)
        covariances[:, :2, :2] = _compute_noise(shapes)
        self._tracks["state"][indices] = np.concatenate([centres, np.zeros_like(centres)], 1)
        self._tracks["covariance"][indices] = covariances
        self._tracks["shape"][indices] = shapes

    def _start_tracks(self, track_count: int, frame_index: int) -> np.ndarray:
        """Append tracks without a state, and return their indices."""
        if track_count:
            tracks: np.ndarray = np.zeros(track_count, self._tracks.dtype)
            tracks["id"] = self.next_track_id + np.arange(track_count)
            tracks["first_frame"], tracks["first_time"] = frame_index, self._timestamp
            tracks["visible_count"] = 1
            self.next_track_id += track_count
            self._tracks = np.concatenate([self._tracks, tracks])
        return np.arange(len(self._tracks) - track_count, len(self._tracks))

    def _match_detections(
        self, centres: np.ndarray, shapes: np.ndarray, image_size: Size, frame_index: int
    ) -> np.ndarray:
        """Update or start a track's state with each detection, and return the tracks' indices."""
        predictions, moving_count = self._build_predictions(image_size)
        rows, columns = assign_detections(predictions, centres, shapes)
        indices = np.full(len(centres), -1)
        indices[columns] = predictions.track_indices[rows]
        indices[indices < 0] = self._start_tracks(len(centres) - len(columns), frame_index)
        tracks = self._tracks
        is_corrected = np.zeros(len(centres), bool)
        is_corrected[columns] = (rows < moving_count) | tracks["is_extrapolated"][indices[columns]]
        corrected = indices[is_corrected]
        self._correct_states(corrected, centres[is_corrected])
        shape_changes = shapes[is_corrected] - tracks["shape"][corrected]
        tracks["shape"][corrected] += _SHAPE_UPDATE_RATE * shape_changes
        self._reset_states(indices[~is_corrected], centres[~is_corrected], shapes[~is_corrected])
        return indices

    def _record_detections(self, indices: np.ndarray, frame_index: int) -> None:
        """Update the counters and flags of all tracks, of which `indices` have been detected."""
        tracks = self._tracks
        tracks["miss_count"] += 1
        tracks["detection_count"][indices] += 1
        for name, value in dict(
            miss_count=0,
            gap_count=(tracks["visible_count"] - tracks["detection_count"])[indices].clip(0),
            drift=0,
            last_frame=frame_index,
            last_time=self._timestamp,
            last_centre=tracks["state"][indices, :2],
            is_extrapolated=True,
        ).items():
            tracks[name][indices] = value
        # The squared speed is compared with the limit plus two standard deviations of its estimate.
        limits = _MAX_STATIONARY_SPEED**2 * tracks["shape"][indices]
        limits += 4 * tracks["covariance"][indices, 2:, 2:]
        speeds = compute_squared_distances(tracks["state"][indices, 2:], limits)
        tracks["is_stationary"][indices] = speeds < 1
        is_mature = tracks["last_time"] - tracks["first_time"] >= _CONFIRMATION_SECONDS
        tracks["is_confirmed"] |= is_mature & self._is_consistent(tracks, _MIN_DETECTION_COUNT)

    @staticmethod
    def _is_consistent(tracks: np.ndarray, min_detection_count: int | np.ndarray) -> np.ndarray:
        min_counts = np.maximum(_MIN_DETECTION_RATIO * tracks["visible_count"], min_detection_count)
        return tracks["detection_count"] >= min_counts

    def _remove_tracks(self, is_finished: np.ndarray) -> list[TrackRecord]:
        if not is_finished.any():
            return []
        finished, self._tracks = self._tracks[is_finished], self._tracks[~is_finished]
        # At a low frame rate, a vehicle may be in view for only two frames.
        is_sparse = finished["last_time"] - finished["first_time"] > _STALE_SECONDS
        min_counts = np.minimum(_MIN_DETECTION_COUNT - is_sparse, self._frame_count)
        is_confirmed = finished["is_confirmed"] | self._is_consistent(finished, min_counts)
        scores = finished["class_scores"].sum(1) / finished["detection_count"]
        surplus = (scores - self.min_score) * finished["detection_count"]
        deficit = min(_MISS_SCORE_MARGIN, self.min_score) * finished["gap_count"]
        columns = (
            finished["id"],
            finished["class_scores"].argmax(1),
            scores,
            *(finished[name] for name in TrackRecord._fields[3:-1]),
            is_confirmed & (surplus.clip(0) >= deficit),
        )
        return list(map(TrackRecord, *(column.tolist() for column in columns)))

    def _remove_expired_tracks(self) -> list[TrackRecord]:
        tracks = self._tracks
        missed_seconds = self._timestamp - tracks["last_time"]
        is_recent = tracks["miss_count"] <= _MIN_TIMEOUT_FRAMES
        has_velocity = tracks["detection_count"] >= _MIN_DETECTION_COUNT
        tracks["is_extrapolated"] &= np.isfinite(tracks["state"][:, 0]) & (
            is_recent | has_velocity & (missed_seconds <= _MOVING_TIMEOUT_SECONDS)
        )
        is_resting = tracks["is_stationary"] & (missed_seconds <= _STATIONARY_TIMEOUT_SECONDS)
        is_valid = np.isfinite(tracks["last_centre"][:, 0])
        return self._remove_tracks(~(is_valid & (tracks["is_extrapolated"] | is_resting)))

    def update_tracks(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        classes: np.ndarray,
        *,
        frame_index: int,
        timestamp: float,
        motion: np.ndarray,
        image_size: Size,
    ) -> TrackerUpdate:
        """Assign the detections of the next frame to tracks.

        Args:
            boxes: (N, 5).
            scores: (N).
            classes: (N) class indices.
            frame_index: The frame's index in its video.
            timestamp: Its time in seconds.
            motion: The homography (3, 3) of the ground from the previous frame to this one.
            image_size: The frame's (width, height).
        """
        self._predict_states(max(timestamp - self._timestamp, 0), motion)
        self._timestamp = timestamp
        self._frame_count += 1
        kept = select_distinct_boxes(boxes, scores)
        centres, shapes = boxes[:, :2].astype(float), compute_shapes(boxes[kept])
        indices = self._match_detections(centres[kept], shapes, image_size, frame_index)
        self._record_detections(indices, frame_index)
        tracks = self._tracks
        tracks["class_scores"][indices, classes[kept]] += scores[kept]

        track_ids, classes = np.zeros(len(boxes), int), classes.copy()
        track_ids[kept] = tracks["id"][indices]
        classes[kept] = tracks["class_scores"][indices].argmax(1)
        centres[kept] = tracks["state"][indices, :2]
        is_moving = np.zeros(len(boxes), bool)
        is_moving[kept] = ~tracks["is_stationary"][indices]
        return TrackerUpdate(track_ids, classes, centres, is_moving, self._remove_expired_tracks())

    def finish_tracks(self) -> list[TrackRecord]:
        """End all tracks, at the end of the video."""
        return self._remove_tracks(np.ones(len(self._tracks), bool))
