"""Conversion of two camera images to an 8-bit pair in one reference frame. Model files store it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import cv2
import msgspec
import numpy as np

from act.calibration.camera_modes import (
    Calibration,
    CameraMode,
    find_calibration,
    find_rgb_calibration,
    select_by_directory,
)
from act.calibration.projection import (
    Lens,
    compute_local_scales,
    make_pixel_centres,
    project_boxes,
    unproject_boxes,
    unproject_points,
    warp_perspective,
)
from act.errors import InputError
from act.structures.pair import FILL_COLOUR, make_affine
from act.structures.size import Size, format_size, get_image_size, has_same_aspect_ratio

_NO_DATA_THRESHOLD = -274  # below absolute zero in °C and in kelvin
# The largest values of 12-bit and 14-bit sensors, and of the integer dtypes. Converters keep them
# when they change the dtype.
_SATURATED_VALUES = tuple(2**bit_count - 1 for bit_count in (12, 14, 15, 16, 31, 32))
_MIN_FLOAT_FILL_VALUE = 1e30  # GDAL writes 3.4e38, and NetCDF 9.97e36
_MAX_WARP_SIDE_LENGTH = 2**15 - 2  # in OpenCV 4
_IDENTITY = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)


def _is_saturated(value: np.generic) -> bool:
    """Return whether `value` is one that sensors and converters write for overflow or no data."""
    number = value.item()
    return number in _SATURATED_VALUES or number >= _MIN_FLOAT_FILL_VALUE


class ThermalScaling(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The linear map from 16-bit or floating-point values to grey levels.

    Attributes:
        percentiles: The percentiles of each image that become black and white.
        range: The fixed values that become black and white. It overrides `percentiles`.
    """

    percentiles: tuple[float, float] = (0.02, 99.98)
    range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.percentiles[0] < self.percentiles[1] <= 100:
            raise ValueError(f"percentiles must increase within [0, 100], got {self.percentiles}")
        if self.range and not 0 < self.range[1] - self.range[0] < np.inf:
            raise ValueError(f"range must be two finite, increasing values, got {self.range}")

    def _compute_scene_range(
        self, scene_values: np.ndarray, peak: float, high: float
    ) -> np.ndarray | None:
        """Return the percentiles of `scene_values`, which exclude the saturated value `peak`.

        Returns None unless `peak` raised the upper percentile `high`, and lies further above the
        scene than the scene's range: the clipped highlights of a full-range image do not.
        """
        if not scene_values.size or high <= scene_values.max():
            return None
        scene_range = np.percentile(scene_values, self.percentiles)
        return scene_range if peak - scene_range[1] > np.ptp(scene_range) else None

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Return `image` as (H, W, 3) uint8. Pixels without data become black.

        Saturated pixels are white, and do not reduce the contrast of the others.
        """
        if image.dtype != np.uint8:
            if image.dtype.kind == "u":
                has_data = image != 0
            else:
                has_data = np.isfinite(image) & (image > _NO_DATA_THRESHOLD)
            values = image[has_data] if has_data.any() else np.zeros(1)
            low, high = self.range or np.percentile(values, self.percentiles)
            saturated = None
            if not self.range and image.ndim == 2 and _is_saturated(peak := values.max()):
                scene_range = self._compute_scene_range(values[values < peak], peak, high)
                if scene_range is not None:
                    low, high = scene_range
                    saturated = image == peak
                    has_data &= ~saturated
            levels = (np.where(has_data, image, low) - low) * (255 / max(high - low, 1e-12))
            if saturated is not None:
                # Whole rows and columns are padding. Anything else may be a hot object.
                is_padding = saturated.all(0, keepdims=True) | saturated.all(1, keepdims=True)
                levels[saturated & ~is_padding] = 255
            image = np.rint(levels.clip(0, 255)).astype(np.uint8)
        return image if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def _warp_rgb(image: np.ndarray, matrix: np.ndarray, size: Size, lens: Lens | None) -> np.ndarray:
    """Apply `warp_perspective`, and raise `InputError` for an image that is too large for it."""
    try:
        return warp_perspective(image, matrix, size, lens)
    except cv2.error:
        if (side_length := max(*size, *get_image_size(image))) <= _MAX_WARP_SIDE_LENGTH:
            raise
        raise InputError(
            f"an image has a side of {side_length:,} pixels, but this OpenCV applies a homography "
            f"to at most {_MAX_WARP_SIDE_LENGTH:,}: split it into tiles, or install OpenCV 5"
        ) from None


@dataclass(frozen=True, eq=False)
class ReferenceFrame:
    """The pixel grid that both images of a pair share after preprocessing.

    Attributes:
        size: The frame's (width, height).
        image_sizes: The (width, height) of the camera images, under "rgb" and "ir".
        matrices: The (3, 3) map from each camera image's pixels to the frame's.
        is_warped: Whether the RGB matrix is a homography, and not only a resize and a crop.
        lens: The distortion that follows the RGB matrix, if there is any.
    """

    size: Size
    image_sizes: dict[str, Size]
    matrices: dict[str, np.ndarray]
    is_warped: bool = False
    lens: Lens | None = None

    @cached_property
    def outside_mask(self) -> np.ndarray | None:
        """The mask (H, W) of pixels outside the RGB camera's view, or None if there are none."""
        if not self.is_warped:
            return None
        rgb_points = unproject_points(
            make_pixel_centres(self.size), self.matrices["rgb"], self.lens
        )
        mask = np.max((rgb_points < 0) | (rgb_points > self.image_sizes["rgb"]), -1)
        return mask if mask.any() else None

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return a mask (N) of the `points` (N, 2) of this frame that both cameras see."""
        is_inside = np.min((points >= 0) & (points <= self.size), 1)
        if self.outside_mask is not None:
            x, y = np.clip(points, 0, np.subtract(self.size, 1)).astype(int).T
            is_inside &= ~self.outside_mask[y, x]
        return is_inside

    def _get_projection(self, modality: str) -> tuple[np.ndarray, Lens | None]:
        return self.matrices[modality], self.lens if modality == "rgb" else None

    def from_image(self, boxes: np.ndarray, modality: str) -> np.ndarray:
        """Convert boxes (N, 5) from the pixels of `modality`'s camera image to this frame."""
        return project_boxes(boxes, *self._get_projection(modality))

    def to_image(self, boxes: np.ndarray, modality: str) -> np.ndarray:
        """Convert boxes (N, 5) from this frame to the pixels of `modality`'s camera image."""
        return unproject_boxes(boxes, *self._get_projection(modality))

    def warp_image(self, image: np.ndarray, modality: str) -> np.ndarray:
        """Map `modality`'s (H, W, 3) uint8 camera image into this frame.

        In either modality, the pixels of `outside_mask` get `FILL_COLOUR`.
        """
        matrix = self.matrices[modality]
        if self.is_warped and modality == "rgb":
            image = _warp_rgb(image, matrix, self.size, self.lens)
        elif margin := -int(matrix[0, 2]):
            image = np.ascontiguousarray(image[margin:-margin, margin:-margin])
        elif get_image_size(image) != self.size:
            interpolation = cv2.INTER_AREA if matrix[0, 0] < 1 else cv2.INTER_CUBIC
            image = cv2.resize(image, self.size, interpolation=interpolation)
        if self.outside_mask is not None:
            image = np.where(self.outside_mask[..., None], np.array(FILL_COLOUR, np.uint8), image)
        return image


