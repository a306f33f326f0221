import pytest

from act.config.auto_config import adapt_to_initial_detector
from act.config.resolve import resolve_config
from act.config.validation import load_config
from act.engine.warm_start import needs_pretrained_weights
from act.errors import InputError
from act.serialization import read_model_file, write_model_file
from tests.helpers.models import build_small_model
from tests.helpers.runs import TINY_PLUS_CONFIG


@pytest.mark.parametrize(
    ("detector_config", "expected"),
    [
        (dict(backbone=dict(modality="ir")), False),
        (dict(backbone=dict(modality="ir"), closeups=dict(type="CloseUpHead")), True),
        (dict(backbone=dict(type="TwoStreams")), True),
    ],
)
def test_pretrained_weights_are_needed_only_for_missing_networks(
    finished_run, tmp_path, detector_config, expected
):
    stored = read_model_file(finished_run / "model.safetensors")
    tensors = {name: value for name, value in stored.tensors.items() if ".rgb." not in name}
    path = tmp_path / "ir_only.safetensors"
    write_model_file(path, "model", stored._replace(tensors=tensors))
    assert needs_pretrained_weights(detector_config, path) == expected


def test_missing_pretrained_weights_error_names_remedy(tmp_path):
    with pytest.raises(InputError, match="--pretrained FILE"):
        build_small_model("compact", pretrained=str(tmp_path / "absent.safetensors")).init_weights()


def test_shallow_recipe_starts_from_model_of_full_depth(finished_run):
    path = finished_run / "model.safetensors"
    name = read_model_file(path).metadata["detector"]["backbone"]["name"]
    overrides = {"model.detector.backbone.name": f"shallow_{name}", "load_from": str(path)}
    config = resolve_config(load_config(finished_run / "config.py", overrides)).config
    assert config.model.detector.backbone.name == name


@pytest.mark.parametrize(
    ("stored", "expected"), [({}, (96, 48)), (dict(crop_size=[80, 32]), (80, 32))]
)
def test_run_takes_roi_crop_size_of_initial_model(stored, expected):
    config = load_config(TINY_PLUS_CONFIG, {})
    adapt_to_initial_detector(config, dict(backbone=dict(name="test_resnet"), closeups=stored))
    assert config.model.detector.closeups.crop_size == expected
