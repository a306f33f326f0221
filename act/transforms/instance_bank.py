"""TG-CMIA's bank of tail-class instances, cropped from the labelled pairs."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from act.ops import match_one_to_one, to_box_frame
from act.structures import Labels, Pair
from act.structures.size import Size, get_image_size
from act.transforms.deferred import PastedPixels


@dataclass(frozen=True)
class BankInstance:
    """An instance in both modalities. One window crops both, which preserves their offset.

    Attributes:
        size: The window's (width, height).
        labels: The RGB box and the IR box, in pixels of the window.
        pixels: The pixels that the boxes' feathered masks cover, in the window.
    """

    size: Size
    labels: Labels
    pixels: PastedPixels


def find_tail_classes(counts: np.ndarray) -> list[int]:
    """Return the indices of the classes whose box count is under half of the highest."""
    return np.flatnonzero(counts < counts.max() / 2).tolist()


def match_instances(rgb: Labels, ir: Labels, radius: float) -> np.ndarray:
    """Match RGB and IR boxes one to one, the nearest first.

    Two boxes can match if they have the same class, and their centres are less than
    `radius`·max(w, h) of the RGB box apart.

    Returns:
        The RGB index and the IR index of each match, (N, 2).
    """
    distances = np.linalg.norm(rgb.boxes[:, None, :2] - ir.boxes[:, :2], axis=-1)
    proximity = 1 - distances / (radius * rgb.boxes[:, 2:4].max(1, keepdims=True))
    affinity = torch.from_numpy(proximity * (rgb.classes[:, None] == ir.classes))
    return match_one_to_one(affinity).nonzero().numpy()


def make_feathered_mask(box: np.ndarray, width: int, height: int, feather: float) -> np.ndarray:
    """Return a mask (height, width): 1 in the rotated `box`, and 0 from `feather` pixels out."""
    points = torch.from_numpy(np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1) + 0.5)
    along_w, along_h = to_box_frame(points, torch.from_numpy(box))
    distances = torch.maximum(along_w.abs() - float(box[2]) / 2, along_h.abs() - float(box[3]) / 2)
    return (1 - distances / feather).clamp(0, 1).float().numpy()


def _make_instance(patches: np.ndarray, labels: Labels, feather: float) -> BankInstance:
    """Return the instance of two `patches`, (2, H, W, 3), and their boxes."""
    size = get_image_size(patches[0])
    masks = np.stack([make_feathered_mask(box, *size, feather) for box in labels.boxes])
    modality, y, x = indices = np.nonzero(masks)
    coordinates = np.column_stack([modality, x, y]).astype(np.int16)
    return BankInstance(size, labels, PastedPixels(coordinates, patches[indices], masks[indices]))


def _extract_instances(
    pair: Pair, tail: Collection[int], radius: float, feather: float
) -> Iterator[BankInstance]:
    rgb_labels = pair.rgb_labels[np.isin(pair.rgb_labels.classes, list(tail))]
    for rgb_index, ir_index in match_instances(rgb_labels, pair.ir_labels, radius):
        labels = rgb_labels[rgb_index : rgb_index + 1] + pair.ir_labels[ir_index : ir_index + 1]
        corners = labels.corners.reshape(-1, 2)
        if (corners < 0).any() or (corners > pair.size).any():
            continue  # truncated by the image border
        left, top = np.maximum(np.floor(corners.min(0) - feather), 0).astype(int)
        right, bottom = np.minimum(np.ceil(corners.max(0) + feather), pair.size).astype(int)
        labels = labels.apply_translation(-left, -top)
        window = np.s_[top:bottom, left:right]
        yield _make_instance(np.stack([pair.rgb[window], pair.ir[window]]), labels, feather)


class InstanceBank:
    """The instances of the `tail` classes in `pairs`, sampled by inverse class frequency.

    Args:
        pairs: Labelled pairs.
        tail: Class indices.
        radius: See `match_instances`.
        feather: The width of each mask's soft edge, in pixels.
    """

    def __init__(
        self, pairs: Iterable[Pair], tail: Collection[int], radius: float, feather: float
    ) -> None:
        self.instances = [
            instance
            for pair in pairs
            for instance in _extract_instances(pair, tail, radius, feather)
        ]
        classes = np.array([instance.labels.classes[0] for instance in self.instances], int)
        weights = 1 / np.bincount(classes)[classes]
        self.cumulative_probabilities = np.cumsum(weights / weights.sum())[:-1]

    def __len__(self) -> int:
        return len(self.instances)

    def sample_instance(self, rng: np.random.Generator) -> BankInstance:
        """Draw one instance. Every class in the bank is equally likely."""
        return self.instances[self.cumulative_probabilities.searchsorted(rng.random(), "right")]