class PairPreprocessor(msgspec.Struct, frozen=True):
    """Everything that is applied to a pair's camera images before any transform.

    Attributes:
        modalities: The modalities in use. With one, its image serves as both.
        thermal: The conversion of IR images to 8 bits.
        calibrations: The maps from RGB to IR, of which `find_calibration` selects a pair's.
        border: (width, height, margin): a pair of exactly this size is cropped by `margin` pixels
            at every edge.
    """

    modalities: tuple[Literal["rgb", "ir"], ...] = ("rgb", "ir")
    thermal: ThermalScaling = ThermalScaling()
    calibrations: tuple[Calibration, ...] = ()
    border: tuple[int, int, int] | None = None

    def select_modality(
        self, modality: Literal["rgb", "ir"], frame_size: Size | None
    ) -> "PairPreprocessor":
        """Return the preprocessor for the images of one camera.

        RGB is still resized to the scale that it has in a pair: by the calibrations, or without
        any, to `frame_size`, the size of the reference frame in training.
        """
        calibrations = self.calibrations if modality == "rgb" else ()
        if modality == "rgb" and not calibrations and frame_size:
            calibrations = (Calibration("", _IDENTITY, frame_size, frame_size),)
        return msgspec.structs.replace(self, modalities=(modality,), calibrations=calibrations)

    def get_frame(self, rgb_size: Size, ir_size: Size, subdirectory: str = "") -> ReferenceFrame:
        """Return the reference frame for camera images of these sizes in `subdirectory`.

        Raises:
            InputError: If the aspect ratios match neither each other nor the calibration.
        """
        applicable = select_by_directory(self.calibrations, subdirectory)
        if applicable and self.modalities != ("rgb",):
            mode = CameraMode(rgb_size, ir_size)
            if calibration := find_calibration(applicable, mode, subdirectory):
                return _build_warped_frame(mode, calibration)
            raise _make_mode_error(str(mode), applicable)
        if calibration := find_rgb_calibration(applicable, rgb_size):
            return _build_rgb_only_frame(rgb_size, calibration)
        if any(calibration.matrix != _IDENTITY for calibration in applicable):
            raise _make_mode_error(f"RGB {format_size(rgb_size)}", applicable)
        margin = self.border[2] if self.border and rgb_size == ir_size == self.border[:2] else 0
        return _build_resized_frame(rgb_size, ir_size, margin)

    def to_uint8(self, image: np.ndarray, modality: str) -> np.ndarray:
        """Convert the image in the `modality` input to (H, W, 3) uint8.

        `thermal` applies only to an IR image. With a single modality, that fills both inputs.
        """
        is_thermal = self.modalities == ("ir",) or (modality == "ir" and "ir" in self.modalities)
        scaling = self.thermal if is_thermal else ThermalScaling()
        return scaling(image)

    def __call__(
        self, rgb: np.ndarray, ir: np.ndarray, subdirectory: str = ""
    ) -> tuple[np.ndarray, np.ndarray, ReferenceFrame]:
        """Return both images as (H, W, 3) uint8 in their reference frame, and that frame."""
        frame = self.get_frame(get_image_size(rgb), get_image_size(ir), subdirectory)
        ir = frame.warp_image(self.to_uint8(ir, "ir"), "ir")
        if len(self.modalities) == 1:
            return ir, ir, frame
        return frame.warp_image(self.to_uint8(rgb, "rgb"), "rgb"), ir, frame


