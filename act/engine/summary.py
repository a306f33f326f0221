"""What `act info` prints of a config's detector, or of a stored model."""

import copy
import inspect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmrotate.registry import DATASETS, MODELS
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from act.calibration.preprocessing import PairPreprocessor
from act.config.auto_config import adapt_config_to_modality, adapt_config_to_source
from act.datasets.build import build_source
from act.datasets.sources import dronevehicle
from act.engine.storage import load_model
from act.errors import InputError
from act.inference.backends.pytorch import TorchPredictor
from act.inference.predictor import Predictor
from act.models.detectors.pair_detector import PairDetector
from act.serialization import read_model_file
from act.structures import Pair
from act.structures.size import Size
from act.transforms.compose import Compose
from act.transforms.registration import remove_registration

_DEFAULT_IMAGE_SIZE = 640, 512


class ComponentCost(NamedTuple):
    """The size and the arithmetic of one component of a detector.

    Attributes:
        name, type_name: The component's role, and its class or network.
        flop_count: That of one pair, or of one crop for the RoI head. A multiply-add counts as 2.
            None if fused inference does not run the component.
    """

    name: str
    type_name: str
    parameter_count: int
    flop_count: int | None


@dataclass(frozen=True)
class ModelSummary:
    """A description of a detector.

    Attributes:
        predictor: The detector with its classes, modalities and calibrations.
        file_format: The kind and the version of the file, and the release that wrote it.
        image_size: The size of the camera images for which FLOPs are counted.
        input_size: That size after the model's geometry.
        pair_costs: The components that run once for a pair. Empty for an exported file.
        other_costs: The RoI head and the fallback branches.
        warning: Why a config's classes may differ from those of a run.
    """

    predictor: Predictor
    file_format: str | None
    image_size: Size
    input_size: Size
    pair_costs: Sequence[ComponentCost] = ()
    other_costs: Sequence[ComponentCost] = ()
    warning: str | None = None

    @property
    def modalities(self) -> Sequence[str]:
        """The modalities that the network reads. A one-stream model may have trained on pairs."""
        predictor = self.predictor
        if isinstance(predictor, TorchPredictor) and len(predictor.modalities) > 1:
            return predictor.detector.backbone.modalities
        return predictor.modalities


def _get_components(detector: PairDetector) -> dict[str, nn.Module]:
    return dict(backbone=detector.backbone, neck=detector.fused.neck, head=detector.head)


@torch.no_grad()
def _count_flops(detector: PairDetector, input_size: Size, device: str) -> Counter[str]:
    """Run a copy of `detector` on `device`, and return the FLOPs by component name."""
    detector = copy.deepcopy(detector).to(device).eval()
    counter = FlopCounterMode(display=False)
    flop_counts: Counter[str] = Counter()
    for name, module in _get_components(detector).items():
        module.register_forward_pre_hook(
            lambda *_, name=name: flop_counts.subtract({name: counter.get_total_flops()})
        )
        module.register_forward_hook(
            lambda *_, name=name: flop_counts.update({name: counter.get_total_flops()})
        )
    with counter:
        detector(*torch.zeros(2, 1, 3, *reversed(input_size), device=device))
    if detector.closeups:
        with FlopCounterMode(display=False) as roi_counter:
            detector.closeups(
                *torch.zeros(2, 1, 3, *detector.closeups.crop_size[::-1], device=device)
            )
        flop_counts["RoI head"] = roi_counter.get_total_flops()
    return flop_counts


def _compute_costs(detector: PairDetector, input_size: Size) -> list[list[ComponentCost]]:
    """Return `ModelSummary`'s `pair_costs` and `other_costs`."""
    try:
        flop_counts = _count_flops(detector, input_size, "meta")  # shapes only, no arithmetic
    except (RuntimeError, TypeError):  # a component reads the values of its tensors
        flop_counts = _count_flops(detector, input_size, "cpu")

    def describe_component(name: str, module: Any) -> ComponentCost:
        parameter_count = sum(parameter.numel() for parameter in module.parameters())
        network_name = module.name if name == "backbone" else ""
        type_name = f"{type(module).__name__} {network_name}".strip()
        return ComponentCost(name, type_name, parameter_count, flop_counts.get(name))

    others = {"RoI head": detector.closeups, "fallback branches": detector.spares}
    return [
        [describe_component(name, module) for name, module in components.items() if module]
        for components in (_get_components(detector), others)
    ]


def _summarise_predictor(
    predictor: Predictor, image_size: Size | None, file_format: str | None, warning: str | None
) -> ModelSummary:
    image_size = image_size or predictor.image_size or _DEFAULT_IMAGE_SIZE
    image = np.zeros((*reversed(image_size), 3), np.uint8)
    geometry = Compose(remove_registration(predictor.geometry))
    input_size = geometry(Pair("", image, image), np.random.default_rng(0)).size
    summary = ModelSummary(predictor, file_format, image_size, input_size, warning=warning)
    if not isinstance(predictor, TorchPredictor):
        return summary
    pair_costs, other_costs = _compute_costs(predictor.detector, input_size)
    return replace(summary, pair_costs=pair_costs, other_costs=other_costs)


def summarise_model_file(path: Path, image_size: Size | None = None) -> ModelSummary:
    """Describe a model, a checkpoint or an exported file. The default size is that of training."""
    predictor = load_model(path)
    if isinstance(predictor, TorchPredictor):
        metadata = read_model_file(path).metadata
        file_format = f"{metadata['format']} {metadata['version']}, from ACT {metadata['act']}"
    else:
        exported = predictor.metadata
        file_format = (
            f"ONNX {exported.version}, from ACT {exported.act_version}, in {exported.precision}"
        )
    return _summarise_predictor(predictor, image_size, file_format, None)


def _get_default_classes(source_type: str) -> Sequence[str] | None:
    """Return the classes of a source whose config names none, if its files do not decide them."""
    if source_type == "DroneVehicle":
        return dronevehicle.CLASSES
    parameter = inspect.signature(DATASETS.get(source_type)).parameters.get("classes")
    return parameter.default if parameter and parameter.default is not parameter.empty else None


def summarise_config(config: Config, image_size: Size | None = None) -> ModelSummary:
    """Describe the detector that `config` trains. Its data need not be present."""
    preprocessor, warning = PairPreprocessor(), None
    try:
        source = build_source(config.data)
        adapt_config_to_source(config, source)
        preprocessor = source.preprocessor
    except InputError as error:
        adapt_config_to_modality(config, config.get("modality"))
        if classes := config.data.get("classes") or _get_default_classes(config.data.type):
            config.model.detector.classes = classes
        warning = f"the data is not read, so its classes and calibration may differ ({error})"
    detector = MODELS.build(config.model.detector)
    geometry = config.val_dataloader.get("geometry", ())
    predictor = TorchPredictor(detector, geometry, preprocessor=preprocessor)
    return _summarise_predictor(predictor, image_size, None, warning)
