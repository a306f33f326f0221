"""The RoI crops that the refinement head, `CloseUpHead`, is trained on."""

import math
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from mmrotate.registry import TRANSFORMS
from torch import Tensor

from act.datasets.box_sampler import (
    BACKGROUND,
    BoxSample,
    build_hard_negative_sampler,
    build_object_sampler,
    build_proposal_sampler,
)
from act.datasets.image_cache import ImageCache
from act.datasets.sampler import SamplingState
from act.errors import InputError
from act.ops.roi_crop import (
    compute_crop_squares,
    encode_roi_deltas,
    to_long_edge,
)
from act.structures import Labels, Pair
from act.structures.pair import select_modalities
from act.structures.size import Size
from act.transforms.collisions import has_collision
from act.transforms.compose import Compose
from act.transforms.deferred import DeferredPair
from act.transforms.pipeline import apply_transforms

# The standard deviations of a RoI's jitter: x and y in box lengths, log scale, angle in radians.
_JITTER_STD = 0.05, 0.05, 0.12, 0.12
_MAX_BACKGROUND_ATTEMPTS = 8
_MIN_ZOOM = 0.5  # of a crop relative to its resized source, which bounds the window's size


class DeferredRoIs(NamedTuple):
    """The crops of a `RoIBatch` before their pixels are computed, and its other fields."""

    crops: list[DeferredPair]
    classes: Tensor
    deltas: Tensor


def _jitter_boxes(boxes: Tensor, rng: np.random.Generator) -> Tensor:
    """Perturb long-edge `boxes` (N, 5) by about the error of a dense head."""
    noise = torch.from_numpy(rng.normal(0, _JITTER_STD, (len(boxes), 4)))
    centres = boxes[:, :2] + noise[:, :2] * boxes[:, 2:3]
    return torch.cat([centres, boxes[:, 2:4] * noise[:, 2:3].exp(), boxes[:, 4:] + noise[:, 3:]], 1)


def _compute_crop_matrices(rois: Tensor, width: int, height: int) -> np.ndarray:
    """Return the affine maps (N, 3, 3) from the frame of `rois` (N, 5) to each one's crop."""
    x, y, extent, _, angle = compute_crop_squares(rois).numpy().T
    cos, sin = width / extent * (np.cos(angle), np.sin(angle))
    rows = [
        [cos, sin, width / 2 - cos * x - sin * y],
        [-sin, cos, height / 2 + sin * x - cos * y],
        np.outer((0, 0, 1), np.ones_like(x)),
    ]
    return np.array(rows).transpose(2, 0, 1)


