"""The interface through which training and evaluation read a data set."""

import copy
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from act.calibration.preprocessing import PairPreprocessor
from act.datasets.index.issues import IssueCollector
from act.datasets.index.pairing import PairPaths
from act.datasets.index.signatures import compute_image_signature
from act.structures import Labels
from act.structures.pair_record import PairSignature

if TYPE_CHECKING:
    from act.datasets.file_source import FilePairSource


class PairSource:
    """A data set of RGB and IR pairs, each identified by its stem.

    A custom source sets `classes`, and implements `stems`, `has_labels`, `images` and `labels`.
    Images and labels are read separately, so that a pair can be used without its labels.

    A wrapper of another source stores it in the attribute `source`, and keeps its stems. All other
    members then default to those of the wrapped source.

    Attributes:
        classes: The class names, in the order of their indices.
        tail: The names of the rare classes, if the data set defines them.
        offsets_known: Whether the labels give each object's true RGB-to-IR offset.
        seen_stems: The evaluation pairs that the model is trained on, which evaluation omits.
    """

    classes: list[str]
    tail: Sequence[str] | None = None
    offsets_known: bool = False
    seen_stems: Collection[str] = ()

    def stems(self, split: str) -> list[str]:
        """Return the stems of the pairs in `split`."""
        raise NotImplementedError

    def has_labels(self, stem: str) -> bool:
        """Return whether the pair is annotated."""
        raise NotImplementedError

    def images(self, stem: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the RGB and the IR image, both (H, W, 3) uint8 in the pair's reference frame."""
        raise NotImplementedError

    def labels(self, stem: str) -> tuple[Labels, Labels]:
        """Return the RGB and the IR labels, in pixels of the pair's reference frame."""
        raise NotImplementedError

    @property
    def _wrapped_source(self) -> "PairSource | None":
        """The nearest `PairSource` along the chain of `source` attributes."""
        wrapped = getattr(self, "source", None)
        while wrapped is not None and not isinstance(wrapped, PairSource):
            wrapped = getattr(wrapped, "source", None)
        return wrapped

    @property
    def preprocessor(self) -> PairPreprocessor:
        """The mapping from camera images to what `images` returns. Model files store it."""
        wrapped = self._wrapped_source
        return PairPreprocessor() if wrapped is None else wrapped.preprocessor

    @cached_property
    def issues(self) -> IssueCollector:
        """The errors and warnings found in the data so far."""
        wrapped = self._wrapped_source
        return IssueCollector() if wrapped is None else wrapped.issues

    @property
    def file_source(self) -> "FilePairSource | None":
        """The file index behind this source, for commands that work on the files themselves."""
        wrapped = self._wrapped_source
        return None if wrapped is None else wrapped.file_source

    def get_paths(self, stem: str) -> PairPaths | None:
        """Return the paths of the RGB and the IR image, or None if they are not files."""
        wrapped = self._wrapped_source
        return None if wrapped is None else wrapped.get_paths(stem)

    def read_signatures(self, stems: Collection[str]) -> list[PairSignature]:
        """Return the signature of each pair's content, as it is before any wrapper changes it."""
        if (wrapped := self._wrapped_source) is not None:
            return wrapped.read_signatures(stems)
        for stem in stems:
            if stem not in self._pair_signatures:
                rgb, ir = map(compute_image_signature, self.images(stem))
                self._pair_signatures[stem] = rgb, ir
        return [self._pair_signatures[stem] for stem in stems]

    @cached_property
    def _pair_signatures(self) -> dict[str, PairSignature]:
        return {}

    def replace_preprocessor(self, preprocessor: PairPreprocessor) -> "PairSource":
        """Return a shallow copy whose image files, if any, are read with `preprocessor`."""
        if self.file_source is None:
            return self
        derived: Any = copy.copy(self)
        derived.source = derived.source.replace_preprocessor(preprocessor)
        return derived

    def validate(
        self, stems: Collection[str], decode: bool = False, is_evaluation: bool = False
    ) -> list[str]:
        """Return those of `stems` whose images are readable, and report the rest to `issues`.

        Args:
            stems: The pairs to check.
            decode: Whether to decode the images, or only to read their headers.
            is_evaluation: Whether the pairs are evaluated. Omitting one would change the metrics,
                so an unreadable image is then an error.
        """
        if (wrapped := self._wrapped_source) is not None:
            return wrapped.validate(stems, decode, is_evaluation)
        if is_evaluation:
            for stem in stems:  # a corrupt image raises now, not after an epoch of training
                self.images(stem)
        return list(stems)


class SourceAdapter(PairSource):
    """A `PairSource` around an object that has its four methods without inheriting from it."""

    def __init__(self, source: Any) -> None:
        self.source = source
        for name in ("stems", "has_labels", "images", "labels", "classes"):
            setattr(self, name, getattr(source, name))
        self.tail = getattr(source, "tail", None)
        self.offsets_known = getattr(source, "offsets_known", False)

    def __getattr__(self, name: str) -> Any:
        # `self.source` would recurse while an instance is unpickled and has no attributes yet.
        return getattr(self.__getattribute__("source"), name)
