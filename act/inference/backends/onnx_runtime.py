"""The ONNX Runtime backend, for the graphs of `act export`."""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import cv2
import msgspec
import numpy as np

from act.calibration.preprocessing import PairPreprocessor
from act.errors import InputError, import_extra
from act.inference.predictor import Predictor
from act.runtime.parallel import get_compute_thread_count
from act.structures import Pair
from act.structures.detections import Detections
from act.structures.pair_record import PairRecord
from act.structures.size import Size
from act.transforms.compose import Compose
from act.transforms.registration import remove_registration

ONNX_FORMAT_VERSION = 3
THRESHOLD_INPUT = "score_threshold"  # optional; a graph with an RoI refinement head has it
CHECKSUM_PLACEHOLDER = "00000000"
_CHECKSUM_PATTERN = re.compile(rb'"checksum":"(.{8})"')
_LOG_LEVEL_FATAL = 4
_CPU, _CUDA, _TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
_PROVIDERS = dict(cpu=[_CPU], cuda=[_CUDA, _CPU], tensorrt=[_TENSORRT, _CUDA, _CPU])

type Precision = Literal["float32", "float16", "int8"]


class OnnxMetadata(msgspec.Struct):
    """The JSON under an exported file's metadata key `act`. See `docs/deploying.md`.

    `score_threshold`, `nms_iou` and `max_candidates` are the head's decoding settings. `checksum`
    is the file's CRC-32, from version 3. `precision` is that of the convolutions. The other
    settings are the attributes of `Predictor`.
    """

    format: Literal["onnx"]
    version: int
    act_version: str = msgspec.field(name="act")
    classes: list[str]
    preprocessor: PairPreprocessor = msgspec.field(name="preparation")
    geometry: list[dict[str, Any]]
    image_size: Size = msgspec.field(name="frame")
    threshold: float | None
    score_threshold: float
    nms_iou: float
    max_candidates: int = msgspec.field(name="candidates")
    pair_record: PairRecord = PairRecord()
    has_fallback: bool = False
    precision: Precision = "float32"
    checksum: str | None = None


def is_onnx_file(path: Path) -> bool:
    """Return whether `path` has the suffix of an ONNX file."""
    return path.suffix.lower() == ".onnx"


def insert_checksum(content: bytes) -> bytes:
    """Set the checksum in an exported file's `content`, which is unchanged if it is intact.

    It is the CRC-32 of all other bytes. Files of versions 1 and 2 have none.
    """
    if not (matches := list(_CHECKSUM_PATTERN.finditer(content))):
        return content
    start, end = matches[-1].span(1)
    checksum = zlib.crc32(content[end:], zlib.crc32(memoryview(content)[:start]))
    return b"%b%08x%b" % (content[:start], checksum, content[end:])


def to_graph_input(image: np.ndarray) -> np.ndarray:
    """Convert an image (H, W, 3) to a graph's input: (1, 3, H, W) float32, from 0 to 255."""
    return np.array([cv2.split(image)], np.float32)


