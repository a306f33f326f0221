"""The adapter for a single-stage head."""

import warnings
from itertools import batched
from typing import Any

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from mmrotate.structures import RotatedBoxes
from torch import Tensor, nn

from act.errors import InputError
from act.models.head import DenseHead, DensePredictions, Losses
from act.models.stock.conversion import (
    Levels,
    build_stock_module,
    find_ignored_points,
    flatten_groups,
    sum_stock_losses,
    to_rotated_boxes,
)
from act.ops import make_cell_grid
from act.structures import IGNORED
from act.structures.batch import Detections, Targets

# The heads whose decoding `_decode_boxes` reproduces. A subclass may decode differently.
_DECODABLE_HEADS = {
    *("RetinaHead", "RotatedRetinaHead", "AngleBranchRetinaHead", "RotatedATSSHead"),
    *("RotatedFCOSHead", "RotatedRTMDetHead", "RotatedRTMDetSepBNHead"),
    *("R3RefineHead", "S2ARefineHead"),
}
_MIN_SIZE = 0.1  # in pixels. On the background, FCOS and RTMDet predict sizes of 0 or less

# MMRotate's own heads cause these warnings, so a user cannot act on them.
warnings.filterwarnings("ignore", "DeprecationWarning", module=r"mmdet\.models\.dense_heads")
warnings.filterwarnings("ignore", r"torch\.meshgrid: in an upcoming release")


def _compute_cell_centres(level: Tensor, stride: int) -> Tensor:
    """Return x and y (H·W, 2), in pixels, of the cells of `level` (B, C, H, W)."""
    return (make_cell_grid(level.shape[2], level.shape[3], level.device).view(-1, 2) + 0.5) * stride


def _decode_boxes(
    head: Any, priors: Tensor, deltas: Tensor, angle_codes: Tensor | None, shape: tuple[int, int]
) -> Tensor:
    """Decode boxes (N, 5) in an image of `shape`. Each tensor has one row for each prior."""
    if angle_codes is None:
        return get_box_tensor(head.bbox_coder.decode(priors, deltas, max_shape=shape))
    angles = head.angle_coder.decode(angle_codes, keepdim=True)
    if getattr(head, "use_encoded_angle", True):
        return _decode_boxes(head, priors, torch.cat([deltas[:, :4], angles], 1), None, shape)
    return torch.cat([_decode_boxes(head, priors, deltas, None, shape)[:, :4], angles], 1)


