"""A pair whose transforms are recorded, so that a whole batch's pixels are computed at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from act.structures import Labels, Pair
from act.structures.pair import make_affine, make_flip_matrix, make_rotation_matrix, transform_prior
from act.structures.scene_prior import ScenePrior
from act.structures.size import Size

RGB, IR = 0, 1  # the modality indices
type PixelFunction = Callable[[Tensor, Tensor], Tensor]


class PixelOperation(NamedTuple):
    """A recorded call of one of the functions in `act.transforms.pixel_ops`.

    Attributes:
        function: The function.
        parameters: This image's row of the function's parameters.
        modality: The index of the image that receives the result.
        input_modality: The index of the function's input, if that is the other image.
    """

    function: PixelFunction
    parameters: Sequence[float] | np.ndarray
    modality: int
    input_modality: int | None = None


class PastedPixels(NamedTuple):
    """Pixels that are blended into a pair before it is resampled.

    Attributes:
        coordinates: (N, 3) integers: the modality index, x and y.
        colours: (N, 3) uint8.
        opacities: (N) float32 in (0, 1].
    """

    coordinates: np.ndarray
    colours: np.ndarray
    opacities: np.ndarray


class DeferredPair(NamedTuple):
    """A pair with `Pair`'s geometric methods, which only compose one affine matrix.

    Its pixels are `source` with `pastes`, resampled once by `matrix`, and then changed by
    `operations`. So a rotated crop shows the source's content, and its labels, beyond the crop.

    Attributes:
        source: The pair before these transforms. Its labels include those of `pastes`.
        size: The output's (width, height).
        matrix: The (3, 3) affine map from pixels of `source` to those of the output.
        is_cropped: Whether a transform may have moved boxes out of the image.
        pastes: The pasted instances, in pixels of `source`.
        operations: The photometric operations, in order. None is one that was not drawn, which
            keeps the indices of the others equal across a batch.
        is_decoded: Whether `source` has the unchanged images of its stem.
        source_scale: The scale to which `source` is resized before it is resampled. By default it
            is resized only where resampling would alias.
        replicates_border: Whether the edge pixels extend beyond `source`, instead of `FILL_COLOUR`.
    """

    source: Pair
    size: Size
    matrix: np.ndarray
    is_cropped: bool = False
    pastes: tuple[PastedPixels, ...] = ()
    operations: tuple[PixelOperation | None, ...] = ()
    is_decoded: bool = False
    source_scale: float | None = None
    replicates_border: bool = False

    @classmethod
    def from_pair(cls, pair: Pair, is_decoded: bool = False) -> "DeferredPair":
        """Return `pair` with no recorded transform."""
        return cls(pair, pair.size, make_affine(), is_decoded=is_decoded)

    @property
    def offset(self) -> tuple[int, int] | None:
        """The output's top left corner in `source`, or None unless `matrix` is an integer shift."""
        (a, b, x), (c, d, y) = self.matrix[:2].tolist()
        return (-int(x), -int(y)) if (a, b, c, d, x % 1, y % 1) == (1, 0, 0, 1, 0, 0) else None

    @property
    def has_source_geometry(self) -> bool:
        """Whether every pixel of `source` stays where it is."""
        return self.size == self.source.size and self.offset == (0, 0)

    @property
    def ir_labels(self) -> Labels:
        """The IR labels, in pixels of the output."""
        return self._transform_labels(self.source.ir_labels)

    @property
    def rgb_labels(self) -> Labels:
        """The RGB labels, in pixels of the output."""
        return self._transform_labels(self.source.rgb_labels)

    @property
    def prior(self) -> ScenePrior | None:
        """The scene prior of the output."""
        prior = self.source.prior
        return prior and transform_prior(prior, self.matrix, self.source.size, self.size)

    def _transform_labels(self, labels: Labels) -> Labels:
        if not labels:
            return labels
        if offset := self.offset:
            labels = labels.apply_translation(-offset[0], -offset[1])
        else:
            # A rotation could otherwise make a target of an object that is mostly padding.
            labels = labels.clip_to_image(*self.source.size) if self.is_cropped else labels
            labels = labels.apply_affine(self.matrix)
        return labels.clip_to_image(*self.size) if self.is_cropped else labels

    def to_pair(self, rgb: np.ndarray, ir: np.ndarray) -> Pair:
        """Return the transformed pair, given its computed images."""
        source, ir_labels = self.source, self.ir_labels
        rgb_labels = ir_labels if source.rgb_labels is source.ir_labels else self.rgb_labels
        source_matrix = self.matrix @ source.source_matrix
        return Pair(source.stem, rgb, ir, rgb_labels, ir_labels, self.prior, source_matrix)

    def append_operations(self, *operations: PixelOperation | None) -> "DeferredPair":
        """Return the pair with further photometric `operations`."""
        return self._replace(operations=self.operations + operations)

    def apply_resize(self, width: int, height: int) -> "DeferredPair":
        """Record `Pair.apply_resize`."""
        matrix = make_affine(width / self.size[0], height / self.size[1])
        return self._replace(matrix=matrix @ self.matrix, size=(width, height))

    def apply_flip(self, horizontal: bool, vertical: bool) -> "DeferredPair":
        """Record `Pair.apply_flip`."""
        return self._replace(matrix=make_flip_matrix(self.size, horizontal, vertical) @ self.matrix)

    def apply_rotation(self, degrees: float) -> "DeferredPair":
        """Record `Pair.apply_rotation`."""
        matrix = make_rotation_matrix(self.size, degrees) @ self.matrix
        return self._replace(matrix=matrix, is_cropped=True)

    def apply_crop(self, left: int, top: int, width: int, height: int) -> "DeferredPair":
        """Record `Pair.apply_crop`."""
        matrix = make_affine(x=-left, y=-top) @ self.matrix
        return self._replace(matrix=matrix, size=(width, height), is_cropped=True)
