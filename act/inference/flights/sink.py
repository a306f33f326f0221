"""The one consumer of all results of `act predict`, which writes the outputs of a flight."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from act.formats.annotations.jsonl import apply_track_classes
from act.inference.flights.consumers import build_consumers
from act.inference.flights.options import DEFAULT_FLIGHT_OPTIONS, FlightOptions
from act.structures.flight_records import FlightSummary, FrameRecord, FrameTracks
from act.tracking.geometry import select_distinct_boxes
from act.tracking.tables import FlightTables
from act.tracking.totals import format_totals

if TYPE_CHECKING:
    from act.tracking.video_tracker import FinishedTracks, VideoTracker


def _select_detections(record: FrameRecord, indices: np.ndarray) -> FrameRecord:
    """Return `record` with the detections `indices`."""
    return replace(
        record,
        boxes=record.boxes[indices],
        scores=record.scores[indices],
        classes=record.classes[indices],
        track_ids=None if record.track_ids is None else record.track_ids[indices],
    )


class FlightSink:
    """Tracks the vehicles in videos, writes the CSV files, and feeds the map and the report.

    Args:
        output_directory: Receives the files.
        class_names: The model's classes.
        modality: The camera in whose pixels boxes are written, and lines and zones are given.
        options: The command's options.
        min_score: The threshold of the detections.

    Attributes:
        summary: The totals, which are complete after `close`.
    """

    def __init__(
        self,
        output_directory: Path,
        class_names: Sequence[str],
        modality: str,
        options: FlightOptions = DEFAULT_FLIGHT_OPTIONS,
        min_score: float = 0.0,
    ) -> None:
        self.class_names = class_names
        self.modality = modality
        self.min_score = min_score
        self.summary = FlightSummary()
        self._tables = FlightTables(output_directory, class_names)
        self._regions = options.parse_regions()
        self._consumers = build_consumers(output_directory, class_names, options)
        self._video: VideoTracker | None = None
        self._next_track_id = 1

    def _start_video(self, source: str) -> "VideoTracker":
        from act.tracking.video_tracker import VideoTracker  # stills do not wait for SciPy

        return VideoTracker(
            source,
            self.class_names,
            self._regions,
            self.modality,
            self.min_score,
            self._next_track_id,
        )

    def _write_finished_tracks(self, source: str, finished: "FinishedTracks") -> None:
        self._tables.write_tracks(source, finished.tracks)
        if self._regions:
            self._tables.write_events(source, finished.events)
        for consumer in self._consumers:
            consumer.write_tracks(source, finished.tracks)

    def _write_record(self, record: FrameRecord, distinct_indices: np.ndarray) -> None:
        self._tables.write_detections(record, self.modality)
        record = _select_detections(record, distinct_indices)
        for consumer in self._consumers:
            consumer.write_frame(record)

    def write_frame(self, record: FrameRecord) -> FrameTracks | None:
        """Consume a still or the next frame of a video, and return the tracks of the latter."""
        if self._video and (record.frame_index is None or record.source != self._video.source):
            self.finish_video()
        if record.frame_index is None:
            indices = select_distinct_boxes(record.boxes, record.scores)
            self.summary.still_count += 1
            self._write_record(record, indices)
            return None
        self._video = self._video or self._start_video(record.source)
        tracks, finished = self._video.track_frame(record)
        self.summary.video_frame_count += 1
        record = replace(record, classes=tracks.classes, track_ids=tracks.track_ids)
        self._write_record(record, np.flatnonzero(tracks.track_ids))
        if finished.tracks:
            self._write_finished_tracks(record.source, finished)
        return tracks

    def finish_video(self, lines_path: Path | None = None) -> None:
        """End the tracks of the current video, if there is one, and write its counts.

        The video's JSON Lines at `lines_path`, if that exists, get each track's final class.
        """
        video, self._video = self._video, None
        if video is None:
            return
        self._next_track_id = video.box_tracker.next_track_id
        self._write_finished_tracks(video.source, video.finish_tracks())
        self._tables.write_counts(counts := list(video.iter_counts()))
        self.summary.counts += counts
        self.summary.track_counts += video.track_counts
        self.summary.messages += (f"Warning: {warning}" for warning in video.iter_warnings())
        if lines_path and lines_path.exists():
            apply_track_classes(lines_path, self._tables.get_final_class)

    def close(self) -> None:
        """Complete every output, and `summary`."""
        with ExitStack() as stack:
            for consumer in reversed(self._consumers):
                stack.callback(consumer.close, self.summary)
            self.finish_video()
            if self.summary.video_frame_count:
                self._tables.apply_final_classes()
                self.summary.messages += format_totals(self.summary.counts)
            elif self._regions:
                option = f"--{self._regions[0].kind}"
                self.summary.messages.append(f"Warning: {option} has no effect without a video")