@MODELS.register_module()
class StockHead(DenseHead):
    """An adapter that makes a `DenseHead` of an MMRotate or MMDetection head.

    Its `outputs` are groups of one tensor per level: the class logits, the box deltas, and so on.
    Losses and decoding run in float32.

    Args:
        head: The config, with `train_cfg`, of a head that has `loss_by_feat` and `predict_by_feat`.
        stride: The stride of the neck's first feature map. The default is that of the head.
        angle: The angle convention of the head's target boxes: le90, le135 or oc.
        score_threshold, nms_iou, candidates: See `DenseHead`.
    """

    box_type = "rbox"  # of the target boxes, by MMRotate's name

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        head: dict[str, Any],
        stride: int | None = None,
        angle: str = "le90",
        score_threshold: float = 0.05,
        nms_iou: float = 0.1,
        candidates: int = 2000,
    ) -> None:
        super().__init__(score_threshold, nms_iou, candidates)
        self.head = build_stock_module(head, num_classes=num_classes, in_channels=in_channels)
        if not getattr(self.head, "exp_on_reg", True):
            # RTMDet weights a box's losses by its IoU, so an object whose initial boxes all have
            # negative sizes is never learnt. Its exponential variant starts at this size too.
            for layer in self.head.rtm_reg:
                nn.init.ones_(layer.bias)
        self.strides = [x_stride for x_stride, _ in self.head.prior_generator.strides]
        self.stride = stride or self.strides[0]
        self.levels = len(self.strides)
        self.angle_version = angle

    def forward(self, feature_maps: Levels) -> list[Tensor]:
        """Return the head's outputs: every level's scores, then every level's boxes, and so on."""
        return flatten_groups(self.head(tuple(feature_maps)))

    def _group_outputs(self, outputs: list[Tensor]) -> list[Levels]:
        return [list(levels) for levels in batched(outputs, self.levels)]

    def _make_image_metadata(self, logits: Levels) -> list[dict[str, Any]]:
        batch_size, _, height, width = logits[0].shape
        shape = (height * self.stride, width * self.stride)
        return [dict(img_shape=shape, pad_shape=shape, scale_factor=(1, 1))] * batch_size

    def _to_instances(self, targets: Targets, mask: Tensor) -> list[InstanceData]:
        """Convert the `targets` that `mask` (B, N) selects to MMDetection's type."""
        instances = []
        for boxes, classes, image_mask in zip(targets.boxes, targets.classes, mask, strict=True):
            regularised = RotatedBoxes(boxes[image_mask]).regularize_boxes(self.angle_version)
            converted = RotatedBoxes(regularised).convert_to(self.box_type)
            instances.append(InstanceData(bboxes=converted, labels=classes[image_mask]))
        return instances

    def _detach_ignored_cells(self, logits: Levels, targets: Targets) -> Levels:
        """Stop the gradient of the cells that overlap an ignored region and no labelled box.

        Most stock heads train such cells as background. `MaxIoUAssigner` does so even with an
        `ignore_iof_thr`, in an image without labelled boxes.
        """
        if not (targets.classes == IGNORED).any():
            return logits
        detached = []
        for level, stride in zip(logits, self.strides, strict=True):
            mask = find_ignored_points(_compute_cell_centres(level, stride), targets, stride / 2)
            detached.append(level.detach().where(mask.view_as(level[:, :1]), level))
        return detached

    def _compute_dense_losses(
        self, head: Any, groups: list[Levels], targets: Targets, **arguments: Any
    ) -> Losses:
        logits, *others = groups
        with torch.autocast(logits[0].device.type, enabled=False):
            terms = head.loss_by_feat(
                self._detach_ignored_cells(logits, targets),
                *others,
                self._to_instances(targets, targets.classes >= 0),
                self._make_image_metadata(logits),
                self._to_instances(targets, targets.classes == IGNORED),
                **arguments,
            )
        losses = sum_stock_losses(terms)
        # Distributed training needs every gradient, and without boxes FCOS skips its angle branch.
        zero = sum(level[:0].sum() for levels in others for level in levels)
        first_name = next(iter(losses))
        return losses | {first_name: losses[first_name] + zero}

    def loss(self, outputs: list[Tensor], targets: Targets) -> Losses:
        """Compute the head's losses, summed over levels and named without "loss_"."""
        return self._compute_dense_losses(self.head, self._group_outputs(outputs), targets)

    def _predict_instances(self, groups: list[Levels], config: ConfigDict) -> list[InstanceData]:
        metadata = self._make_image_metadata(groups[0])
        return self.head.predict_by_feat(
            *groups, batch_img_metas=metadata, cfg=config, with_nms=False
        )

    def candidates(self, outputs: list[Tensor], threshold: float) -> list[Detections]:
        """Return each image's detections that score at least `threshold`, before NMS."""
        count = self.max_candidates
        config = ConfigDict(score_thr=threshold, nms_pre=count, max_per_img=count, nms=None)
        with torch.autocast(outputs[0].device.type, enabled=False):
            results = self._predict_instances(self._group_outputs(outputs), config)
        candidates = []
        for result in results:
            boxes = to_rotated_boxes(result.bboxes)
            is_kept = (result.scores >= threshold) & (boxes[:, 2:4] > 0).all(1)
            candidates.append(Detections(boxes, result.scores, result.labels).select(is_kept))
        return candidates

    def _decode_positions(
        self, head: Any, groups: list[Levels], priors: Tensor | None = None
    ) -> DensePredictions:
        """Decode `head`'s output `groups` on `priors` (B, P, values), by default its own."""
        if type(head).__name__ not in _DECODABLE_HEADS:
            raise InputError(
                "`act export` and the dense baselines need a prediction at every position, which "
                f"a detector with {type(head).__name__} does not give: use a single-stage config, "
                "such as stock/rtmdet_r"
            )
        batch_size, prior_count = len(groups[0][0]), head.num_base_priors
        levels = list(zip(groups[0], self.strides, strict=True))
        points = torch.cat([_compute_cell_centres(level, stride) for level, stride in levels])
        strides = torch.cat([torch.full_like(level[0, 0], s).flatten() for level, s in levels])
        points, strides = (values.repeat_interleave(prior_count, 0) for values in (points, strides))
        if priors is None:
            sizes = [level.shape[2:] for level in groups[0]]
            grids = head.prior_generator.grid_priors(sizes, device=points.device)
            priors = torch.cat(list(map(get_box_tensor, grids))).expand(batch_size, -1, -1)

        logits, deltas, *others = (
            torch.cat([level.flatten(2) for level in group], 2).mT.reshape(
                batch_size, len(points), -1
            )
            for group in groups
        )
        if head.training and getattr(head, "norm_on_bbox", False):
            deltas = deltas * strides[:, None]  # FCOS does this only in evaluation mode
        angle_codes = others.pop(0).flatten(0, 1) if hasattr(head, "angle_coder") else None
        shape = self._make_image_metadata(groups[0])[0]["img_shape"]
        boxes = _decode_boxes(head, priors.flatten(0, 1), deltas.flatten(0, 1), angle_codes, shape)
        scores = logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(2)[..., :-1]
        for centreness in others:
            scores = scores * centreness.sigmoid()
        return DensePredictions(boxes.view(batch_size, -1, 5), scores, points, strides)

    def positions(self, outputs: list[Tensor]) -> DensePredictions:
        """Decode the prediction of every anchor or point."""
        return self._decode_positions(self.head, self._group_outputs(outputs))

    def dense(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return every position's box and scores. A box that `candidates` would drop scores 0."""
        boxes, scores = super().dense(outputs)
        centres, sizes, angles = boxes[..., :2], boxes[..., 2:4], boxes[..., 4:]
        has_area = (sizes[..., :1] > 0) & (sizes[..., 1:] > 0)
        return torch.cat([centres, sizes.clamp(min=_MIN_SIZE), angles], 2), scores * has_area
