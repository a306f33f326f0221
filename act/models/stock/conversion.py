"""Building a library's modules, and converting its outputs and ACT's targets."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.config import ConfigDict
from mmrotate.registry import MODELS
from mmrotate.structures import hbox2rbox, qbox2rbox
from torch import Tensor

from act.models.head import Losses
from act.registry import register_all_components
from act.structures import IGNORED
from act.structures.batch import PADDING, Targets

type Levels = Sequence[Tensor]  # one tensor for each pyramid level, finest first


def build_stock_module(config: Mapping[str, Any], **arguments: Any) -> Any:
    """Build a library's module from `config` and `arguments`, and initialise its weights."""
    register_all_components()
    module = MODELS.build(ConfigDict({**config, **arguments}))
    disabled_level = logging.root.manager.disable
    logging.disable(max(disabled_level, logging.INFO))  # `init_weights` logs every tensor
    try:
        module.init_weights()
    finally:
        logging.disable(disabled_level)
    return module


def flatten_groups(groups: Iterable[Levels]) -> list[Tensor]:
    return [level.float() for levels in groups for level in levels]


def sum_stock_losses(terms: Mapping[str, Any]) -> Losses:
    """Sum each loss over its levels, and drop "loss_" from its name. Accuracies are omitted."""
    losses = {}
    for name, term in terms.items():
        if "loss" in name:
            # MMEngine takes the mean too: some losses have one value per box.
            means = [level.mean() for level in (term if isinstance(term, list) else [term])]
            losses[name.replace("loss_", "")] = torch.stack(means).sum()
    return losses


def to_rotated_boxes(boxes: Any) -> Tensor:
    """Convert a library's axis-aligned, rotated or quadrilateral boxes to (N, 5)."""
    boxes = get_box_tensor(boxes)
    convert = {4: hbox2rbox, 8: qbox2rbox}.get(boxes.shape[-1])
    return convert(boxes) if convert else boxes


def find_ignored_points(points: Tensor, targets: Targets, margin: float = 0) -> Tensor:
    """Return a mask (B, P) of the `points` (P, 2) in an ignored region and in no labelled box.

    Every box is first extended by `margin` pixels on each side.
    """
    centres, sizes, angles = targets.boxes.split([2, 2, 1], -1)
    boxes = torch.cat([centres, sizes + 2 * margin, angles], -1)
    labelled = Targets(boxes, torch.where(targets.classes >= 0, IGNORED, PADDING))
    return Targets(boxes, targets.classes).is_ignored(points) & ~labelled.is_ignored(points)
