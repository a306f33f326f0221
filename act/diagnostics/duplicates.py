"""Detection of near-duplicate images from their thumbnails."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from act.formats.images import THUMBNAIL_SIZE

_MIN_CORRELATION = 0.9  # of the descriptors of two near-duplicates
_BLUR_SIGMA = 3  # in thumbnail pixels
_FLANN_INDEX_KDTREE = 1


def _compute_descriptors(thumbnails: Mapping[str, bytes]) -> tuple[list[str], np.ndarray]:
    """Return the stems and the (N, THUMBNAIL_SIZE²) unit descriptors of the non-blank thumbnails.

    A high-pass filter removes the smooth shading that all images of one camera share.
    """
    values = np.frombuffer(b"".join(thumbnails.values()), np.uint8)
    pixels = values.reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE).astype(np.float32)
    positions = np.arange(THUMBNAIL_SIZE)
    blur = np.exp(-((positions[:, None] - positions) ** 2) / (2 * _BLUR_SIGMA**2), dtype=np.float32)
    blur /= blur.sum(1, keepdims=True)
    descriptors = (pixels - blur @ pixels @ blur.T).reshape(len(pixels), THUMBNAIL_SIZE**2)
    norms = np.linalg.norm(descriptors, axis=1)
    has_texture = norms > THUMBNAIL_SIZE  # an RMS of one grey level: blank images match nothing
    stems = [stem for stem, is_kept in zip(thumbnails, has_texture, strict=True) if is_kept]
    return stems, descriptors[has_texture] / norms[has_texture, None]


def _search_nearest(queries: np.ndarray, references: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) index and squared distance of each query's nearest reference.

    Randomised k-d trees keep the cost near linear. They may miss a distant neighbour, which is
    not a duplicate anyway. This seeds OpenCV's RNG in the current thread.
    """
    cv2.setRNGSeed(0)
    index = cv2.flann.Index(references, dict(algorithm=_FLANN_INDEX_KDTREE, trees=4))
    indices, squared_distances = index.knnSearch(queries, 1, params=dict(checks=64))
    return indices[:, 0], squared_distances[:, 0]


def find_near_duplicates(
    queries: Mapping[str, bytes], references: Mapping[str, bytes]
) -> dict[str, str]:
    """Map the stem of each query that has a near-duplicate reference to that reference's stem.

    Both arguments map stems to `ImageInfo.thumbnail`.
    """
    query_stems, query_descriptors = _compute_descriptors(queries)
    reference_stems, reference_descriptors = _compute_descriptors(references)
    if not (query_stems and reference_stems):
        return {}
    # OpenCV's RNG is thread-local, so a worker thread leaves the caller's state unchanged.
    with ThreadPoolExecutor(1) as pool:
        search = pool.submit(_search_nearest, query_descriptors, reference_descriptors)
        nearest, squared_distances = search.result()
    correlations = 1 - squared_distances / 2
    return {
        query_stems[index]: reference_stems[nearest[index]]
        for index in np.flatnonzero(correlations > _MIN_CORRELATION)
    }
