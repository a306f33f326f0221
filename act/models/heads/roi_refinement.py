"""A second stage that refines each proposal from an enlarged, axis-aligned crop of the images."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from mmrotate.registry import MODELS
from torch import Tensor, nn

from act.errors import InputError
from act.models.head import DenseHead, Losses
from act.models.heads.objectness import ObjectnessHead, Proposals, require_objectness
from act.models.networks.feature_maps import extract_feature_maps
from act.models.pretrained import load_network_weights
from act.models.streams import TwoStreams
from act.ops.roi_crop import (
    DEFAULT_CROP_SIZE,
    crop_rois,
    decode_roi_deltas,
    mirror_roi_deltas,
    to_long_edge,
)
from act.registry import build_component
from act.structures.batch import Detections, RoIBatch
from act.structures.pair import select_modalities

_FEATURE_STRIDE = 16
_MIN_ROI_LIMIT = 16  # the RoI count that even the smallest image may have
_PIXEL_MEAN = 116
_PIXEL_STD = 58

type RoIForward = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@MODELS.register_module()
class CloseUpHead(nn.Module):
    """An RoI refinement head: it classifies proposals, corrects boxes and rejects false positives.

    A dense head must learn each class at every angle and size. In an RoI crop every object has the
    same angle and length, so a few dozen examples of a class generalise much better.

    A score is objectness ** `power` × P(not background) × softmax(`own` × this head's logits +
    `dense` × the dense head's logits), and × the factor of any `size_prior`. A box is a weighted
    mean of the two heads' boxes.

    Args:
        backbone: The detector's backbone, whose modalities this head uses.
        head: The detector's dense head, which must be an `ObjectnessHead`.
        lowest: The minimum objectness of a proposal that is refined.
        per_megapixel: The maximum number of refined proposals per megapixel. The others keep the
            dense head's boxes and classes.
        power: The exponent of the objectness.
        own, dense: The weights of this head's and of the dense head's class logits.
        name: The name of this head's timm model. The default is the backbone's.
        crop_size: The width and the height of an RoI crop, which are multiples of 16 px.
        background_bias: Added to the log-odds of background at inference. Most proposals are
            background, but most training crops are not.
        box_weight: The weight of this head's box, from 0 to 1.
        second_pass: Whether the refined boxes are cropped again, mirrored, and refined once more.
            The logits are then the mean of both passes.
        size_prior: The config of a `SizePrior`.
    """

    class_layers = ("names",)

    def __init__(
        self,
        backbone: TwoStreams,
        head: DenseHead,
        num_classes: int,
        lowest: float = 0.02,
        per_megapixel: float = 200,
        power: float = 1.5,
        own: float = 0.55,
        dense: float = 0.2,
        name: str | None = None,
        crop_size: Sequence[int] = DEFAULT_CROP_SIZE,
        background_bias: float = 0.0,
        box_weight: float = 0.5,
        second_pass: bool = False,
        size_prior: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        require_objectness(head, "CloseUpHead", "set model.detector.closeups to None")
        if len(crop_size) != 2 or any(side < 1 or side % _FEATURE_STRIDE for side in crop_size):
            raise InputError(
                f"model.detector.closeups.crop_size must be two multiples of {_FEATURE_STRIDE}, "
                f"got {crop_size}"
            )
        self.crop_size = crop_size[0], crop_size[1]
        self.background_bias = background_bias
        self.box_weight = box_weight
        self.has_second_pass = second_pass
        self.size_prior: Any = size_prior and build_component(
            MODELS, size_prior, num_classes=num_classes
        )
        self.min_objectness = lowest
        self.max_rois_per_megapixel = per_megapixel
        self.objectness_power = power
        self.roi_logit_weight = own
        self.dense_logit_weight = dense
        self.modalities = backbone.modalities
        self.network = backbone.build_roi_network(name, _FEATURE_STRIDE, in_channels=4)
        self._shares_weight_file = self.network.spec.name == backbone.network_name
        (channels,) = self.network.layout.channels
        cell_count = crop_size[0] * crop_size[1] // _FEATURE_STRIDE**2
        self.names = nn.Linear(channels, 1 + num_classes)  # the classifier
        self.offsets = nn.Linear(channels * cell_count, 5)  # the box regressor
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def load_pretrained(self, file: str | None = None) -> None:
        """Initialise the network with timm's weights, downloaded or read from `file`."""
        has_weights = file and (self._shares_weight_file or Path(file).is_dir())
        load_network_weights(self.network, file if has_weights else None)

    def forward(self, rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
        """Classify and regress RoI crops (N, 3, H, W) of `crop_size`, from 0 to 255.

        Returns:
            Logits (N, 1 + classes), background first, and deltas (N, 5) for `decode_roi_deltas`.
        """
        rgb, ir = select_modalities(self.modalities, rgb, ir)
        pixels = torch.cat([rgb.float(), ir.float().mean(1, keepdim=True)], 1)
        pixels = (pixels - _PIXEL_MEAN) / _PIXEL_STD
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        (features,) = extract_feature_maps(self.network, pixels)
        logits = self.names(F.dropout(features.mean((2, 3)), 0.2, self.training))
        return logits.float(), 0.05 * self.offsets(features.flatten(1)).float()

    def loss(self, rois: RoIBatch) -> Losses:
        """Compute the "class" loss of all `rois`, and the "box" loss of the human-labelled ones."""
        logits, deltas = self(rois.rgb, rois.ir)
        errors = deltas[: len(rois.deltas)] - rois.deltas
        return {
            "class": F.cross_entropy(logits, rois.classes + 1, label_smoothing=0.1),
            "box": 2 * errors.abs().sum(1).mean(),
        }

    def _run_pass(
        self, rgb: Tensor, ir: Tensor, boxes: Tensor, roi_forward: RoIForward, mirror: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the refined `boxes` (N, 5), and the logits (N, 1 + classes) of their crops."""
        logits, deltas = roi_forward(
            *(crop_rois(image, boxes, self.crop_size, mirror) for image in (rgb, ir))
        )
        if mirror:
            deltas = mirror_roi_deltas(deltas)
        return to_long_edge(boxes).lerp(decode_roi_deltas(boxes, deltas), self.box_weight), logits

    def _refine_proposals(
        self, rgb: Tensor, ir: Tensor, proposals: Proposals, roi_forward: RoIForward
    ) -> tuple[Tensor, Tensor]:
        """Return boxes (N, 5) and scores (N, classes) for the proposals of a pair (1, 3, H, W)."""
        boxes, objectness, dense_logits = proposals
        boxes, logits = self._run_pass(rgb, ir, boxes, roi_forward)
        if self.has_second_pass:
            boxes, second_logits = self._run_pass(rgb, ir, boxes, roi_forward, mirror=True)
            logits = (logits + second_logits) / 2
        background_logits, class_logits = logits[:, :1] + self.background_bias, logits[:, 1:]
        foreground_probabilities = (
            1 - torch.cat([background_logits, class_logits], 1).softmax(1)[:, :1]
        )
        objectness = objectness[:, None] ** self.objectness_power * foreground_probabilities
        class_logits = self.roi_logit_weight * class_logits + self.dense_logit_weight * dense_logits
        scores = objectness * class_logits.softmax(1)
        return boxes, scores * self.size_prior(boxes) if self.size_prior else scores

    def _compute_unrefined_scores(self, head: ObjectnessHead, proposals: Proposals) -> Tensor:
        # Without the bias, weak proposals would outrank refined ones.
        penalties = (self.background_bias * (proposals.objectness - 1)).exp()
        objectness = proposals.objectness**self.objectness_power * penalties
        return head.compute_scores(proposals._replace(objectness=objectness))

    def _compute_roi_limit(self, images: Tensor) -> int:
        height, width = images.shape[2:]
        return max(round(self.max_rois_per_megapixel * height * width / 1e6), _MIN_ROI_LIMIT)

    def refine_candidates(
        self,
        head: ObjectnessHead,
        outputs: list[Tensor],
        rgb: Tensor,
        ir: Tensor,
        threshold: float,
        roi_forward: RoIForward | None = None,
    ) -> list[Detections]:
        """Return each image's refined detections that score at least `threshold`, before NMS.

        Args:
            outputs: The outputs of the dense `head` for the images `rgb` and `ir`, (B, 3, H, W).
            roi_forward: A faster equivalent of `forward`.
        """
        objectness_threshold = threshold ** (1 / self.objectness_power)
        candidates = []
        for index, proposals in enumerate(head.find_proposals(outputs, objectness_threshold)):
            boxes = proposals.boxes.clone()
            scores = self._compute_unrefined_scores(head, proposals)
            eligible_count = int((proposals.objectness >= self.min_objectness).sum())
            if roi_count := min(eligible_count, self._compute_roi_limit(ir)):
                selected = proposals.objectness.topk(roi_count).indices
                boxes[selected], scores[selected] = self._refine_proposals(
                    rgb[index, None],
                    ir[index, None],
                    proposals.select(selected),
                    roi_forward or self,
                )
            candidates.append(head.best(boxes, scores, threshold))
        return candidates

    def predict_dense(
        self,
        head: ObjectnessHead,
        outputs: list[Tensor],
        rgb: Tensor,
        ir: Tensor,
        threshold: Tensor | float = 0.0,
        roi_forward: RoIForward | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return a pair's boxes (1, P, 5) and scores (1, P, classes), in a form that exports.

        As in `refine_candidates`, a position that cannot score `threshold` is not decoded. Its
        scores are 0, and its box is all ones.
        """
        objectness_threshold = torch.as_tensor(threshold) ** (1 / self.objectness_power)
        proposals, positions, position_count = head.decode_peaks(outputs, objectness_threshold)
        roi_limit = self._compute_roi_limit(ir)
        objectness, indices = F.pad(proposals.objectness, (0, roi_limit), value=-1).topk(roi_limit)
        is_eligible = objectness >= self.min_objectness
        # Not every runtime accepts an empty batch, so the first proposal is always cropped.
        (ranks,) = (is_eligible | (torch.arange(roi_limit) == 0)).nonzero(as_tuple=True)
        torch._check(ranks.shape[0] > 0)
        selected, is_eligible = indices[ranks], is_eligible[ranks, None]
        refined = self._refine_proposals(rgb, ir, proposals.select(selected), roi_forward or self)

        def scatter_rows(target: Tensor, indices: Tensor, rows: Tensor) -> Tensor:
            return target.scatter(0, indices[:, None].expand_as(rows), rows)

        def build_output(unrefined: Tensor, refined: Tensor, fill_value: float) -> Tensor:
            rows = scatter_rows(
                unrefined, selected, refined.where(is_eligible, unrefined[selected])
            )
            background = rows.new_full((position_count, rows.shape[1]), fill_value)
            return scatter_rows(background, positions, rows)[None]

        unrefined_scores = self._compute_unrefined_scores(head, proposals)
        return (
            build_output(proposals.boxes, refined[0], 1),
            build_output(unrefined_scores, refined[1], 0),
        )
