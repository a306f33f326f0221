"""Cycle-Consistent Region Alignment (CRA), which runs in training only, on labelled pairs.

An offset Δ is (dx, dy, log dw, log dh). dx and dy are along the image's axes, in units of the box
size √(w·h), so that neighbouring boxes with different angles have equal offsets.

The losses take padded rows, and a `mask` (N) that is true for the rows that count.
"""

from typing import Any

import torch
import torch.nn.functional as F
from mmrotate.registry import MODELS
from torch import Tensor, nn

from act.models.head import Losses
from act.models.semi_supervised.offset_heads import compute_box_size
from act.models.streams import Features, TwoStreams
from act.ops import align_box_angles, match_one_to_one, pairwise_iou
from act.ops.static_shapes import DynamicSize, select_true_entries
from act.structures.batch import PairBatch, Targets


def apply_offsets(boxes: Tensor, offsets: Tensor) -> Tensor:
    """Compute move(b, Δ): shift and rescale `boxes` (N, 5) by `offsets` (N, 4). Angles are kept."""
    centres = boxes[:, :2] + offsets[:, :2] * compute_box_size(boxes)
    sizes = boxes[:, 2:4] * offsets[:, 2:].clamp(-2, 2).exp()
    return torch.cat([centres, sizes, boxes[:, 4:]], 1)


