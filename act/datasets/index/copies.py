"""Detection of pairs whose image is a copy of another pair's, even if re-encoded or resized."""

from collections.abc import Collection, Mapping
from pathlib import Path

import cv2
import numpy as np

from act.datasets.index.cache import FileCache
from act.datasets.index.image_index import ImageIndex
from act.datasets.index.near_duplicates import is_unchanged
from act.datasets.index.signatures import (
    compute_thumbnail,
    find_nearest_sketches,
    find_placeholder_digests,
)
from act.errors import InputError
from act.formats.images import read_image

_THUMBNAIL_SIZE = 40  # the side length in pixels
_BLUR_SIGMA = 2  # in thumbnail pixels
_MIN_DETAIL_CORRELATION = 0.9
_MAX_SKETCH_DISTANCE = 3  # in grey levels


def _read_thumbnail(path: str) -> bytes:
    """Return an image's thumbnail as float16, or no bytes if the file is unreadable."""
    try:
        return compute_thumbnail(read_image(path), _THUMBNAIL_SIZE).astype(np.float16).tobytes()
    except (InputError, OSError):
        return b""


def _is_same_image(*thumbnails: bytes) -> bool:
    """Return whether two results of `_read_thumbnail` agree everywhere, and share their detail.

    One moved vehicle fails the first test. Dark frames that share only shading fail the second.
    """
    if not all(thumbnails):
        return False
    images = [
        np.frombuffer(thumbnail, np.float16).astype(np.float32).reshape(_THUMBNAIL_SIZE, -1)
        for thumbnail in thumbnails
    ]
    first, second = (image - cv2.GaussianBlur(image, (0, 0), _BLUR_SIGMA) for image in images)
    min_product = _MIN_DETAIL_CORRELATION * np.linalg.norm(first) * np.linalg.norm(second)
    return is_unchanged(*images) and bool(np.vdot(first, second) > min_product)


def _find_lossy_copies(
    root: Path, queries: Mapping[str, bytes], references: Mapping[str, bytes]
) -> set[str]:
    """Return the `queries` that are copies of `references`. Both map paths to sketches."""
    if not (queries and references):
        return set()
    reference_paths = list(references)
    nearest = find_nearest_sketches(list(queries.values()), list(references.values()))
    originals = {
        path: reference_paths[index]
        for path, (index, distance) in zip(queries, nearest, strict=True)
        if distance <= _MAX_SKETCH_DISTANCE
    }
    paths = list({*originals, *originals.values()})
    cache = FileCache(root, "Comparing images", _read_thumbnail, bytes)
    thumbnails = dict(zip(paths, cache([(path,) for path in paths]), strict=True))
    return {
        path
        for path, original in originals.items()
        if _is_same_image(thumbnails[path], thumbnails[original])
    }


def find_copies(
    root: Path, image_index: ImageIndex, queries: Collection[str], references: Collection[str]
) -> list[str]:
    """Return those of `queries` whose IR image is a copy of that of one of `references`.

    Blank images and placeholders match nothing. RGB is read only to recognise placeholders, because
    decoding that of every unlabelled pair would be slow.

    Args:
        root: The directory of the data set, which identifies its cache files.
        image_index: The paths of the pairs.
        queries: The stems to test.
        references: The stems of the originals.
    """
    if not (queries and references):
        return []
    paths = {stem: image_index.paths[stem][1] for stem in (*queries, *references)}
    images = dict(zip(paths, image_index.read_image_signatures(paths.values()), strict=True))
    digests = {images[stem].digest for stem in references} - {b""}
    shared_digests = digests & {images[stem].digest for stem in queries}
    placeholders = find_placeholder_digests(
        image_index.read_pair_signatures(
            [stem for stem in paths if images[stem].digest in shared_digests]
        )
    )
    query_sketches, reference_sketches = (
        {
            paths[stem]: images[stem].sketch
            for stem in stems
            if images[stem].sketch and images[stem].digest not in placeholders
        }
        for stems in (queries, references)
    )
    lossy_copies = _find_lossy_copies(root, query_sketches, reference_sketches)
    shared_digests -= placeholders
    return [
        stem
        for stem in queries
        if images[stem].digest in shared_digests or paths[stem] in lossy_copies
    ]
