"""Loading a model runs only allowed code, and reads no other file."""

import pytest

from act.engine.storage import load_model, save_model
from act.errors import InputError
from act.inference.backends.pytorch import TorchPredictor
from act.models.detectors.pair_detector import PairDetector
from act.serialization import read_model_file, write_model_file


@pytest.mark.parametrize(
    ("component", "overrides"),
    [
        ("neck", dict(type="os.system")),
        ("neck", dict(type=["TopDownNeck"])),
        ("neck", dict(type="mmdet.FPN", norm_cfg=dict(type="builtins.eval"))),
        ("neck", dict(type="mmdet.FPN", init_cfg=dict(type="BN", checkpoint="model.pth"))),
        ("neck", dict(_scope_="this")),
        ("head", dict(type="StockHead", head=dict(test_cfg=[dict(nms=dict(type="print(1)"))]))),
        ("backbone", dict(name="hf-hub:someone/model")),
        ("backbone", dict(name="local-dir:/tmp")),
        ("backbone", dict(name="no_such_model")),
        ("backbone", dict(frozen=["../file"])),
        ("backbone", dict(name="mmdet.TIMMBackbone")),
        ("backbone", dict(arguments=dict(checkpoint_path="model.pth"))),
    ],
)
def test_load_model_rejects_disallowed_component(model, tmp_path, component, overrides):
    model_file = read_model_file(model)
    model_file.metadata["detector"][component].update(overrides)
    write_model_file(tmp_path / "model.safetensors", "model", model_file)
    with pytest.raises(InputError, match="outside ACT"):
        load_model(tmp_path / "model.safetensors")


def test_shallow_resnet_loads(tmp_path):
    detector = PairDetector(
        backbone=dict(type="TwoStreams", name="shallow_resnet18.tv_in1k", strides=(4,)),
        neck=dict(type="TopDownNeck", out_channels=4),
        head=dict(type="CentreHead", stride=4),
    )
    save_model(tmp_path / "model.safetensors", TorchPredictor(detector))
    assert len(load_model(tmp_path / "model.safetensors").detector.backbone.ir.layer1) == 1


@pytest.mark.parametrize(
    "overrides",
    [
        dict(geometry=[dict(type="mmdet.LoadImageFromFile")]),
        dict(geometry=[dict(type="ResizePair", colour=1)]),
        dict(detector=dict(classes=["car"])),
        dict(detector=None),
        dict(threshold="high"),
    ],
)
def test_load_model_names_file_with_invalid_metadata(model, tmp_path, overrides):
    model_file = read_model_file(model)
    model_file.metadata.update(overrides)
    write_model_file(tmp_path / "invalid.safetensors", "model", model_file)
    with pytest.raises(InputError, match=r"invalid\.safetensors"):
        load_model(tmp_path / "invalid.safetensors")


@pytest.mark.parametrize(
    ("kept_bytes", "appended_bytes"),
    [(slice(-9), b""), (slice(-9), b"123456789"), (slice(0), b"")],
    ids=["truncated", "overwritten", "empty"],
)
def test_load_model_rejects_corrupt_file(model, tmp_path, kept_bytes, appended_bytes):
    (tmp_path / "model.safetensors").write_bytes(model.read_bytes()[kept_bytes] + appended_bytes)
    with pytest.raises(InputError, match="is corrupt"):
        load_model(tmp_path / "model.safetensors")
