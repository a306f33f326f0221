"""The anchor-free oriented head of the `compact` detector."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmrotate.registry import MODELS
from torch import Tensor, nn

from act.models.head import (
    DenseHead,
    DensePredictions,
    Losses,
    select_padded_candidates,
    select_pseudo_labels,
)
from act.models.heads.objectness import Proposals
from act.models.layers import build_conv_block
from act.ops import align_box_angles, aligned_iou, make_cell_grid, to_box_frame
from act.ops.static_shapes import DynamicSize, select_true_entries
from act.structures.batch import Detections, Targets

# A position's output channels are the objectness logit, the box code and the class logits. The
# box code is dx, dy, the logs of the long and the short edge, and cos and sin of twice the angle.
_BOX_CODE_SIZE = 6
_BOX_CHANNELS = slice(1, 1 + _BOX_CODE_SIZE)
_CLASS_CHANNELS = slice(1 + _BOX_CODE_SIZE, None)
_PADDING_LOGIT = -1e4  # the objectness logit outside the map; float16 can represent it
_PRIOR_BOX_SIZE = (40.0, 20.0)  # the w and h that an untrained head predicts, in pixels


def assign_centres(
    points: Tensor, targets: Targets, stride: int, core_scale: float
) -> tuple[Tensor, Tensor]:
    """Assign each of the `points` (P, 2) to the object in which it is most central.

    Returns:
        That object's index (B, P), and whether the point is positive (B, P): inside the object's
        inscribed ellipse, scaled by `core_scale`.
    """
    boxes = targets.boxes[:, None]
    along_w, along_h = to_box_frame(points[:, None], boxes)
    # No point of the image is further than 0.71 strides from a position, so every object gets one.
    radii = (boxes[..., 2:4] * (core_scale / 2)).clamp(min=0.75 * stride)
    distances = (along_w / radii[..., 0]).square() + (along_h / radii[..., 1]).square()
    distances = distances.masked_fill(targets.classes[:, None] < 0, math.inf)
    min_distances, object_indices = distances.min(-1)
    return object_indices, min_distances <= 1


def _decode_boxes(codes: Tensor, points: Tensor) -> Tensor:
    """Decode the box `codes` (..., 6) at `points` (..., 2) to boxes (..., 5)."""
    centres = points + codes[..., :2] * _PRIOR_BOX_SIZE[1]
    scales = codes[..., 2:4].clamp(-5, 5).exp()
    w, h = scales[..., :1] * _PRIOR_BOX_SIZE[0], scales[..., 1:] * _PRIOR_BOX_SIZE[1]
    angles = torch.atan2(codes[..., 5:6], codes[..., 4:5]) / 2
    return torch.cat([centres, w, h, angles], -1)


def _box_l1_loss(boxes: Tensor, codes: Tensor, target_boxes: Tensor) -> Tensor:
    """Compute the L1 error (N) of `boxes` in relative centre, log size and direction.

    Args:
        codes: The box codes (N, 6) that `boxes` (N, 5) were decoded from.
        target_boxes: (N, 5), with `w` as the long edge.
    """
    target_sizes = target_boxes[:, 2:4]
    doubled_angles = 2 * target_boxes[:, 4]
    target_directions = torch.stack([doubled_angles.cos(), doubled_angles.sin()], -1)
    # A square has no direction.
    elongation = (target_sizes[:, 0] / target_sizes[:, 1] - 1).clamp(max=1)
    return (
        (boxes[:, :2] - target_boxes[:, :2]).abs().sum(1) / target_sizes.prod(1).sqrt()
        + (boxes[:, 2:4] / target_sizes).log().abs().sum(1) / 2
        + (codes[:, 4:] - target_directions).abs().sum(1) * elongation / 2
    )


def _find_peaks(output: Tensor) -> tuple[Tensor, Tensor]:
    """Return `output` padded by one position, and the mask (B, H, W) of 3×3 objectness maxima."""
    logits = F.pad(output[..., 0], (1, 1, 1, 1), value=_PADDING_LOGIT)
    vertical = torch.maximum(torch.maximum(logits[:, :-2], logits[:, 2:]), logits[:, 1:-1])
    maxima = torch.maximum(
        torch.maximum(vertical[..., :-2], vertical[..., 2:]), vertical[..., 1:-1]
    )
    padded = torch.cat([logits[..., None], F.pad(output[..., 1:], (0, 0, 1, 1, 1, 1))], -1)
    return padded, output[..., 0] >= maxima


@MODELS.register_module()
class CentreHead(DenseHead):
    """An anchor-free head on one feature map. It implements `ObjectnessHead`.

    Objectness and class are predicted separately, so a rare class shares its objectness with all
    the others, and is classified by a softmax over the positive positions alone.

    A score is objectness ** `object_power` × softmax(logits / `temperature`) ** `class_power`. The
    plain product is overconfident: crops have a far higher object density than full images, and a
    small labelled set is soon memorised.

    Args:
        stride: The stride of the feature map, in pixels.
        core: The scale of the ellipse of positive positions. See `assign_centres`.
        score_threshold, nms_iou, candidates: See `DenseHead`.
    """

    class_layers = ("output",)

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        stride: int,
        core: float = 0.55,
        object_power: float = 2.0,
        class_power: float = 2 / 3,
        temperature: float = 2.0,
        score_threshold: float = 0.005,
        nms_iou: float = 0.25,
        candidates: int = 2000,
    ) -> None:
        super().__init__(score_threshold, nms_iou, candidates)
        self.stride = stride
        self.core_scale = core
        self.object_power = object_power
        self.class_power = class_power
        self.temperature = temperature
        self.tower = build_conv_block(in_channels, in_channels)
        self.output = nn.Conv2d(in_channels, 1 + _BOX_CODE_SIZE + num_classes, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        # The head starts with a low objectness, and the prior box at angle 0.
        initial_bias = [-4.0, 0, 0, 0, 0, 0.3, 0] + [0] * num_classes
        self.output.bias = nn.Parameter(torch.tensor(initial_bias))

    def forward(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """Return one tensor (B, H, W, 7 + classes): objectness logit, box code, class logits."""
        return [self.output(self.tower(feature_maps[0])).permute(0, 2, 3, 1).float()]

    def _make_points(self, output: Tensor) -> Tensor:
        """Return the centres (H·W, 2) of the cells of `output`, in input pixels."""
        cells = make_cell_grid(output.shape[1], output.shape[2], output.device)
        return (cells.flatten(0, 1) + 0.5) * self.stride

    def positions(self, outputs: list[Tensor]) -> DensePredictions:
        """Decode every position, without voting. A probability is objectness × softmax(logits)."""
        output = outputs[0].flatten(1, 2)
        points = self._make_points(outputs[0])
        return DensePredictions(
            _decode_boxes(output[..., _BOX_CHANNELS], points),
            output[..., :1].sigmoid() * output[..., _CLASS_CHANNELS].softmax(-1),
            points,
            torch.full_like(points[:, 0], self.stride),
        )

    def compute_objectness_targets(self, ious: Tensor, points: Tensor, boxes: Tensor) -> Tensor:
        """Return the positives' targets (N): a soft indicator of a true positive at IoU 0.5.

        Args:
            ious: The IoU (N) of each positive's predicted box with its target box.
            points, boxes: The positives' locations (N, 2) and target boxes (N, 5).
        """
        return (ious / 0.75).clamp(max=1)

    def compute_box_weights(self, weights: Tensor, objectness_targets: Tensor) -> Tensor:
        """Return the positives' weights (N) in the box loss, from those in the class loss."""
        return weights

    def loss(self, outputs: list[Tensor], targets: Targets) -> Losses:
        """Compute the "object" (quality focal), "class" (softmax) and "box" (IoU + L1) losses."""
        output = outputs[0].flatten(1, 2)
        points = self._make_points(outputs[0])
        assignment, is_positive = assign_centres(points, targets, self.stride, self.core_scale)
        positives = select_true_entries(is_positive, DynamicSize.POSITIVES)
        assigned = targets.gather(assignment, is_positive)
        # Padding rows get values for which every term is finite, and a weight of 0.
        positive_outputs = positives.gather(output, padding_value=1)
        positive_points = points[positives.get_indices(1)]
        target_boxes = positives.gather(assigned.boxes, padding_value=1)
        target_classes = positives.gather(assigned.classes)

        # A large object has many more positives than a small one, and must not dominate the loss.
        counts = torch.zeros_like(targets.classes).scatter_add_(1, assignment, is_positive.long())
        weights = positives.gather(counts.float().rsqrt().gather(1, assignment))
        weights = weights / weights.sum().clamp(min=1)

        codes = positive_outputs[:, _BOX_CHANNELS]
        boxes = _decode_boxes(codes, positive_points)
        ious = aligned_iou(boxes, target_boxes)
        is_h_longer = target_boxes[:, 2] < target_boxes[:, 3]
        long_edge_angles = target_boxes[:, 4] + is_h_longer * (math.pi / 2)
        target_boxes = align_box_angles(target_boxes, long_edge_angles)
        l1_losses = _box_l1_loss(boxes, codes, target_boxes)
        class_losses = F.cross_entropy(
            positive_outputs[:, _CLASS_CHANNELS], target_classes, reduction="none"
        )

        logits = output[..., 0]
        objectness = self.compute_objectness_targets(ious.detach(), positive_points, target_boxes)
        box_weights = self.compute_box_weights(weights, objectness)
        target_objectness = positives.scatter(objectness)
        is_supervised = is_positive | ~targets.is_ignored(points)
        focal_losses = (
            F.binary_cross_entropy_with_logits(logits, target_objectness, reduction="none")
            * (logits.sigmoid() - target_objectness).square()
            * is_supervised
        )
        return {
            "object": 2 * focal_losses.sum() / is_positive.sum().clamp(min=4 * len(output)),
            "class": 0.5 * (weights * class_losses).sum(),
            "box": (box_weights * (1 - ious + l1_losses)).sum(),
        }

    def _vote_proposals(self, neighbours: Tensor, cells: Tensor) -> Proposals:
        """Average the box codes and class logits around each cell, weighted by objectness.

        Args:
            neighbours: The outputs (N, 9, channels) in each cell's 3×3 neighbourhood, row by row.
            cells: Each cell's column and row, (N, 2).
        """
        weights = (-self.object_power * F.softplus(-neighbours[..., 0])).softmax(1)
        averages = (neighbours[..., 1:] * weights[..., None]).sum(1)
        cells = cells + weights @ (make_cell_grid(3, 3, neighbours.device).flatten(0, 1) - 1)
        return Proposals(
            _decode_boxes(averages[:, :_BOX_CODE_SIZE], (cells + 0.5) * self.stride),
            neighbours[:, 4, 0].sigmoid() ** self.object_power,  # index 4 is the cell itself
            averages[:, _BOX_CODE_SIZE:],
        )

    def compute_scores(self, proposals: Proposals) -> Tensor:
        """Combine the objectness and the logits into class scores (N, classes)."""
        class_factors = (proposals.logits / self.temperature).softmax(1) ** self.class_power
        return proposals.objectness[:, None] * class_factors

    def _vote_at_cells(self, padded: Tensor, indices: Tensor) -> Proposals:
        """Return the proposals at `indices` (N, 3): image, row and column. See `_find_peaks`."""
        image_indices, rows, columns = indices[:, :, None].unbind(1)
        shifts = make_cell_grid(3, 3, padded.device).flatten(0, 1).long()
        neighbours = padded[image_indices, rows + shifts[:, 1], columns + shifts[:, 0]]
        with torch.autocast(padded.device.type, enabled=False):
            return self._vote_proposals(neighbours, torch.cat([columns, rows], 1))

    def find_proposals(self, outputs: list[Tensor], threshold: float) -> list[Proposals]:
        """Return a proposal for each local maximum of objectness that reaches `threshold`."""
        padded, is_peak = _find_peaks(outputs[0])
        is_peak &= outputs[0][..., 0].sigmoid() ** self.object_power >= threshold
        proposals = self._vote_at_cells(padded, is_peak.nonzero())
        peak_counts = is_peak.sum((1, 2)).tolist()
        return list(map(Proposals, *(values.split(peak_counts) for values in proposals)))

    def decode_peaks(
        self, outputs: list[Tensor], threshold: Tensor
    ) -> tuple[Proposals, Tensor, int]:
        """Return what `ObjectnessHead.decode_peaks` describes."""
        padded, is_peak = _find_peaks(outputs[0])
        is_peak &= outputs[0][..., 0].sigmoid() ** self.object_power >= threshold
        first = torch.arange(is_peak.numel(), device=is_peak.device).view(is_peak.shape) == 0
        indices = (is_peak | first).nonzero()
        torch._check(indices.shape[0] > 0)
        proposals = self._vote_at_cells(padded, indices)
        positions = indices[:, 1] * is_peak.shape[2] + indices[:, 2]
        objectness = proposals.objectness * is_peak.flatten()[positions].float()
        return proposals._replace(objectness=objectness), positions, is_peak.numel()

    def decode_all_proposals(self, outputs: list[Tensor]) -> Proposals:
        """Return B·H·W proposals, one for each position. Objectness is 0 except at local maxima."""
        padded, is_peak = _find_peaks(outputs[0])
        batch_size, height, width = is_peak.shape
        shifted = [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)]
        cells = make_cell_grid(height, width, padded.device).flatten(0, 1).repeat(batch_size, 1)
        with torch.autocast(padded.device.type, enabled=False):
            proposals = self._vote_proposals(torch.stack(shifted, 3).flatten(0, 2), cells)
        return proposals._replace(objectness=proposals.objectness * is_peak.flatten().float())

    def candidates(self, outputs: list[Tensor], threshold: float) -> list[Detections]:
        """Return each image's detections that score at least `threshold`, before NMS."""
        return [
            self.best(proposals.boxes, self.compute_scores(proposals), threshold)
            for proposals in self.find_proposals(outputs, threshold)
        ]

    def dense(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return every position's box (B, P, 5) and scores (B, P, classes), after voting."""
        proposals = self.decode_all_proposals(outputs)
        shape = (len(outputs[0]), -1)
        boxes = proposals.boxes.unflatten(0, shape)
        return boxes, self.compute_scores(proposals).unflatten(0, shape)

    def predict_targets(self, outputs: list[Tensor], threshold: float) -> Targets:
        """Return `predict`'s detections as pseudo-labels, in static shapes."""
        candidates = select_padded_candidates(*self.dense(outputs), threshold, self.max_candidates)
        return select_pseudo_labels(candidates, self.nms_iou)
