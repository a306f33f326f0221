"""Initialising a run from an earlier model: `act train --init`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from act.errors import InputError
from act.formats.annotations.base import normalise_class_name
from act.models.detectors.pair_detector import PairDetector
from act.models.semi_supervised.act import AlignedConsensusTeaching
from act.serialization import ModelFile, get_detector_tensors, read_model_file

_MODALITIES = frozenset({"rgb", "ir"})


def _get_stored_modalities(stored: ModelFile) -> set[str]:
    names = (name for name in get_detector_tensors(stored) if name.startswith("backbone."))
    return {name.split(".")[1] for name in names} & _MODALITIES


def needs_pretrained_weights(detector_config: Mapping[str, Any], path: Path) -> bool:
    """Return whether the model file `path` lacks a pretrained network of `detector_config`."""
    stored = read_model_file(path)
    if detector_config.get("closeups") and "closeups" not in stored.metadata["detector"]:
        return True
    modality = detector_config["backbone"].get("modality")
    return not _get_stored_modalities(stored) >= ({modality} if modality else _MODALITIES)


def _get_architecture(name: str) -> str:
    """Remove the tag from timm's ARCHITECTURE.TAG: it only selects the pretrained weights."""
    return name if name.startswith("mmdet.") else name.partition(".")[0]


def _validate_backbone(detector: PairDetector, stored: ModelFile, path: Path) -> None:
    name = detector.backbone.name
    stored_name = stored.metadata["detector"]["backbone"].get("name")
    if _get_architecture(str(stored_name)) != _get_architecture(name):
        raise InputError(
            f"{path} has the backbone {stored_name}, and this run has {name}: give that run's "
            "config.py as CONFIG, beside --data"
        )
    modalities = detector.backbone.modalities
    if _get_stored_modalities(stored).isdisjoint(modalities):
        raise InputError(
            f"{path} has no weights for the modality {' or '.join(modalities)}: "
            "train without --init"
        )


def _copy_class_rows(
    target: Tensor, source: Tensor, classes: Sequence[str], source_classes: Sequence[str]
) -> bool:
    """Copy a layer whose last rows are its classes, by class name. Return whether it fits."""
    shared_row_count = len(target) - len(classes)
    if source.shape != (shared_row_count + len(source_classes), *target.shape[1:]):
        return False
    target[:shared_row_count] = source[:shared_row_count]
    for row, name in enumerate(classes, shared_row_count):
        if name in source_classes:
            target[row] = source[shared_row_count + source_classes.index(name)]
    return True


def load_initial_weights(model: AlignedConsensusTeaching, path: Path) -> str:
    """Copy every tensor of the model file `path` that fits into the student and the teacher.

    Classes are matched by name. One that the file lacks keeps its initialisation.

    Returns:
        A message that gives the fraction of the weights that was copied, and the new classes.
    """
    stored = read_model_file(path)
    student = model.student
    _validate_backbone(student, stored, path)
    classes = [normalise_class_name(name) for name in student.classes]
    stored_classes = [normalise_class_name(name) for name in stored.metadata["detector"]["classes"]]
    class_layers = {
        f"{module_name}.{layer_name}"
        for module_name, module in student.named_modules()
        for layer_name in getattr(module, "class_layers", ())
    }

    state = student.state_dict()
    stored_state = get_detector_tensors(stored)
    copied_count = 0
    for name in state.keys() & stored_state.keys():
        target, source = state[name], stored_state[name]
        if name.rpartition(".")[0] in class_layers:
            if _copy_class_rows(target, source, classes, stored_classes):
                copied_count += target.numel()
        elif target.shape == source.shape:
            target.copy_(source)
            copied_count += target.numel()
    model.teacher.load_state_dict(state)

    fraction = copied_count / sum(tensor.numel() for tensor in state.values())
    message = f"Starting from {path}, which gives {fraction:.0%} of the weights."
    new_classes = [
        name for name in student.classes if normalise_class_name(name) not in stored_classes
    ]
    return f"{message} New classes: {', '.join(new_classes)}." if new_classes else message