def _make_mode_error(description: str, calibrations: list[Calibration]) -> InputError:
    calibrated_modes = dict.fromkeys(
        " and ".join(map(format_size, calibration.mode)) for calibration in calibrations
    )
    return InputError(
        f"the images are {description}, but the homography is for "
        f"{', or '.join(calibrated_modes)}: add the one that `act check` estimates for these sizes"
    )


@lru_cache(maxsize=1024)
def _build_warped_frame(mode: CameraMode, calibration: Calibration) -> ReferenceFrame:
    """Return the IR image's frame, into which `calibration`, rescaled to `mode`, maps RGB."""
    rescaled = calibration.rescale_to(mode)
    image_sizes = dict(rgb=mode.rgb_size, ir=mode.ir_size)
    matrices = dict(rgb=np.array(rescaled.matrix), ir=make_affine())
    return ReferenceFrame(mode.ir_size, image_sizes, matrices, is_warped=True, lens=rescaled.lens)


@lru_cache(maxsize=1024)
def _build_resized_frame(rgb_size: Size, ir_size: Size, margin: int) -> ReferenceFrame:
    """Return the IR image's frame less `margin` pixels at every edge, with RGB resized to IR."""
    if not has_same_aspect_ratio(rgb_size, ir_size):
        raise InputError(
            f"RGB is {format_size(rgb_size)} but IR is {format_size(ir_size)}, which differ by "
            "more than scale: set 'homography' in the data file; `act check` estimates it"
        )
    crop = make_affine(x=-margin, y=-margin)
    size = ir_size[0] - 2 * margin, ir_size[1] - 2 * margin
    matrices = dict(rgb=crop @ make_affine(*np.divide(ir_size, rgb_size)), ir=crop)
    return ReferenceFrame(size, dict(rgb=rgb_size, ir=ir_size), matrices)


def _build_rgb_only_frame(rgb_size: Size, calibration: Calibration) -> ReferenceFrame:
    """Return a frame that covers the entire RGB image, at the scale that it has in a pair."""
    pair_frame = _build_warped_frame(CameraMode(rgb_size, calibration.ir_size), calibration)
    scales = compute_local_scales(pair_frame.matrices["rgb"], pair_frame.size)
    width, height = np.rint(scales * rgb_size).astype(int).tolist()
    matrix = make_affine(width / rgb_size[0], height / rgb_size[1])
    image_sizes = dict(rgb=rgb_size, ir=rgb_size)
    return ReferenceFrame((width, height), image_sizes, dict(rgb=matrix, ir=matrix))
