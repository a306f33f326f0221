"""The summary of its data that a checkpoint stores, so that a run never resumes on other data."""

import os
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from act.datasets.build import DataSplits
from act.datasets.index.cache import FileCache
from act.datasets.source import PairSource
from act.structures import Labels

type Fingerprint = dict[str, dict[str, list[float]]]
_TOLERANCE = 0.05  # pixels. A hash would change with the last bit of a library's arithmetic.


def _summarise_labels(labels: Labels) -> list[float]:
    """Return six class-weighted sums, which depend neither on box order nor parameterisation."""
    x, y, w, h, angle = labels.boxes.astype(float).T
    terms = np.ones_like(x), x, y, w + h, (w - h) * np.cos(2 * angle), (w - h) * np.sin(2 * angle)
    return (np.array(terms) @ (labels.classes + 2)).round(3).tolist()


def _compute_file_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


def _compute_checksums(source: PairSource, stems: Sequence[str]) -> dict[str, list[float]]:
    """Return a checksum of each image file or, for a source without files, of each image."""
    if (files := source.file_source) is None:
        return {
            stem: [zlib.crc32(image.digest) for image in pair]
            for stem, pair in zip(stems, source.read_signatures(stems), strict=True)
        }
    paths = list(dict.fromkeys(path for stem in stems for path in files.get_paths(stem)))
    cache = FileCache(files.root, "Computing checksums", _compute_file_checksum, int)
    checksums = dict(zip(paths, cache([(path,) for path in paths]), strict=True))
    return {stem: [checksums[path] for path in files.get_paths(stem)] for stem in stems}


def compute_fingerprint(source: PairSource, splits: DataSplits) -> Fingerprint:
    """Return sums over a run's "labels", and the sizes and checksums of its images, by stem.

    Checkpoints before format 5 have the sizes, as "images", but not the checksums, as "pixels".
    """
    annotated_stems = [*splits.labelled, *splits.evaluation]
    label_sums = {
        stem: [value for labels in source.labels(stem) for value in _summarise_labels(labels)]
        for stem in annotated_stems
    }
    file_sizes: dict[str, list[float]] = {
        stem: [os.path.getsize(path) for path in paths]
        for stem in [*annotated_stems, *splits.unlabelled]
        if (paths := source.get_paths(stem))
    }
    # A source without files would have to decode every unlabelled pair, in one thread.
    checked_stems = [*annotated_stems, *(splits.unlabelled if source.file_source else ())]
    return dict(
        labels=label_sums, images=file_sizes, pixels=_compute_checksums(source, checked_stems)
    )


def find_first_change(stored: Fingerprint, current: Fingerprint) -> str | None:
    """Describe the first difference between two fingerprints of the same stems, if there is one."""
    for category, values_by_stem in stored.items():
        for stem, values in values_by_stem.items():
            if np.abs(np.subtract(values, current[category][stem])).max() > _TOLERANCE:
                return f"the {category} of '{stem}' have changed"
    return None
