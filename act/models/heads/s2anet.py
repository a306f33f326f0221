"""The S²A-Net head: it refines each anchor, aligns the features to it, and predicts again."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmrotate.registry import MODELS
from mmrotate.structures import RotatedBoxes
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from act.models.head import (
    DenseHead,
    DensePredictions,
    Losses,
    select_padded_candidates,
    select_pseudo_labels,
)
from act.ops import (
    align_conv,
    make_cell_grid,
    pairwise_iou,
    pool_rotations,
    rotate_filters,
    rotate_vectors,
    to_box_frame,
)
from act.ops.convolutions import ROTATION_COUNT
from act.structures.batch import Detections, Targets

# The channels of a stage's output at one position.
_ANCHOR = slice(0, 5)
_DELTAS = slice(5, 10)
_LOGITS = slice(10, None)
_MAX_LOG_SCALE = math.log(1000 / 16)  # of w and h in one stage, as in MMRotate
_INITIAL_CLASS_BIAS = -math.log(99)  # a probability of 0.01


def assign_anchors(
    anchors: Tensor, targets: Targets, positive_iou: float, negative_iou: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Assign each of the `anchors` (B, P, 5) to the object with which it has the highest IoU.

    An object that overlaps any anchor gets its best one as a positive, whatever their IoU. An
    anchor whose centre is in an ignored region is never negative.

    Returns:
        Each (B, P): the object's index, whether the anchor is positive, and whether it is negative.
    """
    ious = pairwise_iou(anchors, targets.boxes, where=targets.classes[:, None] >= 0)
    max_ious, object_indices = ious.max(-1)
    is_best_anchor = (ious == ious.amax(1, keepdim=True)) & (ious > 0)
    is_forced = is_best_anchor.any(-1)
    object_indices = torch.where(is_forced, (ious * is_best_anchor).argmax(-1), object_indices)
    is_positive = (max_ious >= positive_iou) | is_forced
    is_negative = (max_ious < negative_iou) & ~is_positive & ~targets.is_ignored(anchors[..., :2])
    return object_indices, is_positive, is_negative


def _to_le135(angles: Tensor) -> Tensor:
    return (angles + math.pi / 4) % math.pi - math.pi / 4


def encode_deltas(anchors: Tensor, boxes: Tensor) -> Tensor:
    """Encode `boxes` relative to `anchors`, both (..., 5).

    This equals MMRotate's `DeltaXYWHTRBBoxCoder` with le135, `norm_factor` 1 and `proj_xy`. That
    coder copies constants from the host on each call, which a CUDA graph cannot capture.
    """
    boxes = RotatedBoxes(boxes).regularize_boxes("le135")
    shifts = torch.stack(to_box_frame(boxes[..., :2], anchors), -1) / anchors[..., 2:4]
    log_scales = (boxes[..., 2:4] / anchors[..., 2:4]).log()
    angles = _to_le135(boxes[..., 4:] - anchors[..., 4:]) / math.pi
    return torch.cat([shifts, log_scales, angles], -1)


def decode_deltas(anchors: Tensor, deltas: Tensor) -> Tensor:
    """Apply `deltas` to `anchors`, both (..., 5). This inverts `encode_deltas`."""
    along_w, along_h = (deltas[..., :2] * anchors[..., 2:4]).split(1, -1)
    centres = anchors[..., :2] + torch.cat(rotate_vectors(along_w, along_h, anchors[..., 4:]), -1)
    sizes = anchors[..., 2:4] * deltas[..., 2:4].clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE).exp()
    angles = _to_le135(anchors[..., 4:] + deltas[..., 4:] * math.pi)
    return torch.cat([centres, sizes, angles], -1)


def _build_tower(
    in_channels: int, width: int, out_channels: int, output_bias: float = 0.0
) -> nn.Sequential:
    first = nn.Conv2d(in_channels, width, 3, padding=1)
    second = nn.Conv2d(width, width, 3, padding=1)
    last = nn.Conv2d(width, out_channels, 3, padding=1)
    for conv, bias in ((first, 0.0), (second, 0.0), (last, output_bias)):
        nn.init.normal_(conv.weight, std=0.01)
        conv.bias = nn.Parameter(torch.full((conv.out_channels,), bias))
    return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), last)


