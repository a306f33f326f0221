"""The shipped configs."""

import json
import re

import pytest

from act.config.validation import load_config
from act.serialization import read_model_file
from tests.helpers.runs import ROOT, run_training

# tests/config/test_stock.py trains those in configs/stock.
CONFIG_PATHS = sorted({*ROOT.glob("configs/[a-z]*/*.py")} - {*ROOT.glob("configs/stock/*.py")})


def make_loss_names(prefix, names):
    return {f"{prefix}/{name}" for name in names.split()}


HEAD_LOSSES = dict(compact="object class box", c2former="fam_class fam_box odm_class odm_box")
AUXILIARY_LOSSES = make_loss_names("auxiliary", "rgb ir")
CRA_LOSSES = make_loss_names("alignment", "align cycle match smooth")
DENSE_LOSSES = make_loss_names("unlabelled", "class box")
PLUS_LOSSES = make_loss_names("spares", "rgb ir") | make_loss_names("closeups", "class box")


def get_expected_losses(path):
    """Return the names of the losses after burn-in, from the config's METHOD_DETECTOR name."""
    method, detector = re.match(r"(.+)_(compact|c2former)", path.stem).groups()
    unsupervised = make_loss_names("unlabelled", HEAD_LOSSES[detector])
    cmc_mt = unsupervised | AUXILIARY_LOSSES
    # ATR-UMOD has one label set, which gives CRA no offsets unless the IR images are warped.
    cra = set() if path.parent.name == "atr_umod" and "warped" not in path.stem else CRA_LOSSES
    branch_losses = make_loss_names("spares", "rgb_unlabelled ir_unlabelled")
    method_losses = dict(
        supervised=set(),
        supervised_ir=set(),
        supervised_equal_passes=set(),
        supervised_plus=cra | PLUS_LOSSES,
        mean_teacher=DENSE_LOSSES,
        dense_teacher=DENSE_LOSSES,
        mcl=DENSE_LOSSES,
        sood=DENSE_LOSSES | {"unlabelled/layout"},
        cmc_mt=cmc_mt,
        cmc_mt_tg_cmia=cmc_mt,
        act=cmc_mt | cra,
        act_six_epochs=cmc_mt | cra,
        act_plus=unsupervised | cra | PLUS_LOSSES | branch_losses,
    )
    return make_loss_names("labelled", HEAD_LOSSES[detector]) | method_losses[method]


def shrink_config(path, demo):
    """Return the config on `demo`, with a small network and small images, for two steps."""
    config = load_config(path, {"model.pretrained": False, "model.detector.neck.out_channels": 16})
    data = dict(load_config(ROOT / "configs/demo/act_compact.py", {}).data, root=str(demo))
    config.data = dict(config.data, source=data) if "source" in config.data else data
    config.budget = dict(count=4)
    detector = config.model.detector
    detector.backbone.name = "test_resnet"
    if "c2former" in path.name:
        detector.backbone.update(widths=(32, 32, 32, 32), groups=(1, 1, 1, 1))
    detector.head.candidates = 10
    if config.model.get("teaching"):
        config.model.teaching.threshold = 1e-5
    dataset = config.train_dataloader.dataset
    dataset.update(labelled_pairs=2, unlabelled_pairs=2)
    dataset.geometry[0].size = (96, 96)
    dataset.prior = dataset.get("prior") and dict(type="PixelPrior")
    config.val_dataloader.geometry = [dict(type="ResizePair", size=(96, 96))]
    config.train_cfg.update(epochs=1, epoch_steps=2, burn_in=1)
    config.default_hooks.param_scheduler.epoch_factors = None
    config.default_hooks.pictures = None
    return config


@pytest.mark.parametrize("path", CONFIG_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_config_trains_past_burn_in_with_expected_losses(path, demo, tmp_path, monkeypatch):
    monkeypatch.setattr("act.engine.hooks.logger.plot_training_curves", lambda *_: None)
    (tmp_path / "config.py").write_text(shrink_config(path, demo).pretty_text)
    run = tmp_path / "run"
    assert run_training(demo, run, config=tmp_path / "config.py") == 0
    assert json.loads((run / "metrics.json").read_text())["finished"]
    (logged,) = read_model_file(run / "checkpoint.safetensors").metadata["history"]["steps"]
    assert {name for name in logged if "/" in name} == get_expected_losses(path)


@pytest.mark.parametrize(
    ("name", "image_size", "learning_rates"),
    [
        ("dronevehicle", (640, 512), [1e-3] * 4 + [1e-4, 1e-5] + [5e-4] * 2),
        ("vedai", (1024, 1024), [1e-3] * 8 + [1e-4] * 3 + [1e-5] + [5e-4] * 2),
    ],
)
def test_paper_config_has_paper_hyperparameters(name, image_size, learning_rates):
    config = load_config(ROOT / "configs" / name / "act_c2former_5pct.py", {})
    base_rate = config.optim_wrapper.optimizer.lr
    factors = config.default_hooks.param_scheduler.epoch_factors
    assert [base_rate * factor for factor in factors] == pytest.approx(learning_rates)
    assert (config.train_cfg.epochs, config.train_cfg.burn_in) == (len(learning_rates), 2000)
    dataset = config.train_dataloader.dataset
    assert dataset.geometry[0].size == image_size
    assert "Qwen2.5-VL-32B" in dataset.prior.model
