"""Collating the recorded transforms of deferred pairs into an `ImagePlan`, on the host."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from act.structures import Pair
from act.structures.pair import make_affine
from act.structures.size import Size
from act.transforms.deferred import DeferredPair, PastedPixels
from act.transforms.rendering import ImagePlan, OperationGroup
from act.transforms.windows import copy_windows, find_windows, locate_windows

_MIN_BILINEAR_SCALE = 0.75  # below it, bilinear sampling aliases
type ResidentOffsets = Mapping[str, tuple[int, int]]


def _resize_source(pair: DeferredPair, window: Sequence[int], scale: np.ndarray) -> DeferredPair:
    """Return an equivalent of `pair`, whose source is only `window`, resized by `scale` (x, y)."""
    left, top, right, bottom = window
    source, matrix = pair.source, make_affine(x=-left, y=-top)
    rgb, ir = (image[top:bottom, left:right] for image in (source.rgb, source.ir))
    crop = Pair(source.stem, ir if source.rgb is source.ir else rgb, ir)
    if pair.pastes:
        (crop,) = compute_pairs([DeferredPair(source, crop.size, matrix, pastes=pair.pastes)])
    size = [max(round(length), 1) for length in (scale * crop.size).tolist()]
    matrix = pair.matrix @ make_affine(crop.size[0] / size[0], crop.size[1] / size[1], left, top)
    return pair._replace(
        source=crop.apply_resize(*size), matrix=matrix, pastes=(), is_decoded=False
    )


def _resize_sources(pairs: Sequence[DeferredPair]) -> list[DeferredPair]:
    """Apply each `source_scale`, and shrink any window that would alias or be large to transfer."""
    matrices = np.array([pair.matrix for pair in pairs])
    scales = np.linalg.norm(matrices[:, :2, :2], axis=1)
    scales[scales.max(1) >= _MIN_BILINEAR_SCALE] = 1
    for scale, pair in zip(scales, pairs, strict=True):
        if pair.source_scale:
            scale.fill(pair.source_scale)
    windows = find_windows(matrices, pairs[0].size, margin=0.5 / scales + (scales > 1))
    sizes = np.array([pair.source.size for pair in pairs])
    starts = windows[:, :2].clip(0, sizes - 1)
    windows = np.concatenate([starts, windows[:, 2:].clip(starts + 1, sizes)], 1)
    return [
        _resize_source(pair, window, scale) if is_resized else pair
        for pair, window, scale, is_resized in zip(
            pairs, windows.tolist(), scales, (scales != 1).any(1), strict=True
        )
    ]


def _compute_padded_windows(pairs: Sequence[DeferredPair], matrices: np.ndarray) -> np.ndarray:
    """Return the `windows` argument of `copy_windows`."""
    sizes = np.array([pair.source.size for pair in pairs])
    windows, bounds = (find_windows(matrices, pairs[0].size, margin) for margin in (0.5, 0))
    # The edge of an enlarged image must not be interpolated with padding that is out of view.
    is_inside = ((bounds[:, :2] >= 0) & (bounds[:, 2:] <= sizes)).all(1)
    is_replicated = is_inside | [pair.replicates_border for pair in pairs]
    starts, ends = np.minimum(windows[:, :2], sizes - 1), np.maximum(windows[:, 2:], 1)
    return np.column_stack([starts, ends, is_replicated])


def _collate_pastes(
    pairs: Sequence[DeferredPair], windows: np.ndarray, canvas_size: Size
) -> PastedPixels | None:
    pastes = [(index, paste) for index, pair in enumerate(pairs) for paste in pair.pastes]
    if not pastes:
        return None
    pair_indices, chunks = zip(*pastes, strict=True)
    coordinates, colours, opacities = map(np.concatenate, zip(*chunks, strict=True))
    pair_index = np.repeat(pair_indices, [len(chunk.opacities) for chunk in chunks])
    (modality, x, y), (width, height) = coordinates.T, canvas_size
    x, y = x - windows[:, 0].take(pair_index), y - windows[:, 1].take(pair_index)
    (visible,) = np.nonzero((x >= 0) & (x < width) & (y >= 0) & (y < height))
    indices = ((modality * len(pairs) + pair_index) * height + y) * width + x
    # Where two soft edges overlap, the first is kept: a GPU would write duplicates in any order.
    indices, first = np.unique(indices[visible], return_index=True)
    selected = visible[first]
    return PastedPixels(indices, colours.take(selected, 0), opacities[selected])


def _group_operations(pairs: Sequence[DeferredPair]) -> list[OperationGroup]:
    """Join the operations that have the same index and function in several pairs."""
    groups = defaultdict(list)
    for pair_index, pair in enumerate(pairs):
        for operation_index, operation in enumerate(pair.operations):
            if operation:
                function, parameters, modality, input_modality = operation
                modalities = modality if input_modality is None else input_modality, modality
                indices = [index * len(pairs) + pair_index for index in modalities]
                groups[operation_index, len(parameters), function].append((*indices, parameters))
    collated = []
    for key in sorted(groups, key=lambda key: key[0]):
        inputs, outputs, rows = zip(*groups[key], strict=True)
        collated.append(OperationGroup(key[2], inputs, outputs, np.array(rows, np.float32)))
    return collated


def plan_images(
    views: Sequence[Sequence[DeferredPair]], resident_offsets: ResidentOffsets | None = None
) -> ImagePlan:
    """Return the plan of `views`: lists of pairs of one size, that differ only in `operations`.

    Args:
        resident_offsets: The `offsets` of the `ResidentImages` that rendering will have.
    """
    pairs = _resize_sources(views[0])
    size, sources = pairs[0].size, [pair.source for pair in pairs]
    matrices = np.array([pair.matrix for pair in pairs])
    windows = _compute_padded_windows(pairs, matrices)
    width, height = (windows[:, 2:4] - windows[:, :2]).max(0).tolist()

    to_canvas = (np.linalg.inv(matrices) @ make_affine(x=0.5, y=0.5))[:, :2]
    to_canvas[..., 2] -= windows[:, :2]
    is_exact = (width, height) == size and np.allclose(np.abs(to_canvas[..., :2]), np.eye(2))
    to_canvas = to_canvas * [[2 / width], [2 / height]] - (0, 0, 1)

    offsets = resident_offsets or {}
    is_resident = all(pair.is_decoded and pair.source.stem in offsets for pair in pairs)
    return ImagePlan(
        size,
        locate_windows(sources, windows, offsets)
        if is_resident
        else copy_windows(sources, windows, (width, height)),
        (width, height),
        _collate_pastes(pairs, windows, (width, height)),
        np.tile(to_canvas.astype(np.float32), (2, 1, 1)),
        is_exact,
        [_group_operations(view) for view in views],
    )


def compute_pairs(pairs: Sequence[DeferredPair]) -> list[Pair]:
    """Compute the pixels of `pairs`, which may differ in size, on the CPU."""
    images = [(pair.source.rgb, pair.source.ir) for pair in pairs]
    indices_by_size = defaultdict(list)
    for index, pair in enumerate(pairs):
        if pair.pastes or any(pair.operations) or not pair.has_source_geometry:
            indices_by_size[pair.size].append(index)
    for indices in indices_by_size.values():
        plan = plan_images([[pairs[index] for index in indices]])
        (view,) = plan.render_views(torch.device("cpu"))
        for index, rgb, ir in zip(indices, *view.permute(0, 1, 3, 4, 2).numpy(), strict=True):
            images[index] = rgb, ir
    return [pair.to_pair(*pixels) for pair, pixels in zip(pairs, images, strict=True)]
