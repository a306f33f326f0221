"""The values that pass between the stages of prediction, for a still pair or one video frame."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from act.calibration.preprocessing import ReferenceFrame
from act.calibration.resolver import CalibrationResolver
from act.errors import InputError
from act.formats.annotations.base import ImageDetections
from act.formats.images import read_image
from act.inference.flights.adaptation import Adaptation
from act.inference.predictor import Predictor
from act.structures import Labels
from act.structures.detections import Detections
from act.structures.flight_records import FrameTracks
from act.visualization.boxes import draw_boxes
from act.visualization.montage import make_montage
from act.visualization.tracks import draw_tracks


class Capture(NamedTuple):
    """One camera's image before preprocessing, and its origin.

    Attributes:
        image: A path, a PIL image or an array. None if the camera is absent.
        path: The image or video file, if there is one.
        frame_index: The index in the video, from 0. None for a still.
        timestamp: The time in the video, in seconds. None for a still.
        unix_time: When a live camera's frame arrived. None for a file, and for a lost camera.
    """

    image: Any
    path: str | None = None
    frame_index: int | None = None
    timestamp: float | None = None
    unix_time: float | None = None


@dataclass(frozen=True, eq=False)
class InputFrame:
    """A preprocessed pair, as the read stage yields it.

    Attributes:
        name: Its name in output files: the pair's stem, or STEM/FRAME_INDEX for a video.
        captures: The camera images that it came from, under "rgb" and "ir".
        images: The images of the model's modalities, (H, W, 3) uint8, in `reference_frame`.
        reference_frame: The mapping between the camera images' pixels and those of `images`.
    """

    name: str
    captures: Mapping[str, Capture]
    images: tuple[np.ndarray, ...]
    reference_frame: ReferenceFrame

    @property
    def path(self) -> str | None:
        """The IR image or video file, or the only camera's."""
        return self.captures["ir"].path

    @property
    def frame_index(self) -> int | None:
        """The index in that video, or None for a still."""
        return self.captures["ir"].frame_index

    @property
    def timestamp(self) -> float | None:
        """The time in that video in seconds, or None for a still."""
        return self.captures["ir"].timestamp


@dataclass(frozen=True, eq=False)
class FrameResult(InputFrame):
    """An input frame with its detections, as post-processors and writers receive it.

    Attributes:
        detections: Arrays in pixels of `reference_frame`, in descending order of score.
        class_names: The names that `detections.classes` index.
        adaptation: What was changed, if the cameras differ from those of training.
        tracks: The tracks of the detections, once a video frame has been tracked.
    """

    detections: Detections[np.ndarray]
    class_names: Sequence[str]
    adaptation: Adaptation = field(default_factory=Adaptation)
    tracks: FrameTracks | None = None

    def to_image_detections(self, modality: str) -> ImageDetections:
        """Return the detections in pixels of the camera image of `modality`."""
        boxes = self.adaptation.to_modality(self.detections.boxes, modality)
        boxes = self.reference_frame.to_image(boxes, modality)
        return ImageDetections(
            Labels(boxes, self.detections.classes),
            self.detections.scores,
            self.class_names,
            self.reference_frame.image_sizes[modality],
        )


def draw_detections(
    images: Sequence[np.ndarray],
    detections: Detections,
    class_names: Sequence[str],
    tracks: FrameTracks | None = None,
) -> np.ndarray:
    """Draw `detections` on `images`, side by side under a legend. Returns (H, W, 3) uint8 RGB."""
    labels, scores = detections.to_labels(), detections.scores
    drawn = [
        draw_tracks(image, labels, tracks) if tracks else draw_boxes(image, labels, scores)
        for image in images
    ]
    return make_montage([drawn], class_names)


def _decode_image(image: Any, modality: str) -> np.ndarray | None:
    """Convert a `Capture.image` to the array that `read_image` would return."""
    if image is None:
        return None
    if isinstance(image, str | os.PathLike):
        return read_image(os.fspath(image))
    if isinstance(image, Image.Image):
        image = ImageOps.exif_transpose(image)
        if not image.mode.startswith(("I", "F")):  # 16-bit and float modes keep their values
            image = image.convert("RGB")
    array = np.asarray(image)
    if not (array.size and (array.ndim == 2 or array.shape[2:] in ((1,), (3,), (4,)))):
        raise InputError(
            f"{modality} has the shape {array.shape}: give (H, W) or (H, W, 3), with the channels "
            "last, or a list of these"
        )
    if array.dtype.kind not in ("u" if modality == "rgb" else "uif"):
        raise InputError(f"{modality} has the dtype {array.dtype}: give uint8, from 0 to 255")
    if array.ndim == 3:
        array = array[..., 0] if array.shape[2] == 1 else array[..., :3]
    return np.ascontiguousarray(array)


def load_frame(
    predictor: Predictor,
    captures: Mapping[str, Capture],
    subdirectory: str | None = None,
    name: str = "",
    resolver: CalibrationResolver | None = None,
) -> InputFrame:
    """Decode those of `captures` that `predictor` needs, and preprocess them.

    `subdirectory` and `resolver` select the calibration, as in `Predictor.preprocess_pair`.
    """
    decoded = {
        modality: _decode_image(captures[modality].image, modality)
        for modality in predictor.modalities
    }
    rgb, ir, reference_frame = predictor.preprocess_pair(
        decoded.get("rgb"), decoded.get("ir"), subdirectory, resolver
    )
    return InputFrame(name, captures, (rgb, ir)[: len(decoded)], reference_frame)
