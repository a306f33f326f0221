"""Recovering grey levels from a thermal image in a false-colour palette."""

from functools import cache

import cv2
import numpy as np

from act.structures.pair import find_padding

_SAMPLE_COUNT = 20_000
_MAX_GREY_CHROMA = 8  # the spread of a grey pixel's channels after compression
_MIN_COLOUR_FRACTION = 0.1  # on-screen text and markers cover less of a grey image
_MIN_SATURATED_CHROMA = 70
# Compression keeps luma, but blurs chroma, so colours are compared in YCrCb with these weights.
_CHANNEL_WEIGHTS = np.float32([1, 0.5, 0.5])
_CLUSTER_COUNT = 32
_CLUSTER_CRITERIA = cv2.TERM_CRITERIA_MAX_ITER, 5, 0
_MAX_RELATIVE_RESIDUAL = 0.06  # the pixels' mean distance from the palette, over their chroma
_MIN_RESIDUAL_LIMIT = 1.5  # rounding alone leaves this much
_KNOWN_RESIDUAL_FACTOR = 1.25  # over that of the estimate, which adapts to compression errors
# A palette whose ends are closer than this may be a loop, whose start is unknown.
_MIN_KNOWN_END_GAP = 40.0
_MIN_END_GAP_FRACTION = 0.15  # of an estimate's length
_MAX_JUMP_FRACTION = 0.03  # of adjacent pixels whose levels differ by more than `_JUMP_LEVELS`
_JUMP_LEVELS = 128


def _sample_pixels(image: np.ndarray) -> np.ndarray:
    """Return about `_SAMPLE_COUNT` pixels (N, 3) on a regular grid, except padding."""
    stride = max(int(np.sqrt(image.shape[0] * image.shape[1] / _SAMPLE_COUNT)), 1)
    sample = np.ascontiguousarray(image[::stride, ::stride])
    return sample.reshape(-1, 3).compress(~find_padding(sample).ravel(), 0)


def _compute_chroma(pixels: np.ndarray) -> np.ndarray:
    red, green, blue = pixels.T
    return np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)


def compute_colour_fraction(image: np.ndarray) -> float:
    """Return the fraction of an (H, W, 3) uint8 image's unpadded pixels that are not grey."""
    is_coloured = _compute_chroma(_sample_pixels(image)) > _MAX_GREY_CHROMA
    return float(is_coloured.sum() / max(len(is_coloured), 1))


def has_colour(image: np.ndarray) -> bool:
    """Return whether an (H, W, 3) uint8 image is in colour, and not grey with a small overlay."""
    return compute_colour_fraction(image) > _MIN_COLOUR_FRACTION


def is_saturated(image: np.ndarray) -> bool:
    """Return whether `image` has the strong colours of most palettes, which photographs lack."""
    return bool(_compute_chroma(_sample_pixels(image)).mean() > _MIN_SATURATED_CHROMA)


def _to_features(colours: np.ndarray) -> np.ndarray:
    """Convert RGB colours (N, 3) to the space in which distances are measured."""
    return cv2.cvtColor(np.uint8(colours[None]), cv2.COLOR_RGB2YCrCb)[0] * _CHANNEL_WEIGHTS


