"""The plain baseline of inference: the detector as it is trained, without any optimisation."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Self

from torch.nn.attention import SDPBackend, sdpa_kernel

from act.inference.backends.pytorch import TorchPredictor
from act.models.detectors.pair_detector import PairDetector
from act.structures import Pair
from act.structures.batch import Detections


class UnfusedPredictor(TorchPredictor):
    """A predictor that runs eagerly in float32, with no fused layer or fused attention kernel."""

    @classmethod
    def from_predictor(cls, predictor: TorchPredictor) -> Self:
        """Return the baseline for the detector and the settings of `predictor`."""
        names = [field.name for field in fields(predictor) if field.init]
        return cls(**{name: getattr(predictor, name) for name in names} | {"precision": "float32"})

    @property
    def network(self) -> PairDetector:
        """The detector itself. `FusedNetwork`, which it replaces, applies autocast and fusion."""
        return self.detector

    def predict_batch(self, pairs: Sequence[Pair], threshold: float | None) -> list[Detections]:
        """Detect objects as `TorchPredictor` does, with attention as explicit matrix products."""
        with sdpa_kernel(SDPBackend.MATH):
            return super().predict_batch(pairs, threshold)