@TRANSFORMS.register_module()
class CutCloseUps:
    """The RoI crop sampler: a batch's crops around jittered objects and background boxes.

    `TrainingBatches` supplies the keyword-only arguments.

    Args:
        scale: The scale at which the detector sees whole pairs, so that crops are equally sharp.
        labelled: The number of crops of labelled objects.
        model_labelled: The number of crops of `ScoutUnlabelled`'s crop proposals, after burn-in.
        background: The number of background crops. They are random boxes until `MineFalseAlarms`
            has mined hard negatives.
        balance: See `build_object_sampler`.
        view: The configs of each crop's photometric transforms.
        vertical_flip: Whether half of the crops are also flipped top to bottom, for nadir views.
        image_cache: The images of the training pairs.
        labels: The RGB and the IR labels of the labelled pairs, by stem.
        state: The crop proposals and hard negatives.
        modalities: The detector's modalities. Crops show no other.
        crop_size: The width and the height of a crop.
        crops_per_pair: The number of consecutive crops from one pair.
    """

    def __init__(
        self,
        scale: float,
        labelled: int = 10,
        model_labelled: int = 8,
        background: int = 6,
        balance: float = 0.75,
        view: Sequence[dict[str, Any]] = (),
        vertical_flip: bool = False,
        *,
        image_cache: ImageCache,
        labels: Mapping[str, tuple[Labels, Labels]],
        state: SamplingState,
        modalities: Sequence[str],
        crop_size: Size,
        crops_per_pair: int,
    ) -> None:
        if labelled < 2:
            raise InputError(
                f"train_dataloader.dataset.closeups.labelled must be at least 2, got {labelled}"
            )
        self.scale = scale
        self.labelled_count = labelled
        self.proposal_count = model_labelled
        self.background_count = background
        self.balance = balance
        self.view = Compose(view)
        self.vertical_flip = vertical_flip
        self.image_cache = image_cache
        self.labels = labels
        self.state = state
        self.modalities = modalities
        self.crop_size = crop_size
        self.crops_per_pair = crops_per_pair
        ir_labels = {stem: ir for stem, (_, ir) in labels.items()}
        self._object_sampler = build_object_sampler(ir_labels, balance)

    def __call__(self, rng: np.random.Generator, use_crop_proposals: bool) -> DeferredRoIs:
        """Return the crops of labelled objects, then of background, then of crop proposals."""
        samples = self._sample_rois(rng, use_crop_proposals)
        # Boxes are jittered in the frame of the resized and mirrored image.
        is_flipped = rng.random((len(samples), 2)) < (0.5, 0.5 * self.vertical_flip)
        signs = np.where(is_flipped, -1, 1)
        factors = np.column_stack([self.scale * signs, self.scale * abs(signs), signs.prod(1)])
        boxes = to_long_edge(torch.from_numpy(factors * [sample.box for sample in samples]))
        rois = _jitter_boxes(boxes, rng)
        matrices = _compute_crop_matrices(rois, *self.crop_size)
        matrices[..., :2] *= factors[:, None, :2]
        crops = list(map(self._defer_crop, samples, matrices))
        return DeferredRoIs(
            apply_transforms(self.view.transforms, crops, [rng] * len(crops)),
            torch.tensor([sample.class_index for sample in samples]),
            encode_roi_deltas(rois, boxes)[: self.labelled_count].float(),
        )

    def _sample_rois(self, rng: np.random.Generator, use_crop_proposals: bool) -> list[BoxSample]:
        negative_sampler = self.state.get_derived(build_hard_negative_sampler)
        proposal_sampler = self.state.get_derived(build_proposal_sampler, self.balance)
        per_pair = self.crops_per_pair
        objects = self._object_sampler.sample_boxes(self.labelled_count, rng, per_pair)
        background = negative_sampler.sample_boxes(self.background_count, rng, per_pair)
        if not background:
            for index in rng.integers(self.labelled_count, size=self.background_count):
                background += self._sample_background(objects[index], rng)
        proposal_count = self.proposal_count if use_crop_proposals else 0
        proposals = proposal_sampler.sample_boxes(proposal_count, rng, per_pair)
        return objects + background + proposals

    def _sample_background(self, template: BoxSample, rng: np.random.Generator) -> list[BoxSample]:
        """Return at most one box of `template`'s shape, in its pair, that overlaps no label."""
        _, ir = self.image_cache.load_images(template.stem)
        boxes = np.tile(template.box, (_MAX_BACKGROUND_ATTEMPTS, 1))
        boxes[:, :2] = rng.random((_MAX_BACKGROUND_ATTEMPTS, 2)) * ir.shape[1::-1]
        labelled = [box for labels in self.labels[template.stem] for box in labels.boxes.tolist()]
        free_boxes = (box for box in boxes if not has_collision(box.tolist(), labelled))
        return [BoxSample(template.stem, box, BACKGROUND) for box in islice(free_boxes, 1)]

    def _defer_crop(self, sample: BoxSample, matrix: np.ndarray) -> DeferredPair:
        """Return the crop that `matrix` selects. As at inference, its source is resized first."""
        rgb, ir = select_modalities(self.modalities, *self.image_cache.load_images(sample.stem))
        return DeferredPair(
            Pair(sample.stem, rgb, ir),
            self.crop_size,
            matrix,
            is_decoded=len(self.modalities) == 2,
            source_scale=min(self.scale, math.hypot(*matrix[0, :2]) / _MIN_ZOOM),
            replicates_border=True,
        )
