"""A training batch before its pixels are computed: what a loader worker returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from act.datasets.roi_sampler import DeferredRoIs
from act.errors import InputError
from act.structures import Pair
from act.structures.batch import PairBatch, RoIBatch, TrainingBatch, map_tensors
from act.transforms.deferred import DeferredPair
from act.transforms.planning import ResidentOffsets, plan_images
from act.transforms.rendering import ImagePlan
from act.transforms.windows import ResidentImages

_MIN_BOX_COUNT = 4


@dataclass(frozen=True)
class BatchPlan:
    """A batch's labels, and the plans of its images.

    Attributes:
        template: The batch, whose images are empty tensors.
        image_plans: The plans, whose views are in the order of the fields that `template` has.
    """

    template: TrainingBatch
    image_plans: list[ImagePlan]

    def pin_memory(self) -> "BatchPlan":
        """Return the plan with its tensors in pinned memory. `DataLoader` calls this."""
        image_plans = [
            replace(plan, windows=plan.windows.pin_memory())
            if isinstance(plan.windows, torch.Tensor)
            else plan
            for plan in self.image_plans
        ]
        return BatchPlan(map_tensors(torch.Tensor.pin_memory, self.template), image_plans)

    def render(
        self, device: torch.device, resident_images: ResidentImages | None = None
    ) -> TrainingBatch:
        """Compute the batch on `device`, without waiting for it."""
        views = (
            view for plan in self.image_plans for view in plan.render_views(device, resident_images)
        )
        return TrainingBatch._make(
            part and part._replace(**dict(zip(("rgb", "ir"), next(views), strict=True)))
            for part in self.template.to(device)
        )


def _remove_pixels(deferred_pairs: Sequence[DeferredPair]) -> list[Pair]:
    """Return the transformed pairs with images of no channels, which still have a size."""
    images = (np.empty((*pair.size[::-1], 0), np.uint8) for pair in deferred_pairs)
    return [pair.to_pair(image, image) for pair, image in zip(deferred_pairs, images, strict=True)]


def _stack_padded(pairs: Sequence[Pair]) -> PairBatch:
    """Collate `pairs`, padded to a box count that is a power of two, so that shapes recur."""
    counts = (len(labels) for pair in pairs for labels in (pair.rgb_labels, pair.ir_labels))
    return PairBatch.stack(pairs, 1 << (max(_MIN_BOX_COUNT, *counts) - 1).bit_length())


def _stack_views(weak: Sequence[Pair], strong: Sequence[Pair]) -> tuple[PairBatch, PairBatch]:
    weak_matrices = [pair.source_matrix for pair in weak]
    if not np.array_equal(weak_matrices, [pair.source_matrix for pair in strong]):
        raise InputError(
            "weak_view and strong_view must not move pixels: move the geometric transform to "
            "train_dataloader.dataset.geometry"
        )
    return _stack_padded(weak), _stack_padded(strong)


def collate_batch(
    labelled: Sequence[DeferredPair],
    views: tuple[Sequence[DeferredPair], Sequence[DeferredPair]] | None,
    rois: DeferredRoIs | None,
    resident_offsets: ResidentOffsets | None,
) -> BatchPlan:
    """Collate the `labelled` pairs, the weak and strong `views`, and the RoI crops."""
    template = TrainingBatch(_stack_padded(_remove_pixels(labelled)))
    groups: list[Sequence[Sequence[DeferredPair]]] = [[labelled]]
    if views:
        weak, strong = _stack_views(*map(_remove_pixels, views))
        template = template._replace(weak=weak, strong=strong)
        # The views are resampled together, unless a custom transform has computed one's pixels.
        has_common_sources = all(a.source is b.source for a, b in zip(*views, strict=True))
        groups += [views] if has_common_sources else [[view] for view in views]
    if rois:
        no_pixels = torch.empty(0)
        template = template._replace(rois=RoIBatch(no_pixels, no_pixels, rois.classes, rois.deltas))
        groups.append([rois.crops])
    return BatchPlan(template, [plan_images(group, resident_offsets) for group in groups])
