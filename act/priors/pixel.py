"""A scene prior measured from brightness, contrast and texture."""

import cv2
import numpy as np
from mmrotate.registry import TASK_UTILS

from act.structures.scene_prior import ScenePrior

_LAMPLIGHT_IMAGE_WIDTH = 640  # pixels: the lamplight score depends on the resolution


def _to_greyscale(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


def _measure_contrast(grey: np.ndarray) -> float:
    low, high = np.percentile(grey[::4, ::4], [2, 98])
    return float(high - low)


def _measure_texture(grey: np.ndarray) -> np.ndarray:
    """Return each quadrant's mean band-pass response (2, 2), at the scale of a vehicle."""
    response = cv2.absdiff(cv2.blur(grey, (5, 5)), cv2.blur(grey, (21, 21)))
    return cv2.resize(response.astype(np.float32), (2, 2), interpolation=cv2.INTER_AREA)


def _measure_lamplight(grey: np.ndarray) -> float:
    """Return the non-uniformity of the illumination, over the square root of the sharpness.

    Lamps light a scene unevenly, and in low light a camera's denoising removes fine detail.
    """
    height = max(round(_LAMPLIGHT_IMAGE_WIDTH * grey.shape[0] / grey.shape[1]), 1)
    grey = cv2.resize(grey, (_LAMPLIGHT_IMAGE_WIDTH, height), interpolation=cv2.INTER_AREA)
    non_uniformity = cv2.blur(grey, (64, 64))[::4, ::4].std() / (grey.mean() + 1)
    sharpness = np.abs(cv2.Laplacian(grey, cv2.CV_32F)).mean()
    return float(non_uniformity / np.sqrt(sharpness + 0.1))


@TASK_UTILS.register_module()
class PixelPrior:
    """A `PriorEstimator` that needs no model.

    Occupancy comes from texture, night from illumination, and reliability from brightness and
    contrast.

    Args:
        night_level: It is night if a quarter of the RGB pixels are below this grey level, of 255.
            Street lamps raise the mean, but not a low quantile.
        full_contrast: The range of grey levels at which a modality is fully reliable.
        lamplight: It is also night if `_measure_lamplight` exceeds this, at any brightness.
    """

    def __init__(
        self, night_level: float = 45.0, full_contrast: float = 90.0, lamplight: float = 0.09
    ) -> None:
        self.night_level = night_level
        self.full_contrast = full_contrast
        self.lamplight_threshold = lamplight

    def is_night(self, rgb: np.ndarray) -> bool:
        """Return whether an (H, W, 3) uint8 RGB image was taken at night."""
        grey = _to_greyscale(rgb)
        is_dark = np.percentile(grey[::4, ::4], 25) < self.night_level
        return bool(is_dark or _measure_lamplight(grey) > self.lamplight_threshold)

    def _score_contrast(self, grey: np.ndarray) -> float:
        return min(1.0, _measure_contrast(grey) / self.full_contrast)

    def __call__(self, stem: str, rgb: np.ndarray, ir: np.ndarray) -> ScenePrior:
        rgb_grey, ir_grey = _to_greyscale(rgb), _to_greyscale(ir)
        texture = _measure_texture(rgb_grey) + _measure_texture(ir_grey) + 1e-3
        brightness_score = min(1.0, float(np.median(rgb_grey[::4, ::4])) / self.night_level)
        return ScenePrior(
            occupancy=texture / texture.max(),
            night=self.is_night(rgb),
            rgb_reliability=brightness_score * self._score_contrast(rgb_grey),
            ir_reliability=self._score_contrast(ir_grey),
        )
