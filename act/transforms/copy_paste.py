"""TG-CMIA's copy-paste augmentation: pasting the bank's instances into labelled pairs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from mmrotate.registry import TRANSFORMS

from act.errors import InputError
from act.structures import Labels, Pair
from act.structures.scene_prior import ScenePrior
from act.transforms.collisions import Box, has_collision
from act.transforms.deferred import DeferredPair, PastedPixels
from act.transforms.instance_bank import BankInstance, InstanceBank, find_tail_classes
from act.transforms.pipeline import DeferredTransform
from act.transforms.tail_names import find_tail_indices

_MAX_PLACEMENT_ATTEMPTS = 8


class Placement(NamedTuple):
    """An instance, and the pixel of a pair's source at which its window starts."""

    instance: BankInstance
    left: int
    top: int

    @property
    def boxes(self) -> list[Box]:
        """The RGB box and the IR box, in pixels of the source."""
        boxes = self.instance.labels.boxes.tolist()
        return [(x + self.left, y + self.top, *shape) for x, y, *shape in boxes]


def compute_opacities(prior: ScenePrior, min_opacity: float) -> tuple[float, float]:
    """Return the RGB and the IR opacity: each modality's reliability relative to the higher one.

    So an instance is opaque in at least one modality, and in neither below `min_opacity`.
    """
    reliabilities = np.array([prior.rgb_reliability, prior.ir_reliability]) + 1e-6
    rgb, ir = np.maximum(reliabilities / reliabilities.max(), min_opacity)
    return float(rgb), float(ir)


def paste_instances(
    pair: DeferredPair, placements: Sequence[Placement], opacities: tuple[float, float]
) -> DeferredPair:
    """Blend each instance's two patches into `pair.source`, and add their boxes to its labels."""
    modality_opacities = np.array(opacities, np.float32)
    pastes, source = list(pair.pastes), pair.source
    rgb_labels, ir_labels = source.rgb_labels, source.ir_labels
    for instance, left, top in placements:
        coordinates, colours, mask = instance.pixels
        mask = mask * modality_opacities.take(coordinates[:, 0])
        pastes.append(PastedPixels(coordinates + np.array([0, left, top]), colours, mask))
        labels = instance.labels.apply_translation(left, top)
        rgb_labels, ir_labels = rgb_labels + labels[:1], ir_labels + labels[1:]
    source = replace(source, rgb_labels=rgb_labels, ir_labels=ir_labels)
    return pair._replace(source=source, pastes=tuple(pastes))


def _sample_placements(
    pair: DeferredPair, instance: BankInstance, occupancy: np.ndarray, rng: np.random.Generator
) -> Iterator[Placement]:
    """Yield candidate placements of `instance` inside `pair`, which is at most cropped.

    The instance's centre lies in a cell that is drawn in proportion to `occupancy` (2, 2).
    """
    cumulative_weights = (occupancy.ravel().astype(np.float64) + 1e-9).cumsum()
    draws = rng.random(_MAX_PLACEMENT_ATTEMPTS) * cumulative_weights[-1]
    cells = cumulative_weights.searchsorted(draws).tolist()
    cell_offsets = rng.random((_MAX_PLACEMENT_ATTEMPTS, 2)).tolist()
    (width, height), (crop_left, crop_top) = pair.size, pair.offset or (0, 0)
    centre_x, centre_y = instance.labels.boxes[1, :2].tolist()
    for cell, (x, y) in zip(cells, cell_offsets, strict=True):
        left = round((cell % 2 + x) / 2 * width - centre_x)
        top = round((cell // 2 + y) / 2 * height - centre_y)
        if 0 <= left <= width - instance.size[0] and 0 <= top <= height - instance.size[1]:
            yield Placement(instance, crop_left + left, crop_top + top)


@TRANSFORMS.register_module()
class ComposeTailPairs(DeferredTransform):
    """Copy-paste of tail classes: Text-Guided Cross-Modal Instance Augmentation (TG-CMIA).

    Args:
        tail: Class names. See `resolve_tail_classes` for the default.
        probability: The probability that a pair gets any instance.
        count: The minimum and the maximum number of pasted instances.
        night_extra: The maximum number of additional instances in a night scene.
        radius: See `match_instances`.
        feather: The width of the mask's soft edge, in pixels.
        floor: The minimum opacity. See `compute_opacities`.
    """

    def __init__(
        self,
        tail: Sequence[str] | None = None,
        probability: float = 0.8,
        count: Sequence[int] = (1, 4),
        night_extra: int = 1,
        radius: float = 0.6,
        feather: float = 2.0,
        floor: float = 0.5,
    ) -> None:
        self.tail_names = tail
        self.probability = probability
        self.count_range = count
        self.max_night_extra_count = night_extra
        self.match_radius = radius
        self.feather = feather
        self.min_opacity = floor
        self.bank = InstanceBank([], [], radius, feather)

    def resolve_tail_classes(
        self,
        class_names: Sequence[str],
        labels: Iterable[Labels],
        default_tail: Sequence[str] | None = None,
    ) -> list[int]:
        """Return the class indices of `tail`, or of `default_tail`, or else of rare `labels`.

        This needs no images, so a caller can load only the pairs that show these classes.
        """
        if tail_names := self.tail_names or default_tail:
            return find_tail_indices(tail_names, class_names)
        classes = np.concatenate([pair_labels.objects.classes for pair_labels in labels])
        return find_tail_classes(np.bincount(classes, minlength=len(class_names)))

    def fill_bank(self, pairs: Iterable[Pair], tail_classes: Collection[int]) -> None:
        """Replace the bank by the instances of `tail_classes` in the labelled `pairs`."""
        self.bank = InstanceBank(pairs, tail_classes, self.match_radius, self.feather)

    def accepts(self, pair: DeferredPair) -> bool:
        """Return whether `pair` is at most cropped, as instances are pasted into its source."""
        return pair.offset is not None and not any(pair.operations)

    def record(self, pair: DeferredPair, rng: np.random.Generator) -> DeferredPair:
        """Paste instances into free regions of `pair`, as its scene prior directs."""
        prior = pair.prior
        if prior is None:
            raise InputError(
                "ComposeTailPairs needs a scene prior: set train_dataloader.dataset.prior"
            )
        if not self.bank or rng.random() >= self.probability:
            return pair
        count = rng.integers(self.count_range[0], self.count_range[1], endpoint=True)
        count += rng.integers(self.max_night_extra_count if prior.night else 0, endpoint=True)
        source = pair.source
        boxes = source.rgb_labels.boxes.tolist() + source.ir_labels.boxes.tolist()
        placements = []
        for _ in range(count):
            instance = self.bank.sample_instance(rng)
            for placement in _sample_placements(pair, instance, prior.occupancy, rng):
                if not any(has_collision(box, boxes, self.feather) for box in placement.boxes):
                    placements.append(placement)
                    boxes += placement.boxes
                    break
        return paste_instances(pair, placements, compute_opacities(prior, self.min_opacity))
