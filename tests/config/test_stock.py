"""Converting stock configs, and the shipped ones from training to prediction."""

from functools import cache

import cv2
import numpy as np
import pytest
from mmengine.config import Config
from mmengine.hooks import Hook

from act import Detector
from act.config.loading import read_config_file
from act.config.stock import convert_stock_model, list_stock_configs
from act.config.validation import load_config
from act.engine.runner import ActRunner
from act.errors import InputError
from act.serialization import read_model_file, write_model_file
from tests.helpers.runs import (
    ROOT,
    are_tensors_equal,
    read_checkpoint_metadata,
    read_weights,
    run_cli,
    run_training,
)
from tests.helpers.stock import shorten_run, shrink_detector

HEAD_LOSSES = dict(
    oriented_rcnn="rpn_cls rpn_bbox cls bbox",
    r3det="cls bbox refine0_cls refine0_bbox",
    roi_transformer="rpn_cls rpn_bbox s0.cls s0.bbox s1.cls s1.bbox",
    rotated_fcos="cls bbox centerness",
    rtmdet_r="cls bbox",
)
RETINANET = "rotated_retinanet/rotated-retinanet-rbox-le135_r50_fpn_1x_dota"


@pytest.fixture(scope="module")
def get_run(demo, tmp_path_factory):
    """A function that returns the run directory of a shipped config, which it trains once."""

    @cache
    def train_config(name):
        config = read_config_file(ROOT / "configs" / "stock" / f"{name}.py")
        config.data = read_config_file(ROOT / "configs" / "_base_" / "demo.py").data
        config.budget = dict(count=4)
        shorten_run(config)
        shrink_detector(config.model.detector)
        directory = tmp_path_factory.mktemp(name)
        (directory / "config.py").write_text(config.pretty_text)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("act.engine.hooks.logger.plot_training_curves", lambda *_: None)
            assert run_training(demo, directory / "run", config=directory / "config.py") == 0
        return directory / "run"

    return train_config


@pytest.mark.parametrize("name", [path.stem for path in sorted(ROOT.glob("configs/stock/*.py"))])
def test_shipped_config_trains_past_burn_in_and_predicts(name, get_run, tmp_path):
    (logged,) = read_checkpoint_metadata(get_run(name))["history"]["steps"]
    groups = dict(
        labelled=HEAD_LOSSES[name],
        unlabelled=HEAD_LOSSES[name],
        auxiliary="rgb ir",
        alignment="align cycle match smooth",
    )
    expected = {f"{group}/{term}" for group, terms in groups.items() for term in terms.split()}
    assert {key for key in logged if "/" in key} == expected
    assert logged["pseudo_labels"] > 0

    for modality in ("rgb", "ir"):
        image = np.random.default_rng(0).integers(0, 256, (203, 277, 3), np.uint8)
        cv2.imwrite(str(tmp_path / f"{modality}.png"), image)
    model_path = get_run(name) / "model.safetensors"
    options = "--rgb", tmp_path / "rgb.png", "--ir", tmp_path / "ir.png", "--score", 0
    assert run_cli("predict", model_path, *options, "--out", tmp_path / "out") == 0
    assert any(path.read_text().strip() for path in (tmp_path / "out").rglob("*.txt"))


class InterruptAfterFirstStep(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch):
        if batch_idx == 1:
            raise KeyboardInterrupt


def test_two_stage_run_resumes_exactly(get_run, demo, tmp_path):
    """Both stages sample their anchors and proposals at random."""
    config_path = get_run("oriented_rcnn").parent / "config.py"
    overrides = {"data.root": str(demo), "work_dir": str(tmp_path), "train_cfg.minutes": 0}
    runner = ActRunner.from_cfg(load_config(config_path, overrides))
    runner.register_hook(InterruptAfterFirstStep())
    with pytest.raises(KeyboardInterrupt):
        runner.train()
    assert read_checkpoint_metadata(tmp_path)["step"] == 1
    assert run_training(demo, tmp_path, "--resume", config=config_path) == 0
    assert are_tensors_equal(read_weights(tmp_path), read_weights(get_run("oriented_rcnn")))


def test_dense_detector_exports(get_run, tmp_path):
    """`act export` compares the graph's boxes and scores with PyTorch's."""
    options = "--out", tmp_path / "model.onnx", "--size", 139, 101
    assert run_cli("export", get_run("rtmdet_r") / "model.safetensors", *options) == 0


def test_two_stage_export_is_refused(get_run, tmp_path, capsys):
    model_path = get_run("oriented_rcnn") / "model.safetensors"
    assert run_cli("export", model_path, "--out", tmp_path / "model.onnx") == 1
    assert "single-stage" in capsys.readouterr().err


def test_model_file_cannot_name_the_function_that_nms_evaluates(get_run, tmp_path):
    model_file = read_model_file(get_run("oriented_rcnn") / "model.safetensors")
    model_file.metadata["detector"]["head"]["head"]["test_cfg"]["nms"]["type"] = "print"
    write_model_file(tmp_path / "model.safetensors", "model", model_file)
    with pytest.raises(InputError, match="names code"):
        Detector.load(tmp_path / "model.safetensors")


def test_torchvision_resnet_becomes_its_timm_equivalent():
    detector = convert_stock_model(RETINANET)["detector"]
    assert detector["backbone"] == dict(
        type="TwoStreams",
        name="resnet50.tv_in1k",
        frozen=("stem",),
        frozen_statistics=True,
        strides=(4, 8, 16, 32),
    )
    assert detector["head"]["angle"] == "le135"


def test_modified_resnet_stays_a_registered_backbone():
    model = Config.fromfile(list_stock_configs()[RETINANET]).model
    model.backbone.deep_stem = True
    original = model.to_dict()
    backbone = convert_stock_model(model)["detector"]["backbone"]
    assert (backbone["name"], backbone["arguments"]["deep_stem"]) == ("mmdet.ResNet", True)
    assert model.to_dict() == original


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("h2rbox/h2rbox-le90_r50_fpn_adamw-1x_dota", "H2RBoxDetector"),
        ("r3det/r3det-oc_r50_fpn_1x", "did you mean 'r3det/r3det-oc_r50_fpn_1x_dota'"),
    ],
)
def test_unusable_config_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        convert_stock_model(name)
