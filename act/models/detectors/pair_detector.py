"""The detector: the part of the model that is deployed."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.model import BaseModule, initialize
from mmrotate.registry import MODELS
from torch import Tensor, nn

from act.models.head import DenseHead, Losses
from act.models.heads.roi_refinement import RoIForward
from act.models.layers import replace_strided_convs
from act.models.streams import Features, TwoStreams
from act.registry import build_component
from act.structures.batch import Detections, Targets


class DetectionBranch(nn.Module):
    """A neck and a head, built from their configs, for feature maps with these `channels`."""

    def __init__(
        self, neck: dict[str, Any], head: dict[str, Any], channels: Sequence[int], num_classes: int
    ) -> None:
        super().__init__()
        self.neck: nn.Module = build_component(MODELS, dict(neck, in_channels=list(channels)))
        if isinstance(self.neck, BaseModule) and self.neck.init_cfg:
            initialize(self.neck, self.neck.init_cfg)  # `init_weights` would log every tensor
        replace_strided_convs(self.neck)
        self.head: DenseHead = build_component(
            MODELS, dict(head, in_channels=neck["out_channels"], num_classes=num_classes)
        )

    def forward(self, feature_maps: Sequence[Tensor]) -> list[Tensor]:
        """Compute the head's outputs from `feature_maps` (B, C, H, W), finest first."""
        return self.head(self.neck(feature_maps))


@MODELS.register_module()
class PairDetector(nn.Module):
    """A single-stage `TrainableDetector`: a neck and a head on a two-stream backbone's fused maps.

    `c2former` and `compact` are two configs of this class. Images are (B, 3, H, W), from 0 to 255.
    Boxes are in the pixels of the IR image.

    Args:
        classes: The class names. A run takes them from its data.
        backbone, neck, head: The configs of a `TwoStreams`, a neck and a `DenseHead`.
        closeups: The config of the optional RoI refinement head, a `CloseUpHead`.
        spares: The config of the optional single-modality fallback branches, `SparePaths`.
    """

    def __init__(
        self,
        classes: Sequence[str] = ("vehicle",),
        *,
        backbone: dict[str, Any],
        neck: dict[str, Any],
        head: dict[str, Any],
        closeups: dict[str, Any] | None = None,
        spares: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.classes = list(classes)
        configs = dict(backbone=backbone, neck=neck, head=head, closeups=closeups, spares=spares)
        self.config = {name: config for name, config in configs.items() if config}
        self.backbone: TwoStreams = build_component(MODELS, backbone)
        self.fused = DetectionBranch(neck, head, self.backbone.fused_channels, len(classes))
        self.closeups: Any = None
        if closeups:
            self.closeups = build_component(
                MODELS, closeups, backbone=self.backbone, head=self.head, num_classes=len(classes)
            )
        self.spares: Any = build_component(MODELS, spares, detector=self) if spares else None
        for parameter in self.parameters():
            if parameter.dim() == 4:  # `Module.to` fails on an oriented convolution's 5-D weight
                parameter.data = parameter.data.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.backbone.mean.device

    @property
    def head(self) -> DenseHead:
        """The dense head on the fused feature maps."""
        return self.fused.head

    def load_pretrained(self, file: str | None = None) -> None:
        """Initialise the backbone and the RoI head with timm's weights, downloaded or in `file`."""
        self.backbone.load_pretrained(file)
        if self.closeups:
            self.closeups.load_pretrained(file)

    def extract_features(self, rgb: Tensor, ir: Tensor) -> Features:
        """Run the backbone on a batch of pairs."""
        return self.backbone(rgb, ir)

    def forward(self, rgb: Tensor, ir: Tensor) -> list[Tensor]:
        """Compute the dense head's outputs for a batch of pairs."""
        return self.fused(self.extract_features(rgb, ir).fused)

    def compute_losses(self, features: Features, targets: Targets) -> tuple[Losses, list[Tensor]]:
        """Compute the dense head's losses on the first pairs, which `targets` labels.

        Returns:
            The losses, and the head's outputs for the remaining pairs of `features`.
        """
        labelled_count = len(targets.boxes)
        outputs = self.fused(features.fused)
        losses = self.head.loss([output[:labelled_count] for output in outputs], targets)
        return losses, [output[labelled_count:] for output in outputs]

    @torch.no_grad()
    def postprocess_outputs(
        self,
        outputs: list[Tensor],
        rgb: Tensor,
        ir: Tensor,
        threshold: float | None = None,
        roi_forward: RoIForward | None = None,
        refine: bool = True,
    ) -> list[Detections]:
        """Return the result of `predict`, from the `outputs` of `forward` for these images.

        Args:
            roi_forward: A faster equivalent of the RoI refinement head's `forward`.
        """
        head = self.head
        if not (self.closeups and refine):
            return head.predict(outputs, threshold)
        threshold = head.score_threshold if threshold is None else threshold
        refined = self.closeups.refine_candidates(head, outputs, rgb, ir, threshold, roi_forward)
        return [candidates.apply_nms(head.nms_iou) for candidates in refined]

    @torch.no_grad()
    def predict(
        self, rgb: Tensor, ir: Tensor, threshold: float | None = None, refine: bool = True
    ) -> list[Detections]:
        """Return each pair's detections, after per-class NMS.

        Args:
            threshold: The minimum score. The default is the head's `score_threshold`.
            refine: Whether to run the RoI refinement head, if there is one.
        """
        return self.postprocess_outputs(self(rgb, ir), rgb, ir, threshold, refine=refine)

    @torch.no_grad()
    def predict_targets(self, rgb: Tensor, ir: Tensor, threshold: float) -> Targets:
        """Return `predict`'s detections as pseudo-labels, in static shapes if the head can."""
        if self.closeups:
            return Targets.stack(self.predict(rgb, ir, threshold))
        return self.head.predict_targets(self(rgb, ir), threshold)

    def predict_dense(self, rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
        """Return every position's box (1, P, 5) and class scores (1, P, classes), for one pair."""
        outputs = self(rgb, ir)
        if self.closeups:
            return self.closeups.predict_dense(self.head, outputs, rgb, ir)
        return self.head.dense(outputs)
