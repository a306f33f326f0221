"""An RGB and IR pair: one value that every geometric transform maps as a whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from act.structures.labels import Labels
from act.structures.scene_prior import ScenePrior
from act.structures.size import Size, get_image_size

FILL_COLOUR = (124, 116, 104)  # ImageNet's mean, which normalises to zero
MIN_BILINEAR_SCALE = 0.75  # a resize by less would alias, and averages areas instead


def find_padding(image: np.ndarray) -> np.ndarray:
    """Return the mask (H, W) of the pixels of an (H, W, 3) uint8 image that have `FILL_COLOUR`."""
    return cv2.inRange(image, np.array(FILL_COLOUR), np.array(FILL_COLOUR)) > 0


def select_modalities[T](modalities: Sequence[str], rgb: T, ir: T) -> tuple[T, T]:
    """Return the RGB and IR inputs of a model of `modalities`. A single modality is both inputs."""
    inputs = dict(rgb=rgb, ir=ir)
    return inputs[modalities[0]], inputs[modalities[-1]]


def make_affine(scale_x: float = 1, scale_y: float = 1, x: float = 0, y: float = 0) -> np.ndarray:
    """Return the (3, 3) matrix that scales, and then translates by (x, y)."""
    return np.array([[scale_x, 0, x], [0, scale_y, y], [0, 0, 1]], np.float64)


def make_flip_matrix(size: Size, horizontal: bool, vertical: bool) -> np.ndarray:
    """Return the (3, 3) matrix that mirrors an image of `size` along the selected axes."""
    return make_affine(
        scale_x=-1 if horizontal else 1,
        scale_y=-1 if vertical else 1,
        x=size[0] if horizontal else 0,
        y=size[1] if vertical else 0,
    )


def make_rotation_matrix(size: Size, degrees: float) -> np.ndarray:
    """Return the (3, 3) matrix that rotates an image about its centre, counter-clockwise."""
    matrix = make_affine()
    matrix[:2] = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), degrees, 1)
    return matrix


def transform_prior(
    prior: ScenePrior, matrix: np.ndarray, input_size: Size, output_size: Size
) -> ScenePrior:
    """Return the prior of an image that the (3, 3) `matrix` maps from one size to the other."""
    normalised_inverse = np.linalg.inv(matrix * (*input_size, 1)) * (*output_size, 1)
    return prior.apply_affine(normalised_inverse[:2])


def to_opencv_matrix(matrix: np.ndarray) -> np.ndarray:
    """Convert a (3, 3) image transform to OpenCV's frame, in which pixel centres are integers."""
    return make_affine(x=-0.5, y=-0.5) @ matrix @ make_affine(x=0.5, y=0.5)


@dataclass(frozen=True)
class Pair:
    """The two images of one scene, with their labels and scene prior.

    Attributes:
        stem: The pair's identifier in its data set.
        rgb: (H, W, 3) uint8 in RGB order. A cache may hold the same array: never write into it.
        ir: The IR image, with the shape and the constraints of `rgb`.
        rgb_labels: The objects in `rgb`, in its pixels.
        ir_labels: The objects in `ir`, in its pixels.
        prior: The scene prior, if the config names an estimator.
        source_matrix: The (3, 3) affine map from the pair's pixels before any transform to these.
    """

    stem: str
    rgb: np.ndarray
    ir: np.ndarray
    rgb_labels: Labels = field(default_factory=Labels)
    ir_labels: Labels = field(default_factory=Labels)
    prior: ScenePrior | None = None
    source_matrix: np.ndarray = field(default_factory=make_affine)

    @property
    def size(self) -> Size:
        """The (width, height) of both images."""
        return get_image_size(self.ir)

    def _apply_transform(
        self,
        matrix: np.ndarray,
        transform_image: Callable[[np.ndarray], np.ndarray],
        transform_labels: Callable[[Labels], Labels],
    ) -> "Pair":
        """Map the pair by the (3, 3) affine `matrix`, which both functions must implement.

        An image or a label set that both modalities share is transformed once, and stays shared.
        """
        ir = transform_image(self.ir)
        rgb = ir if self.rgb is self.ir else transform_image(self.rgb)
        ir_labels = transform_labels(self.ir_labels)
        has_common_labels = self.rgb_labels is self.ir_labels
        rgb_labels = ir_labels if has_common_labels else transform_labels(self.rgb_labels)
        prior = self.prior and transform_prior(self.prior, matrix, self.size, get_image_size(ir))
        return Pair(self.stem, rgb, ir, rgb_labels, ir_labels, prior, matrix @ self.source_matrix)

    def apply_resize(self, width: int, height: int) -> "Pair":
        """Return the pair resized to `width`×`height` pixels."""
        if (width, height) == self.size:
            return self
        scales = width / self.size[0], height / self.size[1]
        interpolation = cv2.INTER_AREA if max(scales) < MIN_BILINEAR_SCALE else cv2.INTER_LINEAR
        matrix = make_affine(*scales)
        return self._apply_transform(
            matrix,
            lambda image: cv2.resize(image, (width, height), interpolation=interpolation),
            lambda labels: labels.apply_affine(matrix),
        )

    def apply_flip(self, horizontal: bool, vertical: bool) -> "Pair":
        """Return the pair mirrored left to right if `horizontal`, top to bottom if `vertical`."""
        if not (horizontal or vertical):
            return self
        flip_code = -1 if horizontal and vertical else int(horizontal)
        matrix = make_flip_matrix(self.size, horizontal, vertical)
        return self._apply_transform(
            matrix,
            lambda image: cv2.flip(image, flip_code),
            lambda labels: labels.apply_affine(matrix),
        )

    def apply_rotation(self, degrees: float) -> "Pair":
        """Return the pair rotated about its centre, counter-clockwise on screen.

        The size does not change. Pixels that come from outside the image get `FILL_COLOUR`.
        """
        matrix = make_rotation_matrix(self.size, degrees)
        opencv_matrix = to_opencv_matrix(matrix)[:2]
        return self._apply_transform(
            matrix,
            lambda image: cv2.warpAffine(image, opencv_matrix, self.size, borderValue=FILL_COLOUR),
            lambda labels: labels.apply_affine(matrix).clip_to_image(*self.size),
        )

    def apply_crop(self, left: int, top: int, width: int, height: int) -> "Pair":
        """Return a window of the pair, whose top left corner must be inside the image.

        Where the window extends beyond the image, it is padded with `FILL_COLOUR`.
        """

        def crop_image(image: np.ndarray) -> np.ndarray:
            crop = image[top : top + height, left : left + width]
            bottom_padding, right_padding = height - crop.shape[0], width - crop.shape[1]
            return cv2.copyMakeBorder(
                crop, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT, value=FILL_COLOUR
            )

        return self._apply_transform(
            make_affine(x=-left, y=-top),
            crop_image,
            lambda labels: labels.apply_translation(-left, -top).clip_to_image(width, height),
        )
