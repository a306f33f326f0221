"""The public Python interface: `act.Detector` and `act.Result`."""

import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, Literal

import numpy as np

from act.calibration.camera_modes import Calibration
from act.calibration.resolver import CalibrationResolver
from act.datasets.sources.calibration_file import read_calibration_file
from act.engine.onnx_storage import load_onnx_model
from act.errors import InputError
from act.formats.images import write_image
from act.inference.backends.onnx_runtime import is_onnx_file
from act.inference.flights.adaptation import Adaptation
from act.inference.flights.stream import PROBE_INTERVAL, AdaptivePredictor
from act.inference.frames import Capture, FrameResult, InputFrame, draw_detections, load_frame
from act.inference.live_prediction import iter_live_results
from act.inference.pipeline import build_pipeline
from act.inference.predictor import Predictor
from act.inference.tracked_results import track_results
from act.runtime.parallel import map_prefetched
from act.structures import Labels
from act.structures.detections import Detections
from act.structures.flight_records import FrameTracks

_MIN_STREAM_CHUNK_SIZE = 4  # a longer chunk would delay the results of a live camera


@dataclass(frozen=True, eq=False)
class Result:
    """One pair's detections, in descending order of score.

    Attributes:
        boxes: (N, 5): cx, cy, w, h in the IR image's pixels, and the angle in radians, clockwise.
        scores: (N), from 0 to 1.
        classes: (N): indices into the detector's `classes`.
        names: The class names of the N boxes.
        adaptation: What was changed, if the cameras differ from those of training.
        track_ids: (N), from `Detector.track` and `Detector.track_live`, and otherwise None. Each
            class is then its track's so far. A second box of one vehicle has the id 0.
    """

    boxes: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    names: list[str]
    adaptation: Adaptation
    _draw_image: Callable[[], np.ndarray] = field(repr=False)
    track_ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def corners(self) -> np.ndarray:
        """The boxes' corners (N, 4, 2) in the IR image's pixels, clockwise on screen."""
        return Labels(self.boxes).corners

    def to_supervision(self) -> Any:
        """Return `supervision.Detections`, which hold the corners as their oriented boxes."""
        import supervision

        corners = self.corners
        return supervision.Detections(
            np.concatenate([corners.min(1), corners.max(1)], 1),
            confidence=self.scores,
            class_id=self.classes,
            tracker_id=self.track_ids,
            data=dict(xyxyxyxy=corners, class_name=np.array(self.names, str)),
        )

    def plot(self, path: str | os.PathLike[str] | None = None) -> np.ndarray:
        """Draw the boxes on both modalities side by side, and write that to `path` if it is given.

        Returns:
            The image, (H, W, 3) uint8 in RGB order.
        """
        image = self._draw_image()
        if path is not None:
            write_image(Path(path), image)
        return image


def load_predictor(path: Path, device: str | None = None) -> Predictor:
    """Load a model as `load_for_inference` does, but import torch only for a PyTorch model."""
    if is_onnx_file(path):
        return load_onnx_model(path, device)
    from act.engine.storage import load_for_inference

    return load_for_inference(path, device)


def _is_batch(images: Any) -> bool:
    return isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4


def _zip_batches(rgb: Any, ir: Any) -> Iterable[tuple[Any, Any]]:
    """Pair the images of two batches. A batch that is None gives None for every pair."""
    batches = [batch for batch in (rgb, ir) if batch is not None]
    has_path = any(isinstance(batch, str | os.PathLike) for batch in batches)
    if has_path or len({len(batch) for batch in batches}) > 1:
        raise InputError("rgb and ir differ in number: give as many images of each")
    return zip(
        repeat(None) if rgb is None else rgb, repeat(None) if ir is None else ir, strict=False
    )


def _reload_and_draw(
    reload_frame: Callable[[], InputFrame],
    adaptation: Adaptation,
    detections: Detections,
    class_names: Sequence[str],
    tracks: FrameTracks | None,
) -> np.ndarray:
    return draw_detections(
        adaptation.register_images(reload_frame().images), detections, class_names, tracks
    )


