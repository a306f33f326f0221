"""The PyTorch backend: fused layers, CUDA graphs, and the fallback for a blank camera."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from act.calibration.preprocessing import PairPreprocessor
from act.errors import InputError
from act.inference.backends.cuda_graph import CudaGraphRunner
from act.inference.blank_images import find_lone_modality
from act.inference.predictor import Predictor
from act.models.detectors.pair_detector import PairDetector
from act.models.layer_fusion import fuse_layers
from act.models.semi_supervised.cmc_mt import get_ema_tensors
from act.ops.torch_internals import get_tensor_version
from act.runtime.device import enable_autocast, should_use_bfloat16
from act.structures import Pair
from act.structures.detections import Detections
from act.structures.pair import MIN_BILINEAR_SCALE, make_affine
from act.structures.pair_record import PairRecord
from act.structures.size import Size
from act.transforms.compose import Compose
from act.transforms.geometric import ResizePair
from act.transforms.registration import RealignRgb, remove_registration

_RESIZING_DEVICE_TYPES = ("cuda",)  # on a CPU, OpenCV resizes in a background thread


class FusedNetwork:
    """A copy of a detector with fused layers, whose weights have the dtype that it runs in."""

    def __init__(self, detector: PairDetector, precision: str) -> None:
        self.detector = detector
        self.precision = precision
        self.device = detector.device
        self._weights = get_ema_tensors(detector)
        self._weight_versions = self._get_weight_versions()
        self.fused_detector = copy.deepcopy(detector).eval().requires_grad_(False)
        dtype = torch.bfloat16 if should_use_bfloat16(self.device, precision) else torch.float32
        fuse_layers(self.fused_detector, dtype, self.device.type == "cpu")
        self._can_capture = self.device.type == "cuda"
        self._previous_shape: torch.Size | None = None
        self._graph_runner: CudaGraphRunner | None = None

    def _get_weight_versions(self) -> list[object]:
        return [get_tensor_version(tensor) for tensor in self._weights]

    def is_stale(self) -> bool:
        """Return whether the detector has moved, or its weights have changed, since the copy."""
        return (
            self.detector.device != self.device
            or self._get_weight_versions() != self._weight_versions
        )

    def _run_eagerly(self, rgb: Tensor, ir: Tensor) -> list[Tensor]:
        with enable_autocast(self.device, self.precision, cache=False):
            return self.fused_detector(rgb, ir)

    def _run_refinement_head(self, rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
        with enable_autocast(self.device, self.precision, cache=False):
            return self.fused_detector.closeups(rgb, ir)

    @torch.no_grad()
    def __call__(self, rgb: Tensor, ir: Tensor) -> list[Tensor]:
        """Return the head's outputs for images (B, 3, H, W), from 0 to 255.

        On a GPU, a shape that occurs twice in a row is captured as a CUDA graph.
        """
        if rgb.shape != self._previous_shape:
            self._previous_shape = rgb.shape
            self._graph_runner = None
        elif self._can_capture and self._graph_runner is None:
            try:
                self._graph_runner = CudaGraphRunner(self._run_eagerly, rgb, ir)
            except (RuntimeError, AssertionError) as error:
                self._can_capture = False
                warnings.warn(
                    f"Running without CUDA graphs, which is slower: {error}", stacklevel=2
                )
        return (self._graph_runner or self._run_eagerly)(rgb, ir)

    def predict(
        self, rgb: Tensor, ir: Tensor, threshold: float | None, refine: bool = True
    ) -> list[Detections]:
        """Return what `PairDetector.predict` does.

        The original detector decodes the outputs, so a change of its thresholds needs no new copy.
        """
        return self.detector.postprocess_outputs(
            self(rgb, ir), rgb, ir, threshold, self._run_refinement_head, refine
        )


def _find_fallback_modality(pair: Pair) -> Literal["rgb", "ir"] | None:
    """Return the modality that has content, if exactly one image is blank."""
    images = (torch.from_numpy(image.copy()).permute(2, 0, 1) for image in (pair.rgb, pair.ir))
    has_only_rgb, has_only_ir = find_lone_modality(*images)
    return "rgb" if has_only_rgb else "ir" if has_only_ir else None


def _remove_resize(transform: Compose) -> float:
    """Remove a leading bilinear resize by a factor from `transform`, and return that factor, or 1.

    A realignment that follows is converted to the pixels before the resize.
    """
    match transform.transforms:
        case [ResizePair(size=None) as resize, *others] if resize.scale >= MIN_BILINEAR_SCALE:
            realignments = [other for other in others if isinstance(other, RealignRgb)]
            if realignments == others:
                transform.transforms = [other.rescale(1 / resize.scale) for other in realignments]
                return resize.scale
    return 1.0


def _upload_images(pairs: Sequence[Pair], device: torch.device, size: Size) -> Tensor:
    """Copy `pairs` to `device` at once, and resize them to `size`: (2, B, 3, H, W), RGB first."""
    pixels = np.stack([pair.rgb for pair in pairs] + [pair.ir for pair in pairs])
    images = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2)
    if size != pairs[0].size:
        images = F.interpolate(images.float(), size[::-1], mode="bilinear").round_()
    return images.unflatten(0, (2, -1))


def _download_detections(batch: Sequence[Detections[Tensor]]) -> list[Detections[np.ndarray]]:
    """Copy the detections of a batch to the host at once."""
    rows = torch.column_stack(Detections.concatenate(batch)).cpu().numpy()
    ends = np.cumsum([len(detections.scores) for detections in batch])
    return [
        Detections(table[:, :5], table[:, 5], table[:, 6].astype(np.int64))
        for table in np.split(rows, ends[:-1])
    ]


@dataclass
class _WeightCache:
    """What a predictor derives on demand from its detector's current weights."""

    network: FusedNetwork | None = None
    fallback_predictors: dict[str, "TorchPredictor | None"] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TorchPredictor(Predictor):
    """A `Predictor` of a PyTorch detector in evaluation mode. It follows changes of its weights.

    On a GPU, `predict_batch` does a resize by a factor, which is then not part of `transform`.

    Attributes:
        detector: The detector, on the device where it runs.
        precision: "auto", "bfloat16" or "float32".
        refine: Whether to run the detector's RoI refinement head, if it has one.
    """

    detector: PairDetector
    geometry: Sequence[dict[str, Any]] = ()
    precision: str = "auto"
    preprocessor: PairPreprocessor = field(default_factory=PairPreprocessor)
    image_size: Size | None = None
    threshold: float | None = None
    refine: bool = True
    pair_record: PairRecord = field(default_factory=PairRecord, repr=False)
    _device_scale: float = field(default=1.0, init=False, repr=False)
    _cache: _WeightCache = field(default_factory=_WeightCache, init=False, repr=False)

    def __post_init__(self) -> None:
        transform = Compose(self.geometry)
        if self.device.type in _RESIZING_DEVICE_TYPES:
            object.__setattr__(self, "_device_scale", _remove_resize(transform))
        object.__setattr__(self, "transform", transform)

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights and CUDA graphs cannot be pickled.
        return dict(vars(self), _cache=_WeightCache())

    @property
    def classes(self) -> list[str]:
        """The detector's class names."""
        return self.detector.classes

    @property
    def nms_iou(self) -> float:
        """The IoU threshold of the head's NMS."""
        return self.detector.fused.head.nms_iou

    @property
    def device(self) -> torch.device:
        """The detector's device."""
        return self.detector.device

    @property
    def device_type(self) -> str:
        """The type of `device`."""
        return self.device.type

    @property
    def has_fallback(self) -> bool:
        """Whether the detector has a separable branch for each modality."""
        return bool(self.detector.spares and self._get_fallback_predictor("ir"))

    @property
    def network(self) -> FusedNetwork:
        """The fused copy of the detector's current weights."""
        if self._cache.network is None or self._cache.network.is_stale():
            self._cache.network = FusedNetwork(self.detector, self.precision)
            self._cache.fallback_predictors.clear()
        return self._cache.network

    def replace_preprocessor(self, preprocessor: PairPreprocessor) -> "TorchPredictor":
        """Return a predictor that shares this one's detector, and uses `preprocessor`."""
        return replace(self, preprocessor=preprocessor)

    def select_modality(self, modality: Literal["rgb", "ir"]) -> "TorchPredictor":
        """Return this model for `modality` alone, or raise if it needs the other modality."""
        detector = self.detector
        supports_modality = detector.spares or detector.backbone.modalities == (modality,)
        if not supports_modality or len(self.modalities) == 1:
            super().select_modality(modality)  # raises unless that already is the only modality
            return self
        if detector.spares:
            detector = detector.spares.select_modality(detector, modality)
        return replace(
            self,
            detector=detector,
            geometry=remove_registration(self.geometry),
            preprocessor=self.preprocessor.select_modality(modality, self.image_size),
        )

    def _get_fallback_predictor(self, modality: Literal["rgb", "ir"]) -> "TorchPredictor | None":
        """Return the cached `select_modality`, or None if the backbone needs both images."""
        fallback_predictors = self._cache.fallback_predictors
        if modality not in fallback_predictors:
            try:
                fallback_predictors[modality] = self.select_modality(modality)
            except InputError:
                fallback_predictors[modality] = None
        return fallback_predictors[modality]

    def predict_batch(self, pairs: Sequence[Pair], threshold: float | None) -> list[Detections]:
        """Detect objects in transformed `pairs` of one size, in their pixels.

        If the detector can run on one modality, a pair with one blank image uses the branch of the
        other.
        """
        network = self.network  # first, as this also discards stale fallback predictors
        fallback_modalities = {
            _find_fallback_modality(pair) if self.detector.spares else None for pair in pairs
        }
        if len(fallback_modalities) > 1:
            return [self.predict_batch([pair], threshold)[0] for pair in pairs]
        modality = fallback_modalities.pop()
        if modality and (fallback_predictor := self._get_fallback_predictor(modality)):
            network = fallback_predictor.network
        original_size = pairs[0].size
        width, height = (max(round(self._device_scale * length), 1) for length in original_size)
        rgb, ir = _upload_images(pairs, self.device, (width, height))
        batch = _download_detections(network.predict(rgb, ir, threshold, self.refine))
        if (width, height) == original_size:
            return batch
        to_original = make_affine(original_size[0] / width, original_size[1] / height)
        return [detections.apply_affine(to_original) for detections in batch]
