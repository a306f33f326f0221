"""The plain-array records from which tracks, counts, the map and the report are made."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from act.structures.size import Size


class CameraView(NamedTuple):
    """One camera's part of a frame.

    Attributes:
        path: The image or video file. None for a live stream.
        size: The (width, height) of the camera's image.
        timestamp: The time in this camera's video, in seconds. None for a still.
        image: (H, W, 3) uint8 RGB, in the reference frame that both cameras share.
        to_camera: Maps boxes (N, 5) from the reference frame to the pixels of the camera's image.
        from_camera: The inverse of `to_camera`.
        undistort: Removes the lens distortion from points (..., 2) of the camera's image.
        is_usable: False if the image is blank, or does not match the other camera's.
    """

    path: str | None
    size: Size
    timestamp: float | None
    image: np.ndarray
    to_camera: Callable[[np.ndarray], np.ndarray]
    from_camera: Callable[[np.ndarray], np.ndarray]
    undistort: Callable[[np.ndarray], np.ndarray] | None = None
    is_usable: bool = True


@dataclass(frozen=True, eq=False)
class FrameRecord:
    """The detections of one still pair or video frame. It holds images, so do not accumulate it.

    Attributes:
        source: The stem of the still or of the video, or the name of the live stream.
        frame_index: The index in the video, from 0. None for a still.
        timestamp: The time in the video, in seconds. None for a still.
        cameras: The cameras that the model reads, under "rgb" and "ir".
        boxes: (N, 5) in the reference frame: cx, cy, w, h, and the angle in radians, clockwise.
        scores: (N), from 0 to 1.
        classes: (N) class indices. In a video, each is its track's class up to this frame.
        track_ids: (N), from 1 and unique over all sources. None for a still.
    """

    source: str
    frame_index: int | None
    timestamp: float | None
    cameras: Mapping[str, CameraView]
    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    track_ids: np.ndarray | None = None


class FrameTracks(NamedTuple):
    """What tracking adds to the N detections of a video frame.

    Attributes:
        track_ids: (N). It is 0 for a further box of a vehicle that already has one.
        classes: (N): each track's class up to this frame.
        outlines: The polyline (M, 2) of each line and zone in the reference frame, by name.
    """

    track_ids: np.ndarray
    classes: np.ndarray
    outlines: Mapping[str, np.ndarray]


class TrackRecord(NamedTuple):
    """A finished track.

    Attributes:
        track_id: Its value in `FrameRecord.track_ids`.
        class_index: The class with the highest sum of scores over the whole track.
        score: The mean score of its detections.
        detection_count: The number of frames in which it was detected.
        first_frame: The index of the first of these frames.
        last_frame: The index of the last.
        first_time: The timestamp of the first, in seconds.
        last_time: The timestamp of the last.
        is_confirmed: Whether it counts as a vehicle. If not, its detections have no track.
    """

    track_id: int
    class_index: int
    score: float
    detection_count: int
    first_frame: int
    last_frame: int
    first_time: float
    last_time: float
    is_confirmed: bool


class CountRow(NamedTuple):
    """A row of counts.csv.

    Attributes:
        source: The video.
        region: The name of a line or a zone. It is empty for the whole video.
        measure: What is counted, such as "vehicles" or "left_to_right".
        class_name: The class of the counted vehicles.
        value: The count.
    """

    source: str
    region: str
    measure: str
    class_name: str
    value: float


@dataclass
class FlightSummary:
    """The totals of one `act predict`. Classes are given by index.

    Attributes:
        still_count: The number of stills.
        video_frame_count: The number of video frames.
        track_counts: The confirmed tracks of all videos, by class.
        counts: The rows of counts.csv.
        messages: The lines that the command prints. A consumer may append its own.
    """

    still_count: int = 0
    video_frame_count: int = 0
    track_counts: Counter[int] = field(default_factory=Counter)
    counts: list[CountRow] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)


def format_class_counts(counts: Mapping[str, float]) -> str:
    """Format counts by class name as "15 (car 12, van 3)"."""
    classes = ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
    return f"{sum(counts.values()):,} ({classes})" if classes else "0"


class RecordConsumer(Protocol):
    """An output that is made from the records. All calls come in order, and never concurrently."""

    def write_frame(self, record: FrameRecord) -> None:
        """Consume one frame. The frames of a video are consecutive."""

    def write_tracks(self, source: str, tracks: Sequence[TrackRecord]) -> None:
        """Consume finished tracks. Each comes once, after its last frame, before the next video."""

    def close(self, summary: FlightSummary) -> None:
        """Complete the output. This is also called after an error or an interrupt."""
