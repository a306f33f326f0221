"""Resolving the image that labels were drawn on: its modality, and its scale if it was resized."""

from collections.abc import Callable, Mapping
from functools import cached_property

from act.calibration.preprocessing import ReferenceFrame
from act.datasets.index.conventions import compute_uniform_scale, infer_annotated_size
from act.datasets.index.file_search import MODALITIES
from act.datasets.index.image_index import ImageIndex
from act.formats.annotations.base import ImageAnnotations
from act.structures.size import Size, format_size


class AnnotatedImageResolver:
    """The modality and the scale of the coordinates of one label set.

    Args:
        get_annotations: Returns the whole set by stem. It is called only if a file is ambiguous.
        image_index: The images, which provide the sizes.
        drawn_on: The modality that the data config declares, if any.
    """

    def __init__(
        self,
        get_annotations: Callable[[], Mapping[str, ImageAnnotations]],
        image_index: ImageIndex,
        drawn_on: str | None,
    ) -> None:
        self.get_annotations = get_annotations
        self.image_index = image_index
        self.drawn_on = drawn_on
        self._is_size_stale: dict[tuple[Size, Size], bool] = {}  # by stated size and image size

    @cached_property
    def _inferred_modality(self) -> str | None:
        annotations = self.get_annotations()
        stems = [stem for stem, image in annotations.items() if not image.relative]
        index = infer_annotated_size(
            [annotations[stem] for stem in stems],
            [self.image_index.get_sizes(stem) for stem in stems],
        )
        return None if index is None else MODALITIES[index]

    def _find_scale(self, stated_size: Size, image_size: Size) -> float | None:
        """Return the factor to `image_size`, if the labels were drawn on a resized copy.

        A stated size is stale, and gives no factor, if the boxes evidently fit `image_size`.
        """
        if (scale := compute_uniform_scale(stated_size, image_size)) is None:
            return None
        sizes = stated_size, image_size
        if sizes not in self._is_size_stale:
            images = [
                image
                for image in self.get_annotations().values()
                if image.size == stated_size and not image.relative
            ]
            self._is_size_stale[sizes] = infer_annotated_size(images, [sizes] * len(images)) == 1
        return None if self._is_size_stale[sizes] else scale

    def _match_stated_size(
        self, stated_size: Size, image_sizes: Mapping[str, Size], modality: str | None
    ) -> dict[str, float]:
        """Return the modalities that `stated_size` may describe, with the factor to their pixels.

        If `modality` is declared, it is the only one.

        Raises:
            ValueError: If the size that the label file states contradicts the images.
        """
        scales = {name: 1.0 for name, size in image_sizes.items() if size == stated_size}
        is_rotated = not scales and stated_size[::-1] in image_sizes.values()
        if not (scales or is_rotated):
            scales = {
                name: scale
                for name, size in image_sizes.items()
                if (scale := self._find_scale(stated_size, size))
            }
            if self.drawn_on:  # which overrides a stated size that fits neither image
                scales.setdefault(self.drawn_on, 1.0)
        if modality in scales:
            return {modality: scales[modality]}
        if modality is None and scales:
            return scales
        remedy = (
            "the tool did not apply the EXIF rotation; remove that tag"
            if is_rotated
            else "set 'drawn_on' to the image whose pixels they are in, or export them again"
        )
        raise ValueError(
            f"the labels are for an image of {format_size(stated_size)}, but the pair's is "
            f"{format_size(image_sizes[modality or 'ir'])}: {remedy}"
        )

    def infer_modality(self, stem: str) -> str | None:
        """Return the only modality that a pair's stated size or the set's boxes fit, if any."""
        annotations = self.get_annotations()[stem]
        if annotations.relative:
            return None
        if annotations.size is None:
            return self._inferred_modality
        sizes = dict(zip(MODALITIES, self.image_index.get_sizes(stem), strict=True))
        try:
            modalities = list(self._match_stated_size(annotations.size, sizes, None))
        except ValueError:
            return None
        return modalities[0] if len(modalities) == 1 else None

    def resolve_modality(
        self, annotations: ImageAnnotations, frame: ReferenceFrame, modality: str | None
    ) -> tuple[str, float]:
        """Return the modality that `annotations` were drawn on, and the factor to its pixels.

        `modality` is the one that `drawn_on` or the file's name declares, if any.

        Raises:
            ValueError: If it is ambiguous, or contradicts the label file.
        """
        sizes = frame.image_sizes
        if annotations.size and not annotations.relative:
            scales = self._match_stated_size(annotations.size, sizes, modality)
            if len(scales) == 1:
                return next(iter(scales.items()))
            if not frame.is_warped:
                return "ir", scales["ir"]  # both modalities give the same boxes
        elif modality:
            return modality, 1
        elif not frame.is_warped and (annotations.relative or sizes["rgb"] == sizes["ir"]):
            return "ir", 1
        elif not annotations.relative and self._inferred_modality:
            return self._inferred_modality, 1
        raise ValueError("the labels may be for either image: set 'drawn_on' to rgb or ir")
