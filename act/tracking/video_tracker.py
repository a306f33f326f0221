"""The camera's motion, the tracks and the counts of one video."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from act.structures.flight_records import (
    CameraView,
    CountRow,
    FrameRecord,
    FrameTracks,
    TrackRecord,
)
from act.structures.size import format_size, get_image_size
from act.tracking.box_tracker import BoxTracker
from act.tracking.camera_motion import CameraMotionEstimator
from act.tracking.counting import LineCounter, RegionCounter, RegionEvent, ZoneCounter
from act.tracking.regions import Region


class FinishedTracks(NamedTuple):
    """Tracks that have ended, and the events of the confirmed ones."""

    tracks: list[TrackRecord]
    events: list[RegionEvent]


class VideoTracker:
    """Tracks the vehicles of one video, and counts them in `regions`.

    Args:
        source: The video's name in counts and warnings.
        class_names: The model's classes.
        regions: The lines and zones.
        modality: The camera in whose pixels `regions` are.
        min_score: The threshold of the detections.
        first_track_id: The id of the first track.

    Attributes:
        track_counts: The finished, confirmed tracks by class index.
    """

    def __init__(
        self,
        source: str,
        class_names: Sequence[str],
        regions: Sequence[Region] = (),
        modality: str = "ir",
        min_score: float = 0.0,
        first_track_id: int = 1,
    ) -> None:
        self.source = source
        self.class_names = class_names
        self.modality = modality
        self.box_tracker = BoxTracker(len(class_names), min_score, first_track_id)
        self.track_counts: Counter[int] = Counter()
        self._pending_regions = list(regions)
        self._counters: list[RegionCounter] = []
        self._motion_estimator = CameraMotionEstimator()
        self._motion_failure_count = 0
        self._warnings: list[str] = []

    def _start_counter(self, region: Region, camera: CameraView) -> None:
        points = np.array(region.points)
        if (points > np.multiply(camera.size, 1.1)).any():
            self._warnings.append(
                f"{self.source}: {region.kind} '{region.name}' leaves the "
                f"{format_size(camera.size)} {self.modality.upper()} image, in whose pixels it is: "
                "check its points, and --drawn-on"
            )
        unit_boxes = np.c_[points, np.tile((1, 1, 0), (len(points), 1))]
        counter_type = LineCounter if region.kind == "line" else ZoneCounter
        self._counters.append(counter_type(region.name, camera.from_camera(unit_boxes)[:, :2]))

    def _count_tracks(self, tracks: list[TrackRecord]) -> FinishedTracks:
        self.track_counts.update(track.class_index for track in tracks if track.is_confirmed)
        counters = self._counters if tracks else []
        events = [event for counter in counters for event in counter.finish_tracks(tracks)]
        return FinishedTracks(tracks, events)

    def track_frame(self, record: FrameRecord) -> tuple[FrameTracks, FinishedTracks]:
        """Process the next frame of the video."""
        assert record.frame_index is not None and record.timestamp is not None
        images = {modality: camera.image for modality, camera in record.cameras.items()}
        if (motion := self._motion_estimator.estimate_motion(images, record.boxes)) is None:
            self._motion_failure_count += 1
            motion = np.eye(3)
        update = self.box_tracker.update_tracks(
            record.boxes,
            record.scores,
            record.classes,
            frame_index=record.frame_index,
            timestamp=record.timestamp,
            motion=motion,
            image_size=get_image_size(next(iter(images.values()))),
        )
        for counter in self._counters:
            counter.apply_motion(motion)
        for region in self._pending_regions.copy():
            if region.timestamp <= record.timestamp:
                self._pending_regions.remove(region)
                self._start_counter(region, record.cameras[self.modality])
        has_track = update.track_ids > 0
        box_sizes = np.sqrt(record.boxes[has_track, 2:4].prod(1))
        for counter in self._counters:
            counter.update_tracks(
                update.track_ids[has_track],
                update.centres[has_track],
                box_sizes,
                update.is_moving[has_track],
                record.timestamp,
            )
        outlines = {counter.name: counter.compute_outline() for counter in self._counters}
        tracks = FrameTracks(update.track_ids, update.classes, outlines)
        return tracks, self._count_tracks(update.finished)

    def finish_tracks(self) -> FinishedTracks:
        """End all tracks, after the last frame."""
        return self._count_tracks(self.box_tracker.finish_tracks())

    def iter_counts(self) -> Iterator[CountRow]:
        """Yield the counts of the finished tracks."""
        for index, class_name in enumerate(self.class_names):
            yield CountRow(self.source, "", "vehicles", class_name, self.track_counts[index])
        for counter in self._counters:
            for measure, class_index, count in counter.iter_counts(range(len(self.class_names))):
                class_name = "" if class_index is None else self.class_names[class_index]
                yield CountRow(self.source, counter.name, measure, class_name, count)

    def iter_warnings(self) -> Iterator[str]:
        """Yield each reason to doubt the counts."""
        yield from self._warnings
        for region in self._pending_regions:
            yield (
                f"{self.source}: {region.kind} '{region.name}' is not counted, as it is given at "
                f"{region.timestamp:g} s, after the last frame"
            )
        if self._motion_failure_count:
            yield (
                f"{self.source}: in {self._motion_failure_count:,} frames, the ground did not "
                "match the previous frame, and the camera was taken to be still: if it moved, "
                "vehicles may count twice, and lines and zones may have shifted"
            )
