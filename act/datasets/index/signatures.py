"""Signatures of image content, which identify a pair wherever its files are.

Model files store signatures, so a change to their computation needs a new format version.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from act.errors import InputError
from act.formats.images import read_image
from act.structures.pair_record import ImageSignature, PairSignature

_DIGEST_LENGTH = 8  # in bytes
_THUMBNAIL_SIZE = 16  # the side length in pixels
_SKETCH_LENGTH = 24
_MIN_PLACEHOLDER_PARTNERS = 3
_BLOCK_LENGTH = 256  # the rows of a distance matrix that are in memory at once

# All of these are in grey levels of the thumbnail.
_MAX_BLANK_RANGE = 2
_MIN_SKETCH_DEVIATION = 4
_NORMALISED_DEVIATION = 40  # of an image that is not uint8
# On ATR-UMOD, JPEG quality 30 changes a thumbnail by an RMS of up to 0.4, and the most similar
# frames of a hovering drone differ by 0.9.
_MAX_MATCH_DISTANCE = 0.5

# With this scale, the RMS difference of two sketches estimates that of their thumbnails. The signs
# come from a hash, which is independent of any library's RNG.
_PROJECTION = np.where(
    np.frombuffer(hashlib.shake_128().digest(_SKETCH_LENGTH * _THUMBNAIL_SIZE**2), np.uint8) % 2,
    1 / _THUMBNAIL_SIZE,
    -1 / _THUMBNAIL_SIZE,
).reshape(_SKETCH_LENGTH, -1)


def compute_thumbnail(image: np.ndarray, side_length: int) -> np.ndarray:
    """Return `image` in greyscale, as (side_length, side_length) float32 with a mean of zero."""
    is_uint8 = image.dtype == np.uint8
    if not is_uint8:
        image = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    # Without the offset, the rounding errors of a uniform image would be normalised into texture.
    grey = grey.astype(np.float32) - grey[0, 0]
    thumbnail = cv2.resize(grey, (side_length, side_length), interpolation=cv2.INTER_AREA)
    thumbnail -= thumbnail.mean()
    return thumbnail if is_uint8 else thumbnail * _NORMALISED_DEVIATION / (thumbnail.std() or 1)


def compute_image_signature(image: np.ndarray) -> ImageSignature:
    """Return the signature of an image, as `read_image` returns it."""
    thumbnail = compute_thumbnail(image, _THUMBNAIL_SIZE)
    if np.ptp(thumbnail) <= _MAX_BLANK_RANGE:
        return ImageSignature()
    digest = hashlib.sha256(np.ascontiguousarray(image).data).digest()[:_DIGEST_LENGTH]
    if thumbnail.std() < _MIN_SKETCH_DEVIATION:
        return ImageSignature(digest)
    return ImageSignature(digest, (_PROJECTION @ thumbnail.ravel()).astype("<f2").tobytes())


def read_image_signature(path: str) -> ImageSignature:
    """Return the signature of an image file. That of an unreadable file is empty."""
    try:
        return compute_image_signature(read_image(path))
    except (InputError, OSError):
        return ImageSignature()


def find_nearest_sketches(
    queries: Sequence[bytes], references: Sequence[bytes]
) -> list[tuple[int, float]]:
    """Return the index of each query's nearest reference, and their RMS difference.

    Neither argument is empty, and all of their sketches have one length.
    """
    query_rows, reference_rows = (
        np.frombuffer(b"".join(sketches), "<f2").reshape(len(sketches), -1).astype(np.float32)
        for sketches in (queries, references)
    )
    half_norms = (reference_rows**2).sum(1) / 2
    indices = np.concatenate(
        [
            (query_rows[start : start + _BLOCK_LENGTH] @ reference_rows.T - half_norms).argmax(1)
            for start in range(0, len(queries), _BLOCK_LENGTH)
        ]
    )
    distances = np.sqrt(((query_rows - reference_rows[indices]) ** 2).mean(1))
    return list(zip(indices.tolist(), distances.tolist(), strict=True))


def find_placeholder_digests(pairs: Iterable[PairSignature]) -> set[bytes]:
    """Return the digests of images that identify no pair, as they occur with many other images.

    Examples are a frozen frame, and a camera's "no signal" screen. The empty digest is included.
    """
    partners = defaultdict(set)
    for rgb, ir in pairs:
        if rgb.digest and ir.digest:
            partners[rgb.digest].add(ir.digest)
            partners[ir.digest].add(rgb.digest)
    return {b""} | {
        digest for digest, others in partners.items() if len(others) >= _MIN_PLACEHOLDER_PARTNERS
    }


def _group_by_sketched_images(
    pairs: Sequence[PairSignature], placeholders: set[bytes]
) -> dict[frozenset[int], list[int]]:
    """Group the indices of `pairs` by which of their two images have a usable sketch."""
    groups = defaultdict(list)
    for index, pair in enumerate(pairs):
        modalities = frozenset(
            modality
            for modality, image in enumerate(pair)
            if len(image.sketch) == 2 * _SKETCH_LENGTH and image.digest not in placeholders
        )
        groups[modalities].append(index)
    return groups


def find_matching_pairs(
    queries: Sequence[PairSignature], references: Sequence[PairSignature]
) -> set[int]:
    """Return the indices of the `queries` that are one of `references`.

    Two pairs match if they share the pixels of either image, or if all sketches that both have
    agree, as after lossy compression.
    """
    placeholders = find_placeholder_digests([*queries, *references])
    digests = {image.digest for pair in references for image in pair} - placeholders
    matches = {
        index for index, (rgb, ir) in enumerate(queries) if digests & {rgb.digest, ir.digest}
    }
    for (query_modalities, query_indices), (
        reference_modalities,
        reference_indices,
    ) in itertools.product(
        _group_by_sketched_images(queries, placeholders).items(),
        _group_by_sketched_images(references, placeholders).items(),
    ):
        pending = [index for index in query_indices if index not in matches]
        if pending and (modalities := query_modalities & reference_modalities):
            nearest = find_nearest_sketches(
                [_join_sketches(queries[index], modalities) for index in pending],
                [_join_sketches(references[index], modalities) for index in reference_indices],
            )
            matches.update(
                index
                for index, (_, distance) in zip(pending, nearest, strict=True)
                if distance <= _MAX_MATCH_DISTANCE
            )
    return matches


def _join_sketches(pair: PairSignature, modalities: Iterable[int]) -> bytes:
    return b"".join(pair[modality].sketch for modality in sorted(modalities))
