"""Finding the label files that a model wrote and nobody has edited since.

A reader recognises most by their checksum. An empty text file has none, and neither has a file of
ACT 0.4.0, so these are recognised by the files around them.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from act.datasets.index.annotation_index import AnnotationIndex
from act.datasets.index.conventions import stack_annotation_rows
from act.errors import InputError
from act.formats.annotations.base import SCORE_COLUMN, ImageAnnotations
from act.formats.prediction_metadata import (
    METADATA_NAME,
    PredictionMetadata,
    read_prediction_metadata,
)

PRE_LABEL_MESSAGE = (
    "these are a model's uncorrected pre-labels: correct or remove them or, to confirm them as "
    "they are, set 'labelled' to a file that lists all reviewed pairs, or to all"
)
_TEXT_DIRECTORY_NAMES = ("labels", "yolo")  # in an output directory
_MTIME_TOLERANCE_SECONDS = 2  # for files that were copied together


def _has_scores(annotations: ImageAnnotations) -> np.ndarray:
    """Return whether each object has a score. 0 and 1 may be difficult flags, and do not count."""
    return stack_annotation_rows([annotations])[0][:, SCORE_COLUMN] % 1 > 0


def _find_output_directory(directory: Path) -> tuple[Path, PredictionMetadata] | None:
    """Return the output directory of a prediction whose text files are in `directory`, if any."""
    for ancestor in (directory, *directory.parents):
        if ancestor.name in _TEXT_DIRECTORY_NAMES:
            with suppress(OSError, InputError):
                return ancestor.parent, read_prediction_metadata(ancestor.parent / METADATA_NAME)
    return None


class PreLabelFinder:
    """The test for unedited pre-labels in one label set.

    Args:
        index: The label files.
        get_annotations: Returns the whole set by stem. It is called only for an empty text file.
    """

    def __init__(
        self, index: AnnotationIndex, get_annotations: Callable[[], Mapping[str, ImageAnnotations]]
    ) -> None:
        self.index = index
        self.get_annotations = get_annotations
        self._output_directories: dict[str, tuple[Path, PredictionMetadata] | None] = {}

    @cached_property
    def _has_model_output(self) -> bool:
        """Whether a model wrote any text file of the set, edited or not."""
        return any(
            annotations.is_pre_label or _has_scores(annotations).any()
            for stem, annotations in self.get_annotations().items()
            if self.index.entries[stem].path.endswith(".txt")
        )

    def is_pre_label(self, stem: str, annotations: ImageAnnotations) -> bool:
        """Return whether the `annotations` of `stem` are, or may be, a model's unedited output."""
        path = self.index.entries[stem].path
        if annotations.is_pre_label or not path.endswith(".txt"):
            return annotations.is_pre_label
        if (directory := os.path.dirname(path)) not in self._output_directories:
            self._output_directories[directory] = _find_output_directory(Path(directory))
        is_empty = not len(annotations) and not os.path.getsize(path)
        if (output := self._output_directories[directory]) is None:
            return is_empty and self._has_model_output
        root, metadata = output
        if metadata.empty_files is not None:
            return is_empty and Path(path).relative_to(root).as_posix() in metadata.empty_files
        # Version 0.4.0 wrote its metadata last, and its YOLO files have no scores.
        if is_empty or annotations.relative:
            delay = os.path.getmtime(path) - os.path.getmtime(root / METADATA_NAME)
            return delay <= _MTIME_TOLERANCE_SECONDS
        return len(annotations) > 0 and bool(_has_scores(annotations).all())