class Detector:
    """A trained model that detects vehicles in RGB and IR pairs. Create one with `load`.

    Arrays are in RGB order, so reverse the channels of OpenCV's: `image[..., ::-1]`.

    Attributes:
        predictor: The backend.
        classes: The class names, in the order of their indices.
        threshold: The default minimum score: the one with the best F1 on validation.
    """

    def __init__(
        self, predictor: Predictor, calibrations: Sequence[Calibration] = (), adapt: bool = True
    ) -> None:
        self.predictor = predictor
        self._resolver = CalibrationResolver(predictor.preprocessor, calibrations)
        self._reported_message_count = 0
        self._adapter = AdaptivePredictor(predictor, is_enabled=adapt)
        self.classes = predictor.classes
        self.threshold = predictor.resolve_score_threshold()
        self._single_modality_detectors: dict[str, Detector] = {}

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        device: str | None = None,
        calibration: str | os.PathLike[str] | None = None,
        adapt: bool = True,
    ) -> "Detector":
        """Load a model, a checkpoint or an ONNX file.

        Args:
            path: That file.
            device: Where the model runs (default: a GPU, if present). An ONNX file also takes
                "tensorrt".
            calibration: A data file or a calibration file, whose homographies replace the model's.
            adapt: Whether to check for cameras that differ from those of training.
        """
        calibrations = read_calibration_file(Path(calibration)) if calibration else ()
        return cls(load_predictor(Path(path), device), calibrations, adapt)

    @property
    def modalities(self) -> tuple[str, ...]:
        """The modalities whose images the model takes: "rgb", "ir" or both."""
        return self.predictor.modalities

    def alone(self, modality: Literal["rgb", "ir"]) -> "Detector":
        """Return this model for `modality` alone, if it was trained to run without the other."""
        detectors = self._single_modality_detectors
        if modality not in detectors:
            detectors[modality] = Detector(
                self.predictor.select_modality(modality),
                self._resolver.supplied,
                self._adapter.is_enabled,
            )
        return detectors[modality]

    def _warn_of_calibrations(self) -> None:
        """Report each calibration that was estimated, or chosen by the footage, once."""
        for message in self._resolver.messages[self._reported_message_count :]:
            self._reported_message_count += 1
            warnings.warn(message, stacklevel=4)

    def _build_frame_loader(self, subdirectory: str | None) -> Callable[..., InputFrame]:
        return partial(
            load_frame, self.predictor, subdirectory=subdirectory, resolver=self._resolver
        )

    def _convert_results(
        self, results: Iterable[FrameResult], subdirectory: str | None
    ) -> Iterator[Result]:
        for result in results:
            self._warn_of_calibrations()
            detections, tracks = result.detections, result.tracks
            # `plot` decodes the images again, so that a list of results holds no pixels of files.
            reload_frame = partial(self._build_frame_loader(subdirectory), result.captures)
            yield Result(
                result.reference_frame.to_image(detections.boxes, "ir"),
                detections.scores,
                detections.classes,
                [self.classes[index] for index in detections.classes.tolist()],
                result.adaptation,
                partial(
                    _reload_and_draw,
                    reload_frame,
                    result.adaptation,
                    detections,
                    self.classes,
                    tracks,
                ),
                tracks.track_ids if tracks else None,
            )

    def _predict_pairs(
        self,
        pairs: Iterable[Sequence[Any]],
        score: float | None,
        subdirectory: str | None,
        chunk_size: int,
        fps: float | None = None,
    ) -> Iterator[Result]:
        """Yield the results of `pairs`, which with `fps` are the frames of a video to track."""
        thread_count = self.predictor.thread_count if chunk_size > 1 else 0
        captures = (
            {
                modality: Capture(image, None, index, index / fps) if fps else Capture(image)
                for modality, image in zip(("rgb", "ir"), pair, strict=True)
            }
            for index, pair in enumerate(pairs)
        )
        frames = map_prefetched(self._build_frame_loader(subdirectory), captures, thread_count)
        pipeline = build_pipeline(self._adapter, score, self.threshold)
        results = pipeline.predict_frames(frames, chunk_size)
        if fps:
            results = track_results(results, self.modalities)
        return self._convert_results(results, subdirectory)

    def _stream_pairs(
        self,
        pairs: Iterable[tuple[Any, Any]],
        score: float | None,
        subdirectory: str | None,
        fps: float | None = None,
    ) -> Iterator[Result]:
        # A camera may write its next frame into the same array while this one is still queued.
        copied_pairs = (
            [image.copy() if isinstance(image, np.ndarray) else image for image in pair]
            for pair in pairs
        )
        chunk_size = max(self.predictor.thread_count, _MIN_STREAM_CHUNK_SIZE)
        return self._predict_pairs(copied_pairs, score, subdirectory, chunk_size, fps)

    def stream(
        self,
        pairs: Iterable[tuple[Any, Any]],
        score: float | None = None,
        folder: str | None = None,
    ) -> Iterator[Result]:
        """Yield a `Result` for each (rgb, ir) of `pairs`, in order and in constant memory.

        The images, `score` and `folder` are as in `__call__`.
        """
        return self._stream_pairs(pairs, score, folder)

    def track(
        self,
        pairs: Iterable[tuple[Any, Any]],
        fps: float = 30,
        score: float | None = None,
        folder: str | None = None,
    ) -> Iterator[Result]:
        """As `stream`, for the frames of one video at `fps`. The results have `track_ids`."""
        if not fps > 0:
            raise InputError(f"fps must be positive, got {fps}")
        return self._stream_pairs(pairs, score, folder, fps)

    def track_live(
        self,
        rgb: str | None = None,
        ir: str | None = None,
        score: float | None = None,
        folder: str | None = None,
        offset: float = 0.0,
    ) -> Iterator[Result]:
        """Yield the tracked result of the newest pair, without end. Leave the loop to disconnect.

        Args:
            rgb: A stream's URL, or a camera device.
            ir: The same for the thermal camera.
            score: As in `__call__`.
            folder: As in `__call__`.
            offset: The seconds by which RGB frames arrive later than IR frames.
        """
        if len(self.modalities) == 2 and (rgb is None) != (ir is None):
            return self.alone("ir" if rgb is None else "rgb").track_live(rgb, ir, score, folder)
        locations = {name: str(rgb if name == "rgb" else ir) for name in self.modalities}
        adapter = AdaptivePredictor(self.predictor, self._adapter.is_enabled, is_live=True)
        pipeline = build_pipeline(adapter, score, self.threshold)
        on_status = logging.getLogger("act").warning
        results = iter_live_results(
            pipeline, self._resolver, locations, on_status, folder, offset=offset
        )
        return self._convert_results(track_results(results, self.modalities), folder)

    def __call__(
        self, rgb: Any = None, ir: Any = None, score: float | None = None, folder: str | None = None
    ) -> Any:
        """Return a `Result` for one pair, or a list of them for two lists or (B, H, W, C) arrays.

        Args:
            rgb: A path, a PIL image, or a uint8 array (H, W, 3) or (H, W); or a batch of these.
            ir: The same, and it may also be 16-bit or floating-point.
            score: The minimum score (default: `threshold`); 0 gives all that `act test` counts.
                From `threshold` up, each object gets only its highest-scoring class.
            folder: For a model with a homography for each subdirectory of its data, the
                subdirectory whose homography is used.
        """
        if len(self.modalities) == 2 and (rgb is None) != (ir is None):
            return self.alone("ir" if rgb is None else "rgb")(rgb, ir, score, folder)
        if _is_batch(rgb) or _is_batch(ir):
            pairs = _zip_batches(rgb, ir)
            return list(self._predict_pairs(pairs, score, folder, PROBE_INTERVAL))
        (result,) = self._predict_pairs([(rgb, ir)], score, folder, chunk_size=1)
        return result