def import_onnx_runtime() -> Any:
    """Import ONNX Runtime with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()  # in case the host application imported it first
    return runtime


def select_providers(device: str | None = None) -> list[tuple[str, dict[str, str]]]:
    """Return the installed execution providers for `device`, best first, with their options.

    `device` is "cpu", "cuda" or "tensorrt", optionally with ":INDEX". TensorRT is never the
    default, as it builds its engines for minutes.
    """
    device_type, _, index = str(device or "cuda").partition(":")
    available = import_onnx_runtime().get_available_providers()
    if device_type == "tensorrt" and _TENSORRT not in available:
        raise InputError("device is 'tensorrt', which this ONNX Runtime lacks: use onnxruntime-gpu")
    return [
        (name, dict(device_id=index) if index and name != _CPU else {})
        for name in _PROVIDERS.get(device_type, [_CPU])
        if name in available
    ]


def create_session(content: bytes, providers: Sequence[Any] | None = None) -> Any:
    """Create an `InferenceSession`, by default on a GPU if the runtime has one."""
    runtime = import_onnx_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = get_compute_thread_count()
    options.log_severity_level = _LOG_LEVEL_FATAL
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return runtime.InferenceSession(content, options, providers or select_providers())


@dataclass(frozen=True, eq=False)
class OnnxPredictor(Predictor):
    """A `Predictor` of an ONNX Runtime session.

    The graph takes one size, so a smaller pair is padded, and a larger one is tiled.
    """

    session: Any
    metadata: OnnxMetadata

    def __post_init__(self) -> None:
        for name in ("preprocessor", "geometry", "image_size", "threshold", "pair_record"):
            object.__setattr__(self, name, getattr(self.metadata, name))
        object.__setattr__(self, "transform", Compose(self.geometry))

    @property
    def classes(self) -> list[str]:
        """The stored class names."""
        return self.metadata.classes

    @property
    def nms_iou(self) -> float:
        """The stored IoU threshold of NMS."""
        return self.metadata.nms_iou

    @property
    def device_type(self) -> str:
        """The device of the session's first provider."""
        return "cpu" if self.session.get_providers()[0] == _CPU else "cuda"

    @property
    def has_fallback(self) -> bool:
        """Whether the graph selects a single-modality branch if one image is blank."""
        return self.metadata.has_fallback and len(self.modalities) == 2

    def select_modality(self, modality: Literal["rgb", "ir"]) -> Predictor:
        """Return this model for `modality` alone, or raise if it needs the other modality."""
        if not self.has_fallback:
            return super().select_modality(modality)
        metadata = msgspec.structs.replace(
            self.metadata,
            geometry=remove_registration(self.geometry),
            preprocessor=self.preprocessor.select_modality(modality, self.image_size),
        )
        return replace(self, metadata=metadata)

    def replace_preprocessor(self, preprocessor: PairPreprocessor) -> "OnnxPredictor":
        """Return a predictor that shares this one's session, and uses `preprocessor`."""
        metadata = msgspec.structs.replace(self.metadata, preprocessor=preprocessor)
        return replace(self, metadata=metadata)

    def get_tile_size(self, size: Size) -> Size:
        """Return the exported size, unless the geometry resizes any pair to the graph's input."""
        if self.resizes_to_fixed_size:
            return super().get_tile_size(size)
        return self.metadata.image_size

    def build_inputs(self, pair: Pair, threshold: float = 0.0) -> dict[str, np.ndarray]:
        """Return the graph's inputs for a transformed pair and a minimum score."""
        height, width = self.session.get_inputs()[0].shape[2:]
        if pair.size != (width, height):
            pair = pair.apply_crop(0, 0, width, height)
        inputs = {
            value.name: to_graph_input(getattr(pair, value.name))
            if value.name in self.modalities
            else np.zeros(value.shape, np.float32)
            for value in self.session.get_inputs()
        }
        if THRESHOLD_INPUT in (value.name for value in self.session.get_overridable_initializers()):
            inputs[THRESHOLD_INPUT] = np.array(threshold, np.float32)
        return inputs

    def predict_dense(self, pair: Pair, threshold: float = 0.0) -> list[np.ndarray]:
        """Return the graph's boxes (P, 5) and scores (P, classes) for a transformed pair.

        Positions that cannot score `threshold` are not refined.
        """
        boxes, scores = self.session.run(None, self.build_inputs(pair, threshold))
        if not np.isfinite(scores).all():  # files of versions 1 and 2 have no checksum
            raise InputError("the ONNX file gives scores that are not numbers: export it again")
        return [boxes[0], scores[0]]

    def predict_batch(self, pairs: Sequence[Pair], threshold: float | None) -> list[Detections]:
        """Detect objects in transformed `pairs`, one at a time, in their pixels."""
        threshold = self.metadata.score_threshold if threshold is None else threshold
        results = []
        for pair in pairs:
            boxes, scores = self.predict_dense(pair, threshold)
            positions, classes = np.nonzero((scores >= threshold) & (scores > 0))
            candidates = Detections(boxes[positions], scores[positions, classes], classes)
            candidates = candidates.sort_by_score().select(slice(self.metadata.max_candidates))
            results.append(candidates.apply_nms(self.nms_iou))
        return results
