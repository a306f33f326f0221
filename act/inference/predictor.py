"""The steps around a network that all backends share: preprocessing, tiling and batching."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from act.calibration.camera_modes import select_by_directory
from act.calibration.preprocessing import PairPreprocessor, ReferenceFrame
from act.calibration.resolver import CalibrationResolver
from act.errors import InputError
from act.inference.tiling import Tile, compute_tiles, merge_tile_detections
from act.runtime.parallel import get_prefetch_thread_count, map_prefetched
from act.structures import Pair
from act.structures.detections import Detections
from act.structures.pair import select_modalities
from act.structures.pair_record import PairRecord
from act.structures.size import Size
from act.transforms.compose import Compose
from act.transforms.registration import RealignRgb

DEFAULT_SCORE_THRESHOLD = 0.3  # for a model that stores none
_MAX_UNTILED_RATIO = 1.5  # of an image's side to a tile's, along either axis
_TILE_SIDE_LENGTH = 1280  # in the network's input pixels, for a model that takes any size
_MAX_BATCH_PIXELS = dict(cpu=2**19, cuda=2**22)
_MAX_BATCH_SIZE = 16


class _TileInput(NamedTuple):
    """One tile of the pair `key`. `pair` is that whole pair until it is cropped and transformed."""

    key: Any
    pair: Pair
    tile: Tile
    is_last_tile: bool


class Predictor(ABC):
    """A detector with its preprocessing, tiling and batching. A backend adds `predict_batch`.

    A predictor is immutable. To change a setting, derive a new one with `select_modality`,
    `replace_preprocessor` or `dataclasses.replace`.

    Attributes:
        preprocessor: The mapping from camera images to a pair in one reference frame.
        geometry: The configs of the transforms that follow `preprocessor`.
        transform: Those transforms.
        image_size: The width and height of the training pairs, if the model stores them.
        threshold: The score with the best F1 on validation, if the model stores it.
        pair_record: The pairs that the model was trained and validated on.
    """

    preprocessor: PairPreprocessor
    geometry: Sequence[dict[str, Any]]
    transform: Compose
    image_size: Size | None
    threshold: float | None
    pair_record: PairRecord

    @property
    @abstractmethod
    def classes(self) -> list[str]:
        """The class names, in the order of their indices."""

    @property
    @abstractmethod
    def nms_iou(self) -> float:
        """The IoU threshold of the detector's NMS."""

    @abstractmethod
    def predict_batch(self, pairs: Sequence[Pair], threshold: float | None) -> list[Detections]:
        """Detect objects in transformed `pairs` of one size, as arrays or tensors in their pixels.

        `threshold` is the minimum score. None selects the head's own, which evaluation uses.
        """

    def replace_preprocessor(self, preprocessor: PairPreprocessor) -> "Predictor":
        """Return a predictor that shares this one's network, and uses `preprocessor`."""
        raise NotImplementedError

    @property
    def device_type(self) -> str:
        """Where the network runs, such as "cpu" or "cuda"."""
        return "cpu"

    @property
    def modalities(self) -> tuple[Literal["rgb", "ir"], ...]:
        """The modalities whose images the model needs."""
        return self.preprocessor.modalities

    @property
    def has_fallback(self) -> bool:
        """Whether a pair with one blank image runs on a branch for the other modality alone."""
        return False

    @property
    def thread_count(self) -> int:
        """The number of background threads that suits the device, for each stage of a pipeline."""
        return get_prefetch_thread_count(self.device_type == "cuda")

    @property
    def resizes_to_fixed_size(self) -> bool:
        """Whether the geometry gives every pair one size, so that a small one is enlarged."""
        return any(config.get("size") for config in self.geometry)

    def select_modality(self, modality: Literal["rgb", "ir"]) -> "Predictor":
        """Return this model for `modality` alone, or raise if it needs the other modality."""
        if self.modalities != (modality,):
            raise InputError(
                f"this model needs these modalities: {', '.join(self.modalities)}. Give those, "
                f"or use a model that was trained or exported to run on {modality} alone"
            )
        return self

    def resolve_score_threshold(self, score: float | None = None) -> float:
        """Return `score`, or else the model's stored threshold, or else the default."""
        if score is not None and not 0 <= score <= 1:
            raise InputError(f"score must be between 0 and 1, got {score}")
        return (self.threshold or DEFAULT_SCORE_THRESHOLD) if score is None else score

    def get_tile_size(self, size: Size) -> Size:
        """Return the tile size for a pair of `size`: `size` itself, unless it needs tiling."""
        if self.resizes_to_fixed_size:
            tile_size = self.image_size or size
        else:
            scale = np.prod([config.get("scale") or 1 for config in self.geometry])
            side_length = round(_TILE_SIDE_LENGTH / scale)
            width, height = self.image_size or (0, 0)
            tile_size = max(width, side_length), max(height, side_length)
        return tile_size if max(np.divide(size, tile_size)) > _MAX_UNTILED_RATIO else size

    def preprocess_pair(
        self,
        rgb: np.ndarray | None,
        ir: np.ndarray | None,
        subdirectory: str | None = None,
        resolver: CalibrationResolver | None = None,
    ) -> tuple[np.ndarray, np.ndarray, ReferenceFrame]:
        """Bring camera images into one reference frame, as training did.

        Args:
            rgb: The image as `read_image` returns it. None if the model does not need it.
            ir: The same for IR.
            subdirectory: For a model with a homography for each subdirectory of its data, the
                subdirectory whose homography is used. Without one, the images decide.
            resolver: Chooses or estimates the calibration, and remembers it for later pairs.

        Returns:
            Both images as (H, W, 3) uint8, and their reference frame.
        """
        rgb, ir = select_modalities(self.modalities, rgb, ir)
        if rgb is None or ir is None:
            raise InputError(f"this model needs these modalities: {', '.join(self.modalities)}")
        subdirectory = subdirectory or ""
        calibrations = self.preprocessor.calibrations
        if not resolver and calibrations and not select_by_directory(calibrations, subdirectory):
            resolver = CalibrationResolver(self.preprocessor, can_estimate=False)
        preprocessor = (
            resolver.resolve_pair(rgb, ir, subdirectory) if resolver else self.preprocessor
        )
        return preprocessor(rgb, ir, subdirectory)

    def _iter_tiles(
        self, pairs: Iterable[tuple[Any, np.ndarray, np.ndarray]]
    ) -> Iterator[_TileInput]:
        for key, rgb, ir in pairs:
            pair = Pair("", rgb, ir)
            tiles = compute_tiles(pair.size, self.get_tile_size(pair.size))
            yield from (_TileInput(key, pair, tile, tile is tiles[-1]) for tile in tiles)

    def _transform_tile(self, max_offset: float, tile_input: _TileInput) -> _TileInput:
        x, y = tile_input.tile
        pair = tile_input.pair
        if (x.length, y.length) != pair.size:
            pair = pair.apply_crop(x.start, y.start, x.length, y.length)
            if self.image_size and self.resizes_to_fixed_size:
                # Pad a narrow tile, which the resize would otherwise enlarge.
                pair = pair.apply_crop(0, 0, *self.image_size)
        rng = np.random.default_rng(0)
        for transform in self.transform.transforms:
            offset = max_offset * abs(pair.source_matrix[0, 0])
            if not (isinstance(transform, RealignRgb) and offset <= transform.tolerance):
                pair = transform(pair, rng)
        return tile_input._replace(pair=pair)

    def _iter_batches(self, tile_inputs: Iterable[_TileInput]) -> Iterator[list[_TileInput]]:
        """Group consecutive tiles of one size, up to the device's pixel limit."""
        batch: list[_TileInput] = []
        for tile_input in tile_inputs:
            if batch and tile_input.pair.size != batch[0].pair.size:
                yield batch
                batch = []
            batch.append(tile_input)
            capacity = _MAX_BATCH_PIXELS[self.device_type] // math.prod(tile_input.pair.size)
            if len(batch) >= min(capacity, _MAX_BATCH_SIZE):
                yield batch
                batch = []
        if batch:
            yield batch

    def predict_stream[Key](
        self,
        pairs: Iterable[tuple[Key, np.ndarray, np.ndarray]],
        threshold: float | None = None,
        thread_count: int | None = None,
        max_offset: float = math.inf,
    ) -> Iterator[tuple[Key, Detections[np.ndarray]]]:
        """Yield each pair's key and detections, in order, as arrays, in the pair's pixels.

        Args:
            pairs: Any key, and the preprocessed RGB and IR images, (H, W, 3) uint8.
            threshold: The minimum score. None selects the head's own.
            thread_count: The number of threads that transform tiles, if not the default.
            max_offset: A bound of every pair's RGB-to-IR translation, in its pixels. A realignment
                that tolerates this much is skipped.
        """
        thread_count = self.thread_count if thread_count is None else thread_count
        transform_tile = partial(self._transform_tile, max_offset)
        tile_inputs = map_prefetched(transform_tile, self._iter_tiles(pairs), thread_count)
        tile_detections: list[tuple[Tile, Detections]] = []
        for batch in self._iter_batches(tile_inputs):
            predictions = self.predict_batch([tile_input.pair for tile_input in batch], threshold)
            for (key, pair, tile, is_last_tile), detections in zip(batch, predictions, strict=True):
                to_source = np.linalg.inv(pair.source_matrix)
                tile_detections.append((tile, detections.to_arrays().apply_affine(to_source)))
                if is_last_tile:
                    yield key, merge_tile_detections(tile_detections, self.nms_iou)
                    tile_detections = []

    def predict_pair(
        self, rgb: np.ndarray, ir: np.ndarray, threshold: float | None = None
    ) -> Detections[np.ndarray]:
        """Detect objects in one preprocessed pair, such as a source's, in its pixels."""
        ((_, detections),) = self.predict_stream([(None, rgb, ir)], threshold, thread_count=0)
        return detections

    def __call__(
        self, rgb: np.ndarray | None = None, ir: np.ndarray | None = None, folder: str | None = None
    ) -> Detections:
        """Detect objects in camera images, as tensors in pixels of the IR image.

        The arguments are those of `preprocess_pair`; `folder` is its `subdirectory`.
        """
        rgb, ir, reference_frame = self.preprocess_pair(rgb, ir, folder)
        detections = self.predict_pair(rgb, ir)
        boxes = reference_frame.to_image(detections.boxes, "ir")
        return detections._replace(boxes=boxes).to_tensors()
