"""The RGB-only and IR-only detection branches."""

import copy
from typing import Any

import torch
from mmrotate.registry import MODELS
from torch import nn

from act.errors import InputError
from act.models.detectors.pair_detector import DetectionBranch, PairDetector
from act.models.head import Losses, sum_losses
from act.models.streams import Features, TwoStreams, build_single_stream_config
from act.structures.batch import PairBatch, Targets

_MAX_FEATURE_ERROR = 0.01  # relative; it allows for a GPU's reduced precision


@MODELS.register_module()
class AuxiliaryPaths(nn.Module):
    """Auxiliary single-modality branches: a neck and a head on each modality's feature maps.

    Each branch trains on the boxes of its modality.

    Args:
        weight: The factor of every loss.
        neck, head: The settings in which the branches differ from the detector's neck and head.
    """

    def __init__(
        self,
        detector: PairDetector,
        weight: float = 1.0,
        neck: dict[str, Any] | None = None,
        head: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.weight = weight
        neck = {**detector.config["neck"], **(neck or {})}
        head = {**detector.config["head"], **(head or {})}
        self.config = dict(neck=neck, head=head)
        self.rgb = DetectionBranch(neck, head, detector.backbone.channels, len(detector.classes))
        self.ir = DetectionBranch(neck, head, detector.backbone.channels, len(detector.classes))

    @property
    def branches(self) -> dict[str, DetectionBranch]:
        """The two branches, by modality."""
        return dict(rgb=self.rgb, ir=self.ir)

    def forward(
        self, features: Features, labelled: PairBatch, pseudo_labels: Targets | None = None
    ) -> Losses:
        """Compute each branch's total loss on the labelled pairs, and on any pseudo-labelled ones.

        Args:
            features: Those of the `labelled` pairs, followed by those of the pseudo-labelled pairs.
        """
        labelled_count = len(labelled.rgb)
        losses = {}
        for modality, branch in self.branches.items():
            outputs = branch(getattr(features, modality))
            targets = getattr(labelled, f"{modality}_targets")
            terms = branch.head.loss([output[:labelled_count] for output in outputs], targets)
            losses[modality] = self.weight * sum_losses(terms)
            if pseudo_labels is not None:
                unlabelled_outputs = [output[labelled_count:] for output in outputs]
                terms = branch.head.loss(unlabelled_outputs, pseudo_labels)
                losses[f"{modality}_unlabelled"] = self.weight * sum_losses(terms)
        return losses


@torch.no_grad()
def _has_equal_features(backbone: TwoStreams, single_stream: TwoStreams, modality: str) -> bool:
    """Return whether `single_stream` reproduces the `modality` features of a random pair."""
    generator = torch.Generator().manual_seed(0)
    rgb, ir = 255 * torch.rand(2, 1, 3, 128, 128, generator=generator).to(backbone.mean.device)
    expected = getattr(copy.deepcopy(backbone).eval()(rgb, ir), modality)
    actual = single_stream(rgb, ir).fused
    return [level.shape for level in actual] == [level.shape for level in expected] and all(
        (actual_level - expected_level).norm() <= _MAX_FEATURE_ERROR * expected_level.norm()
        for actual_level, expected_level in zip(actual, expected, strict=True)
    )


@MODELS.register_module()
class SparePaths(AuxiliaryPaths):
    """Single-modality fallback branches, which are deployed with the detector.

    Unlike auxiliary branches, they also train on the fused teacher's pseudo-labels. Each, with its
    backbone branch, is a complete detector for one camera. Fused inference does not run them.
    """

    def select_modality(self, detector: PairDetector, modality: str) -> PairDetector:
        """Build a detector for `modality` alone, in evaluation mode, with `detector`'s weights.

        Raises:
            InputError: The backbone's branch is not a plain timm network on that modality's image.
        """
        backbone_config = detector.config["backbone"]
        inseparable_error = InputError(
            f"this model cannot run on {modality} alone, because the {modality} branch of its "
            f"backbone {backbone_config['type']} is not a separate network: give both modalities, "
            "or train with the backbone TwoStreams"
        )
        if not {"name", "strides"} <= backbone_config.keys():
            raise inseparable_error
        # Construction draws random weights, which must not affect a run that is in progress.
        with torch.random.fork_rng([]):
            fallback = PairDetector(
                detector.classes,
                backbone=build_single_stream_config(backbone_config, modality),
                closeups=detector.config.get("closeups"),
                **self.config,
            )
        state = detector.state_dict()
        shared_state = {key: value for key, value in state.items() if not key.startswith("fused.")}
        fallback.load_state_dict(shared_state, strict=False)
        fallback.fused = copy.deepcopy(self.branches[modality])
        fallback.to(detector.device).eval()
        # Only running a subclass's `forward` shows whether it mixes the modalities.
        if type(detector.backbone) is not TwoStreams and not _has_equal_features(
            detector.backbone, fallback.backbone, modality
        ):
            raise inseparable_error
        return fallback
