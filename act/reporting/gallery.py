"""The crops of the vehicles with the highest scores, chosen in bounded memory."""

import base64
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from act.structures import Labels
from act.structures.flight_records import FrameRecord, TrackRecord
from act.structures.pair import make_affine, to_opencv_matrix
from act.visualization.boxes import draw_boxes

CROP_SIZE = 128  # the side length in pixels
# For each class. A survey shows one vehicle in about ten stills, so it exceeds what is displayed.
_CAPACITY = 200
_CONTEXT_FACTOR = 1.6  # the side of a crop, in diagonals of its box
_MIN_WINDOW_SIZE = 32  # in pixels of the frame
_MIN_RANK_GAIN = 0.05  # by which a track's crop must improve, to be made again
_PADDING_COLOUR = (32, 36, 42)


class Crop(NamedTuple):
    """A square window around one detection.

    Attributes:
        source: The still or the video.
        object_id: The track id in a video, or the detection's index in a still.
        timestamp: The time in the video, in seconds. None for a still.
        class_index: For a finished track, its final class.
        score: For a finished track, its mean score.
        rank: The detection's score, which is halved if the window leaves the image.
        images: The window of each usable camera, (S, S, 3) uint8 RGB with S at most `CROP_SIZE`.
        box: The detection's box, in pixels of the window at `CROP_SIZE`.
    """

    source: str
    object_id: int
    timestamp: float | None
    class_index: int
    score: float
    rank: float
    images: tuple[np.ndarray, ...]
    box: tuple[float, ...]


def _make_crop(record: FrameRecord, row: int, object_id: int, rank: float) -> Crop:
    x, y, width, height, angle = record.boxes[row].tolist()
    window_size = max(_CONTEXT_FACTOR * math.hypot(width, height), _MIN_WINDOW_SIZE)
    size = min(round(window_size), CROP_SIZE)
    scale = size / window_size
    matrix = to_opencv_matrix(make_affine(scale, scale, size / 2 - scale * x, size / 2 - scale * y))
    images = tuple(
        cv2.warpAffine(camera.image, matrix[:2], (size, size), borderValue=_PADDING_COLOUR)
        for camera in record.cameras.values()
        if camera.is_usable
    )
    zoom = CROP_SIZE / window_size
    box = CROP_SIZE / 2, CROP_SIZE / 2, zoom * width, zoom * height, angle
    class_index, score = int(record.classes[row]), float(record.scores[row])
    return Crop(record.source, object_id, record.timestamp, class_index, score, rank, images, box)


def encode_crop(crop: Crop, class_index: int) -> str:
    """Return the windows side by side, each with the box in the class's colour, as a data URL."""
    labels = Labels(np.array([crop.box], np.float32), np.array([class_index]))
    size = CROP_SIZE, CROP_SIZE
    panels = [
        draw_boxes(cv2.resize(image, size, interpolation=cv2.INTER_CUBIC), labels)
        for image in crop.images
    ]
    _, jpeg = cv2.imencode(".jpg", np.hstack(panels)[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"


class Gallery:
    """The best crops of each class: one for each track, and for each detection in a still."""

    def __init__(self, class_count: int) -> None:
        self._crops: dict[tuple[str, bool, int], Crop] = {}  # by source, is_video and object_id
        self._min_ranks = np.zeros(class_count)
        self._next_pruning_size = _CAPACITY

    def _prune_crops(self) -> None:
        """Keep `_CAPACITY` crops of each class, and raise the rank that a new one needs."""
        counts = np.zeros(len(self._min_ranks), int)
        for key, crop in sorted(self._crops.items(), key=lambda item: -item[1].rank):
            counts[crop.class_index] += 1
            if counts[crop.class_index] == _CAPACITY:
                self._min_ranks[crop.class_index] = crop.rank
            elif counts[crop.class_index] > _CAPACITY:
                del self._crops[key]
        self._next_pruning_size = len(self._crops) + _CAPACITY // 4

    def add_frame(self, record: FrameRecord) -> None:
        """Crop the detections of `record` that rank among the best so far."""
        if not any(camera.is_usable for camera in record.cameras.values()):
            return
        height, width = next(iter(record.cameras.values())).image.shape[:2]
        x, y, box_width, box_height, _ = record.boxes.T
        edge_distances = np.minimum(np.minimum(x, width - x), np.minimum(y, height - y))
        ranks = record.scores * np.where(edge_distances < np.maximum(box_width, box_height), 0.5, 1)
        rows = np.flatnonzero(ranks > self._min_ranks[record.classes])
        rows = rows[np.argsort(-ranks[rows])]
        is_video = record.track_ids is not None
        object_ids = rows if record.track_ids is None else record.track_ids[rows]
        for row, object_id, rank in zip(
            rows.tolist(), object_ids.tolist(), ranks[rows].tolist(), strict=True
        ):
            key = record.source, is_video, object_id
            if (crop := self._crops.get(key)) and rank < crop.rank + _MIN_RANK_GAIN:
                continue
            if rank > self._min_ranks[record.classes[row]]:
                self._crops[key] = _make_crop(record, row, object_id, rank)
                if len(self._crops) > self._next_pruning_size:
                    self._prune_crops()

    def finish_tracks(self, source: str, tracks: Sequence[TrackRecord]) -> None:
        """Give the crops of `tracks` their final class and score, or drop them if unconfirmed."""
        for track in tracks:
            key = source, True, track.track_id
            if (crop := self._crops.pop(key, None)) and track.is_confirmed:
                self._crops[key] = crop._replace(class_index=track.class_index, score=track.score)

    def iter_crops(self) -> Iterator[Crop]:
        """Yield the crops, the best first."""
        return iter(sorted(self._crops.values(), key=lambda crop: -crop.rank))
