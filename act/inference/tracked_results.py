"""The link between the pipeline's results and tracking, which takes plain records."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from act.calibration.projection import project_boxes
from act.inference.flights.sink import FlightSink
from act.inference.frames import FrameResult
from act.inference.pipeline import ResultWriter
from act.structures.flight_records import CameraView, FrameRecord, FrameTracks


def _to_camera(result: FrameResult, modality: str, boxes: np.ndarray) -> np.ndarray:
    return result.reference_frame.to_image(result.adaptation.to_modality(boxes, modality), modality)


def _from_camera(result: FrameResult, modality: str, boxes: np.ndarray) -> np.ndarray:
    boxes = result.reference_frame.from_image(boxes, modality)
    if modality == "rgb" and (matrix := result.adaptation.rgb_matrix) is not None:
        return project_boxes(boxes, matrix)
    return boxes


def build_frame_record(result: FrameResult, modalities: Sequence[str]) -> FrameRecord:
    """Return the record of `result`, whose images are those of `modalities`."""
    lens, adaptation = result.reference_frame.lens, result.adaptation
    usable_modality = adaptation.modality or ("ir" if adaptation.is_unregistered else None)
    cameras = {
        modality: CameraView(
            result.captures[modality].path,
            result.reference_frame.image_sizes[modality],
            result.captures[modality].timestamp,
            image,
            partial(_to_camera, result, modality),
            partial(_from_camera, result, modality),
            lens.undistort_points if lens and modality == "ir" else None,
            usable_modality in (None, modality),
        )
        for modality, image in zip(modalities, result.images, strict=True)
    }
    source = result.name if result.frame_index is None else result.name.rpartition("/")[0]
    return FrameRecord(source, result.frame_index, result.timestamp, cameras, *result.detections)


def _attach_tracks(result: FrameResult, tracks: FrameTracks) -> FrameResult:
    """Return `result` with `tracks` and their classes."""
    detections = result.detections._replace(classes=tracks.classes)
    return replace(result, detections=detections, tracks=tracks)


def track_results(
    results: Iterable[FrameResult], modalities: Sequence[str]
) -> Iterator[FrameResult]:
    """Yield the `results` of one video with their tracks, and write no files."""
    from act.tracking.video_tracker import VideoTracker

    tracker = None
    for result in results:
        tracker = tracker or VideoTracker("", result.class_names)
        tracks, _ = tracker.track_frame(build_frame_record(result, modalities))
        yield _attach_tracks(result, tracks)


@dataclass(frozen=True)
class SinkWriter:
    """A `ResultWriter` that feeds `sink`, and then passes each result with its tracks to `writers`.

    Attributes:
        modalities: Those of the results' images.
    """

    sink: FlightSink
    modalities: Sequence[str]
    writers: Sequence[ResultWriter]

    def write_result(self, result: FrameResult) -> None:
        """Track and write one result."""
        if tracks := self.sink.write_frame(build_frame_record(result, self.modalities)):
            result = _attach_tracks(result, tracks)
        for writer in self.writers:
            writer.write_result(result)

    def close(self) -> None:
        """Do nothing: whoever created `sink` and `writers` closes them."""