def _find_nearest(features: np.ndarray, palette: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distance (N) of each feature to the nearest of `palette`, and that one's index."""
    distances, indices = cv2.batchDistance(features, palette, cv2.CV_32F, normType=cv2.NORM_L2, K=1)
    return distances[:, 0], indices[:, 0]


def _cluster_colours(pixels: np.ndarray) -> np.ndarray:
    """Return up to `_CLUSTER_COUNT` colours (K, 3) that represent `pixels` (N, 3).

    The seeds are spread over the distinct colours, so that the rare hottest ones get a cluster too.
    """
    _, indices = np.unique(pixels @ (2**16, 2**8, 1), return_index=True)  # faster than `axis=0`
    colours = pixels[indices].astype(np.float32)
    colours = colours[colours.sum(1).argsort(kind="stable")]
    if len(colours) <= _CLUSTER_COUNT:
        return colours
    seeds = colours[np.linspace(0, len(colours) - 1, _CLUSTER_COUNT).astype(int)]
    values = pixels.astype(np.float32)
    labels = _find_nearest(values, seeds)[1].copy()
    flags = cv2.KMEANS_USE_INITIAL_LABELS
    return cv2.kmeans(values, _CLUSTER_COUNT, labels, _CLUSTER_CRITERIA, 1, flags)[2]


def _estimate_palette(pixels: np.ndarray) -> np.ndarray:
    """Return the colours (256, 3) of a curve through `pixels` (N, 3), from cold to hot.

    The curve is the longest path in the minimum spanning tree of the colours' clusters.
    """
    from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

    centres = _cluster_colours(pixels)
    tree = minimum_spanning_tree(np.linalg.norm(centres[:, None] - centres, axis=2))
    lengths, predecessors = shortest_path(tree, directed=False, return_predecessors=True)
    ends = np.unravel_index(lengths.argmax(), lengths.shape)
    # Palettes end in red, yellow or white.
    cold, hot = sorted(ends, key=lambda index: centres[index] @ (3, 1, -1))
    path = [cold]
    while path[-1] != hot:
        path.append(predecessors[hot, path[-1]])
    positions = np.linspace(0, lengths[cold, hot], 256)
    curve = [np.interp(positions, lengths[cold, path], channel) for channel in centres[path].T]
    return np.rint(np.transpose(curve))


@cache
def _list_known_palettes() -> list[np.ndarray]:
    """Return the colours (256, 3) of each of OpenCV's colour maps."""
    levels = np.arange(256, dtype=np.uint8)[None]
    colour_maps = range(cv2.COLORMAP_DEEPGREEN + 1)
    return [cv2.applyColorMap(levels, colour_map)[0, :, ::-1] for colour_map in colour_maps]


def _find_palette(pixels: np.ndarray) -> np.ndarray | None:
    """Return the colours (256, 3) of the open curve on which `pixels` (N, 3) lie, if there is one.

    A known palette is preferred, as the image may use only parts of its range.
    """
    features = _to_features(pixels[::8])

    def compute_residual(palette: np.ndarray, stride: int = 1) -> float:
        return float(_find_nearest(features[::stride], _to_features(palette))[0].mean())

    palette = _estimate_palette(pixels)
    known = min(_list_known_palettes(), key=lambda known: compute_residual(known, stride=7))
    length = float(np.linalg.norm(np.diff(palette, axis=0), axis=1).sum())
    min_end_gap = _MIN_END_GAP_FRACTION * length
    if compute_residual(known) <= _KNOWN_RESIDUAL_FACTOR * compute_residual(palette) + 0.2:
        palette, min_end_gap = known, _MIN_KNOWN_END_GAP
    is_open = np.linalg.norm(palette[-1].astype(float) - palette[0]) > min_end_gap
    residual_limit = max(
        _MAX_RELATIVE_RESIDUAL * _compute_chroma(pixels).mean(), _MIN_RESIDUAL_LIMIT
    )
    return palette if is_open and compute_residual(palette) <= residual_limit else None


def undo_palette(image: np.ndarray) -> np.ndarray | None:
    """Convert an (H, W, 3) uint8 false-colour image to grey, with its padding unchanged.

    An unknown palette is estimated from the image. Which end is hot is a guess.

    Returns:
        None if the colours do not determine levels: they lie on no curve, as in a photograph, or
        the curve returns to the same colour.
    """
    if (palette := _find_palette(_sample_pixels(image))) is None:
        return None
    # Each distinct colour is searched once.
    codes = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).view(np.uint32)
    colours, indices = np.unique(codes, return_inverse=True)
    features = _to_features(colours[:, None].view(np.uint8)[:, :3])
    colour_levels = _find_nearest(features, _to_features(palette))[1]
    levels = colour_levels.astype(np.uint8)[indices].reshape(image.shape[:2])
    if (cv2.absdiff(levels[1:], levels[:-1]) > _JUMP_LEVELS).mean() > _MAX_JUMP_FRACTION:
        return None
    return np.where(find_padding(image)[..., None], image, levels[..., None])
