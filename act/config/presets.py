"""The variants of ACT+ that `act train --preset` selects."""

from mmengine.config import Config

from act.config.loading import CONFIG_DIRECTORY, apply_overrides, read_config_file
from act.errors import InputError


def _multiply_image_scale(config: Config, factor: float) -> None:
    """Multiply the scale of whole images, of training crops and of RoI crops by `factor`."""
    dataset = config.train_dataloader.dataset
    resizes = [step for step in config.val_dataloader.geometry if step and step.get("scale")]
    if not (resizes and dataset.get("crop") and dataset.get("closeups")):
        return
    for component in (*resizes, dataset.closeups):
        component.scale = round(component.scale * factor, 4)
    dataset.crop.side = tuple(round(length / factor) for length in dataset.crop.side)


def apply_preset(config: Config, name: str) -> None:
    """Merge `configs/_presets_/NAME.py` into an ACT+ `config`.

    The file's `scale_factor` is relative to the image scale of `config`, which suits its data. A
    config that resizes images to a fixed size keeps that size.
    """
    if not config.get("model", {}).get("detector", {}).get("closeups"):
        raise InputError(
            f"--preset {name} is a variant of ACT+, but {config.filename} has no "
            "model.detector.closeups: use an act_plus config, or only a data file"
        )
    overrides = read_config_file(CONFIG_DIRECTORY / "_presets_" / f"{name}.py").to_dict()
    _multiply_image_scale(config, overrides.pop("scale_factor", 1))
    apply_overrides(config, overrides)