def compute_offsets(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Compute the Δ (N, 4) from `boxes` (N, 5) to `target_boxes`, in any parameterisation."""
    target_boxes = align_box_angles(target_boxes, boxes[:, 4])
    shifts = (target_boxes[:, :2] - boxes[:, :2]) / compute_box_size(boxes)
    return torch.cat([shifts, (target_boxes[:, 2:4] / boxes[:, 2:4]).log()], 1)


def find_anchors(rgb: Targets, ir: Targets, min_iou: float) -> Tensor:
    """Find the anchors A: one-to-one matches of RGB and IR boxes of one class with IoU ≥ `min_iou`.

    Returns:
        A mask (B, RGB boxes, IR boxes).
    """
    is_same_class = (rgb.classes[..., None] == ir.classes[:, None]) & (ir.classes[:, None] >= 0)
    ious = pairwise_iou(rgb.boxes, ir.boxes, where=is_same_class)
    return match_one_to_one(ious * (ious >= min_iou))


def _average_rows(values: Tensor, mask: Tensor) -> Tensor:
    """Sum the rows of `values` (N, 4) within `mask`, and divide by their number, or by 1."""
    return values.where(mask[:, None], 0).sum() / mask.sum().clamp(min=1)


def align_loss(offsets: Tensor, target_offsets: Tensor, mask: Tensor, beta: float) -> Tensor:
    """Compute L_align = Σ smooth L1(Δ, Δ*) / max(|A|, 1) of offsets (N, 4). `mask` marks A."""
    errors = F.smooth_l1_loss(offsets, target_offsets, reduction="none", beta=beta)
    return _average_rows(errors, mask)


def cycle_loss(cycled_boxes: Tensor, boxes: Tensor, mask: Tensor) -> Tensor:
    """Compute L_cycle: the mean L1 distance of b″ from b in (cx, cy, w, h), over the size of b."""
    return _average_rows((cycled_boxes - boxes)[:, :4].abs() / compute_box_size(boxes), mask)


def match_loss(similarity: Tensor, occupancy: Tensor, mask: Tensor, prior_weight: float) -> Tensor:
    """Compute L_match = Σ ω(1 − c) / (ε + Σ ω), from `similarity` c and `occupancy` G, each (N).

    The weights ω = clip(sigmoid(c)·(1 + prior_weight·(G − 0.5)), 0, 1) have no gradient.
    """
    weights = (similarity.detach().sigmoid() * (1 + prior_weight * (occupancy - 0.5))).clamp(0, 1)
    weights = weights * mask
    return (weights * (1 - similarity)).sum() / (1e-6 + weights.sum())


def smooth_loss(
    offsets: Tensor, centres: Tensor, image_indices: Tensor, mask: Tensor, radius: float
) -> Tensor:
    """Compute L_smooth = Σ ‖Δi − Δj‖² / max(|N|, 1) over the neighbours (i, j) in N.

    Neighbours are boxes of one image whose `centres` are less than `radius` pixels apart.
    """
    distances = (centres[:, None] - centres).norm(dim=-1)
    is_same_image = (image_indices[:, None] == image_indices) & mask[:, None] & mask
    neighbours = select_true_entries(
        is_same_image & (distances > 0) & (distances < radius), DynamicSize.NEIGHBOURS
    )
    first, second = (offsets.index_select(0, neighbours.get_indices(axis)) for axis in (0, 1))
    return _average_rows((first - second).square(), neighbours.is_valid)


def sample_occupancy(
    grids: Tensor, centres: Tensor, image_indices: Tensor, width: int, height: int
) -> Tensor:
    """Return G_b (N): the value of `grids` (B, 2, 2) in the image quadrant of each box's centre."""
    rows = (centres[:, 1] >= height / 2).long()
    columns = (centres[:, 0] >= width / 2).long()
    return grids[image_indices, rows, columns]


@MODELS.register_module()
class RegionAlignment(nn.Module):
    """CRA's forward (RGB to IR) and reverse offset heads, and its four losses.

    Args:
        align, cycle, match, smooth: The weights of the losses.
        stride: The stride of the feature maps that regions are sampled from.
        head: The config of both offset heads. The default is an `OffsetMlp`.
        anchor_iou: The minimum IoU of `find_anchors`.
        beta, prior_weight, radius: See `align_loss`, `match_loss` and `smooth_loss`.
    """

    def __init__(
        self,
        backbone: TwoStreams,
        align: float = 1.0,
        cycle: float = 0.5,
        match: float = 0.5,
        smooth: float = 0.3,
        stride: int = 8,
        head: dict[str, Any] | None = None,
        anchor_iou: float = 0.5,
        beta: float = 0.11,
        prior_weight: float = 0.3,
        radius: float = 64.0,
    ) -> None:
        super().__init__()
        self.loss_weights = dict(align=align, cycle=cycle, match=match, smooth=smooth)
        self.anchor_iou = anchor_iou
        self.beta = beta
        self.prior_weight = prior_weight
        self.radius = radius
        self.level = backbone.strides.index(stride)
        head = dict(
            head or dict(type="OffsetMlp"), channels=backbone.channels[self.level], stride=stride
        )
        self.forward_head = MODELS.build(head)
        self.reverse_head = MODELS.build(head)

    def concatenate_features(self, features: Features) -> Tensor:
        """Concatenate the RGB and the IR feature map at `stride`, as float32 (B, 2·C, H, W)."""
        return torch.cat([features.rgb[self.level], features.ir[self.level]], 1).float()

    def extract_regions(
        self, feature_map: Tensor, boxes: Tensor, image_indices: Tensor
    ) -> tuple[Tensor, ...]:
        """Return r_R(b) and r_T(b), each (N, C, size, size), from `concatenate_features`' map."""
        return self.forward_head.extract_regions(feature_map, boxes, image_indices).chunk(2, 1)

    def forward(self, features: Features, pairs: PairBatch) -> Losses:
        """Compute the four weighted losses on the RGB boxes of the labelled `pairs`."""
        objects = select_true_entries(pairs.rgb_targets.classes >= 0, DynamicSize.OBJECTS)
        boxes = objects.gather(pairs.rgb_targets.boxes, padding_value=1)
        image_indices, is_object = objects.get_indices(0), objects.is_valid
        feature_map = self.concatenate_features(features)

        # The cycle: b in RGB, b′ in IR, and b″ in RGB again.
        rgb_regions, ir_regions = self.extract_regions(feature_map, boxes, image_indices)
        offsets = self.forward_head(rgb_regions, ir_regions, boxes)
        moved_boxes = apply_offsets(boxes, offsets)
        moved_rgb_regions, moved_ir_regions = self.extract_regions(
            feature_map, moved_boxes, image_indices
        )
        reverse_offsets = self.reverse_head(moved_ir_regions, moved_rgb_regions, moved_boxes)
        cycled_boxes = apply_offsets(moved_boxes, reverse_offsets)

        anchors = find_anchors(pairs.rgb_targets, pairs.ir_targets, self.anchor_iou)
        is_anchor, ir_indices = anchors.max(2)
        ir_boxes = pairs.ir_targets.gather(ir_indices, is_anchor).boxes
        target_offsets = compute_offsets(boxes, objects.gather(ir_boxes, padding_value=1))
        similarity = F.cosine_similarity(rgb_regions.flatten(1), moved_ir_regions.flatten(1))
        height, width = pairs.rgb.shape[2:]
        occupancy = sample_occupancy(pairs.occupancy, boxes[:, :2], image_indices, width, height)
        losses = dict(
            align=align_loss(offsets, target_offsets, objects.gather(is_anchor), self.beta),
            cycle=cycle_loss(cycled_boxes, boxes, is_object),
            match=match_loss(similarity, occupancy, is_object, self.prior_weight),
            smooth=smooth_loss(offsets, boxes[:, :2], image_indices, is_object, self.radius),
        )
        return {name: self.loss_weights[name] * loss for name, loss in losses.items()}