def _keep_top_scores(scores: Tensor, count: int) -> Tensor:
    """Set all but each image's `count` highest `scores` (B, P, classes) to 0."""
    rows = scores.flatten(1)
    if rows.shape[1] <= count:
        return scores
    top_scores, indices = rows.topk(count, sorted=False)
    return torch.zeros_like(rows).scatter_(1, indices, top_scores).view_as(scores)


def _flatten_positions(features: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to float32 (B, H·W, C)."""
    return features.flatten(2).transpose(1, 2).float()


@MODELS.register_module()
class S2ANet(DenseHead):
    """The first-stage head (FAM), one AlignConv for each level, and the refinement head (ODM).

    Args:
        strides: The stride of each pyramid level, in pixels.
        anchor_scale: The side length of the square anchors, in strides.
        positive_iou, negative_iou: The thresholds of `assign_anchors`.
        score_threshold, nms_iou, candidates: See `DenseHead`.
    """

    class_layers = ("fam_class.4", "odm_class.4")

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        strides: Sequence[int] = (8, 16, 32, 64, 128),
        anchor_scale: float = 4.0,
        positive_iou: float = 0.5,
        negative_iou: float = 0.4,
        score_threshold: float = 0.05,
        nms_iou: float = 0.1,
        candidates: int = 2000,
    ) -> None:
        super().__init__(score_threshold, nms_iou, candidates)
        self.num_classes = num_classes
        self.strides = strides
        self.levels = len(strides)
        self.anchor_scale = anchor_scale
        self.positive_iou = positive_iou
        self.negative_iou = negative_iou
        width = in_channels
        filter_count = width // ROTATION_COUNT
        self.fam_class = _build_tower(width, width, num_classes, _INITIAL_CLASS_BIAS)
        self.fam_box = _build_tower(width, width, 5)
        # The released detector keeps the Kaiming initialisation of MMCV's deformable convolution.
        self.align = nn.ParameterList(
            nn.init.kaiming_uniform_(torch.empty(width, width, 3, 3)) for _ in strides
        )
        self.oriented_weight = nn.Parameter(0.01 * torch.randn(filter_count, width, 3, 3))
        self.oriented_bias = nn.Parameter(torch.zeros(width))
        self.odm_class = _build_tower(filter_count, width, num_classes, _INITIAL_CLASS_BIAS)
        self.odm_box = _build_tower(width, width, 5)

    def _make_anchors(self, features: Tensor, stride: int) -> Tensor:
        """Return an axis-aligned square (B, H·W, 5) for each position of `features`."""
        batch_size, _, height, width = features.shape
        centres = make_cell_grid(height, width, features.device).flatten(0, 1) * stride
        sizes = torch.full_like(centres, self.anchor_scale * stride)
        return F.pad(torch.cat([centres, sizes], 1), (0, 1)).expand(batch_size, -1, -1)

    def forward(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """Return FAM's output and then ODM's, for one level after another.

        Each is (B, H·W, 10 + classes): the anchor, the box deltas and the class logits. Only
        FAM's loss reads its logits, so they are 0 in evaluation mode.
        """
        oriented_filters = rotate_filters(self.oriented_weight)
        outputs = []
        for features, stride, weight in zip(feature_maps, self.strides, self.align, strict=True):
            anchors = self._make_anchors(features, stride)
            deltas = _flatten_positions(self.fam_box(features))
            if self.training:
                logits = _flatten_positions(self.fam_class(features))
            else:
                logits = deltas.new_zeros(*deltas.shape[:2], self.num_classes)
            outputs.append(torch.cat([anchors, deltas, logits], -1))

            anchors = decode_deltas(anchors, deltas.detach())
            aligned = align_conv(features, anchors.unflatten(1, features.shape[2:]), weight, stride)
            oriented = F.conv2d(aligned, oriented_filters, self.oriented_bias, padding=1)
            deltas = _flatten_positions(self.odm_box(oriented))
            logits = _flatten_positions(self.odm_class(pool_rotations(oriented)))
            outputs.append(torch.cat([anchors, deltas, logits], -1))
        return outputs

    @staticmethod
    def concatenate_levels(outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return FAM's and ODM's outputs over all levels, each (B, P, 10 + classes)."""
        return torch.cat(outputs[::2], 1), torch.cat(outputs[1::2], 1)

    def box_loss(self, output: Tensor, target_boxes: Tensor, weights: Tensor) -> Tensor:
        """Sum the smooth L1 loss of `output` (B, P, 10 + classes), times `weights` (B, P).

        `target_boxes` (B, P, 5) has each position's box. Only positives have a weight above 0.
        """
        target_deltas = encode_deltas(output[..., _ANCHOR].detach(), target_boxes)
        errors = (output[..., _DELTAS] - target_deltas).where(weights[..., None] > 0, 0)
        losses = F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=0.11)
        return (losses.sum(-1) * weights).sum()

    def compute_stage_losses(self, output: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        """Compute the focal loss and the box loss of one stage's `output` (B, P, 10 + classes)."""
        logits = output[..., _LOGITS]
        assignment, is_positive, is_negative = assign_anchors(
            output[..., _ANCHOR].detach(), targets, self.positive_iou, self.negative_iou
        )
        assigned = targets.gather(assignment, is_positive)
        class_indices = torch.arange(logits.shape[2], device=logits.device)
        target_probabilities = (assigned.classes[..., None] == class_indices).to(logits.dtype)
        focal_losses = sigmoid_focal_loss(logits, target_probabilities, alpha=0.25, gamma=2).sum(-1)
        box_loss = self.box_loss(output, assigned.boxes, is_positive.float())
        class_loss = (focal_losses * (is_positive | is_negative)).sum()
        positive_count = is_positive.sum(1).clamp(min=1).sum()
        return class_loss / positive_count, box_loss / positive_count

    def loss(self, outputs: list[Tensor], targets: Targets) -> Losses:
        """Compute the class loss and the box loss of FAM and of ODM."""
        fam_output, odm_output = self.concatenate_levels(outputs)
        fam_class, fam_box = self.compute_stage_losses(fam_output, targets)
        odm_class, odm_box = self.compute_stage_losses(odm_output, targets)
        return dict(fam_class=fam_class, fam_box=fam_box, odm_class=odm_class, odm_box=odm_box)

    def candidates(self, outputs: list[Tensor], threshold: float) -> list[Detections]:
        """Return each image's ODM detections that score at least `threshold`, before NMS."""
        candidates = []
        for image_outputs in zip(*outputs[1::2], strict=True):
            # Only the selected positions are decoded, so `best` takes anchors and deltas as boxes.
            level_candidates = [
                self.best(output[:, : _DELTAS.stop], output[:, _LOGITS].sigmoid(), threshold)
                for output in image_outputs
            ]
            encoded, scores, classes = Detections.concatenate(level_candidates)
            boxes = decode_deltas(encoded[:, _ANCHOR], encoded[:, _DELTAS])
            candidates.append(Detections(boxes, scores, classes))
        return candidates

    def predict_targets(self, outputs: list[Tensor], threshold: float) -> Targets:
        """Return `predict`'s detections as pseudo-labels, in static shapes."""
        level_scores = [
            _keep_top_scores(output[..., _LOGITS].sigmoid(), self.max_candidates)
            for output in outputs[1::2]
        ]
        odm_output = torch.cat(outputs[1::2], 1)
        boxes = decode_deltas(odm_output[..., _ANCHOR], odm_output[..., _DELTAS])
        candidates = select_padded_candidates(boxes, torch.cat(level_scores, 1), threshold)
        return select_pseudo_labels(candidates, self.nms_iou)

    def positions(self, outputs: list[Tensor]) -> DensePredictions:
        """Decode ODM's prediction at every position."""
        fam_output, odm_output = self.concatenate_levels(outputs)
        anchors = fam_output[0].detach()
        return DensePredictions(
            boxes=decode_deltas(odm_output[..., _ANCHOR], odm_output[..., _DELTAS]),
            probabilities=odm_output[..., _LOGITS].sigmoid(),
            points=anchors[:, :2],
            strides=anchors[:, 2] / self.anchor_scale,
        )
