"""Photometric transforms, which make the strong view of CMC-MT. They change no geometry."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from mmrotate.registry import TRANSFORMS

from act.transforms import pixel_ops
from act.transforms.deferred import IR, RGB, DeferredPair, PixelOperation
from act.transforms.pipeline import DeferredTransform

_RGB_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_YIQ_TO_RGB = np.linalg.inv(_RGB_TO_YIQ)
_RGB_TO_GREY = np.tile(_RGB_TO_YIQ[0], (3, 1))
_MIN_BLUR_SIGMA = 0.28  # below it, a neighbour's weight is under half a grey level


def _sample_factor(max_change: float, rng: np.random.Generator) -> float:
    return rng.uniform(1 - max_change, 1 + max_change)


def _sample_blur(
    modality: int, probability: float, sigma_range: Sequence[float], rng: np.random.Generator
) -> PixelOperation | None:
    if rng.random() >= probability:
        return None
    sigma = rng.uniform(sigma_range[0], sigma_range[1])
    if sigma < _MIN_BLUR_SIGMA:
        return None
    radius = round(3 * sigma_range[1])  # equal for all images, so that one call blurs them
    # Rounding avoids subnormal weights, which are slow on a CPU.
    kernel = cv2.getGaussianKernel(2 * radius + 1, sigma)[:, 0].round(8)
    return PixelOperation(pixel_ops.blur_images, kernel, modality)


def _sample_noise(modality: int, std: float, rng: np.random.Generator) -> PixelOperation:
    offset = int(rng.random() * pixel_ops.NOISE_OFFSET_COUNT)
    return PixelOperation(pixel_ops.add_noise, (std, offset), modality)


def _sample_modality(
    rgb_probability: float, ir_probability: float, rng: np.random.Generator
) -> int | None:
    sample = rng.random()
    if sample >= rgb_probability + ir_probability:
        return None
    return RGB if sample < rgb_probability else IR


def _make_colour_operation(
    modality: int, pixel_matrix: np.ndarray, mean_matrix: np.ndarray
) -> PixelOperation:
    parameters = np.concatenate([pixel_matrix, mean_matrix]).ravel()
    return PixelOperation(pixel_ops.transform_colours, parameters, modality)


@TRANSFORMS.register_module()
class DistortRgb(DeferredTransform):
    """Colour jitter, greyscale conversion and Gaussian blur of the RGB image.

    Args:
        jitter: The probability of colour jitter.
        strength: The largest relative change of brightness, contrast and saturation, and the
            largest hue shift as a fraction of 360°.
        grey: The probability of conversion to greyscale.
        blur: The probability of blur.
        sigma: The range of the blur's standard deviation, in pixels.
    """

    def __init__(
        self,
        jitter: float = 0.8,
        strength: Sequence[float] = (0.4, 0.4, 0.4, 0.1),
        grey: float = 0.2,
        blur: float = 0.5,
        sigma: Sequence[float] = (0.1, 1.5),
    ) -> None:
        self.jitter_probability = jitter
        self.strength = strength
        self.greyscale_probability = grey
        self.blur_probability = blur
        self.sigma_range = sigma

    def record(self, pair: DeferredPair, rng: np.random.Generator) -> DeferredPair:
        """Draw the operations for one pair."""
        strength = self.strength if rng.random() < self.jitter_probability else (0, 0, 0, 0)
        brightness, contrast, saturation = (_sample_factor(limit, rng) for limit in strength[:3])
        if rng.random() < self.greyscale_probability:
            saturation = 0.0
        hue = 2 * math.pi * rng.uniform(-strength[3], strength[3])

        colour_change = None
        if any(strength) or saturation == 0:
            # All four changes are linear in YIQ space, so they are applied as one matrix.
            cos, sin = saturation * math.cos(hue), saturation * math.sin(hue)
            chroma_matrix = np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]])
            pixel_matrix = brightness * contrast * (_YIQ_TO_RGB @ chroma_matrix @ _RGB_TO_YIQ)
            mean_matrix = brightness * (1 - contrast) * _RGB_TO_GREY
            colour_change = _make_colour_operation(RGB, pixel_matrix, mean_matrix)
        blur = _sample_blur(RGB, self.blur_probability, self.sigma_range, rng)
        return pair.append_operations(colour_change, blur)


@TRANSFORMS.register_module()
class DistortIr(DeferredTransform):
    """Intensity jitter, Gaussian blur and sensor noise of the IR image. Greyscale stays greyscale.

    Args:
        jitter: The probability of intensity jitter.
        strength: The largest relative change of gain, contrast and gamma.
        blur: The probability of blur.
        sigma: The range of the blur's standard deviation, in pixels.
        noise: The probability of noise.
        noise_level: The noise's largest standard deviation, in grey levels.
    """

    def __init__(
        self,
        jitter: float = 0.8,
        strength: Sequence[float] = (0.3, 0.4, 0.3),
        blur: float = 0.5,
        sigma: Sequence[float] = (0.1, 1.5),
        noise: float = 0.5,
        noise_level: float = 6.0,
    ) -> None:
        self.jitter_probability = jitter
        self.strength = strength
        self.blur_probability = blur
        self.sigma_range = sigma
        self.noise_probability = noise
        self.max_noise_std = noise_level

    def record(self, pair: DeferredPair, rng: np.random.Generator) -> DeferredPair:
        """Draw the operations for one pair."""
        jitter = noise = None
        if rng.random() < self.jitter_probability:
            factors = [_sample_factor(limit, rng) for limit in self.strength]
            jitter = PixelOperation(pixel_ops.adjust_levels, factors, IR)
        blur = _sample_blur(IR, self.blur_probability, self.sigma_range, rng)
        if rng.random() < self.noise_probability:
            noise = _sample_noise(IR, rng.uniform(0, self.max_noise_std), rng)
        return pair.append_operations(jitter, blur, noise)


@TRANSFORMS.register_module()
class RepeatOneModality(DeferredTransform):
    """Modality dropout: one image replaces the other, as when a camera has failed.

    Args:
        rgb: The probability that the RGB image is both inputs.
        ir: The probability that the IR image is both inputs.
    """

    def __init__(self, rgb: float = 0.1, ir: float = 0.1) -> None:
        self.rgb_probability = rgb
        self.ir_probability = ir

    def record(self, pair: DeferredPair, rng: np.random.Generator) -> DeferredPair:
        """Draw the operations for one pair."""
        modality = _sample_modality(self.rgb_probability, self.ir_probability, rng)
        if modality is None:
            return pair.append_operations(None)
        other_modality = IR if modality == RGB else RGB
        return pair.append_operations(
            PixelOperation(pixel_ops.copy_images, (), other_modality, input_modality=modality)
        )


@TRANSFORMS.register_module()
class DegradeOneModality(DeferredTransform):
    """Blurs one of the two images, lowers its contrast and brightness, and adds noise.

    The student must then detect in one modality what the teacher detected in two.

    Args:
        rgb: The probability that the RGB image is degraded.
        ir: The probability that the IR image is degraded instead.
    """

    def __init__(self, rgb: float = 0.45, ir: float = 0.25) -> None:
        self.rgb_probability = rgb
        self.ir_probability = ir

    def record(self, pair: DeferredPair, rng: np.random.Generator) -> DeferredPair:
        """Draw the operations for one pair."""
        modality = _sample_modality(self.rgb_probability, self.ir_probability, rng)
        if modality is None:
            return pair.append_operations(None, None, None)
        blur = _sample_blur(modality, probability=1, sigma_range=(1, 3), rng=rng)
        contrast, brightness = rng.uniform(0.2, 0.7), rng.uniform(0.3, 1)
        matrices = contrast * np.eye(3), (brightness - contrast) * np.eye(3)
        return pair.append_operations(
            blur, _make_colour_operation(modality, *matrices), _sample_noise(modality, 4, rng)
        )
