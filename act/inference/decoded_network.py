"""The module that is traced for export: a detector with its box decoding."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from act.inference.backends.onnx_runtime import (
    THRESHOLD_INPUT,
    to_graph_input,
)
from act.inference.backends.pytorch import TorchPredictor
from act.inference.blank_images import find_lone_modality
from act.models.detectors.pair_detector import PairDetector
from act.models.streams import Features
from act.structures import Pair


def run_either(
    condition: Tensor, if_true: Callable[[], list[Tensor]], if_false: Callable[[], list[Tensor]]
) -> list[Tensor]:
    """Call one of two functions, as an ONNX `If` node when exporting."""
    if torch.compiler.is_exporting():
        return list(torch.cond(condition, if_true, if_false))
    return if_true() if condition else if_false()  # `torch.cond` would start the compiler


class DecodedNetwork(nn.Module):
    """A CPU copy of a detector that includes box decoding, but no selection by score and no NMS."""

    def __init__(self, detector: PairDetector, has_fallback: bool = False) -> None:
        super().__init__()
        self.detector = copy.deepcopy(detector).cpu().to(memory_format=torch.contiguous_format)
        self.has_fallback = has_fallback
        self.eval().requires_grad_(False)

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map one image (1, 3, H, W) per modality to boxes (1, P, 5) and scores (1, P, classes).

        With an RoI refinement head, the last input is the score threshold, a scalar.
        """
        detector = self.detector
        images = inputs[:-1] if detector.closeups else inputs
        rgb, ir = images[0], images[-1]
        features = detector.extract_features(rgb, ir)
        outputs = detector.fused(features.fused)
        roi_forward = detector.closeups
        if self.has_fallback:
            has_only_rgb, has_only_ir = find_lone_modality(rgb, ir)
            outputs = self._select_branch(outputs, features, has_only_rgb, has_only_ir)

            def roi_forward(rgb: Tensor, ir: Tensor) -> tuple[Tensor, Tensor]:
                return detector.closeups(ir.where(has_only_ir, rgb), rgb.where(has_only_rgb, ir))

        if not detector.closeups:
            return detector.head.dense(outputs)
        threshold = inputs[-1]
        return detector.closeups.predict_dense(
            detector.head, outputs, rgb, ir, threshold, roi_forward
        )

    def _select_branch(
        self, outputs: list[Tensor], features: Features, has_only_rgb: Tensor, has_only_ir: Tensor
    ) -> list[Tensor]:
        """Return the fused `outputs`, or the other modality's branch's if one image is blank.

        All three branches share the backbone, so the graph holds its weights once. The fused branch
        is outside the `If` nodes, because the quantiser does not enter subgraphs.
        """
        spares = self.detector.spares

        def run_single_branch() -> list[Tensor]:
            return run_either(
                has_only_rgb, lambda: spares.rgb(features.rgb), lambda: spares.ir(features.ir)
            )

        return run_either(
            has_only_rgb | has_only_ir,
            run_single_branch,
            lambda: [output.clone() for output in outputs],
        )


def build_network_inputs(pair: Pair, predictor: TorchPredictor) -> dict[str, Tensor]:
    inputs: dict[str, Tensor] = {
        name: torch.from_numpy(to_graph_input(getattr(pair, name))) for name in predictor.modalities
    }
    if predictor.detector.closeups:
        inputs[THRESHOLD_INPUT] = torch.tensor(0.0)
    return inputs
