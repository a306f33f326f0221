from pathlib import Path

import pytest

from act.config.resolve import ConfigRequest, read_config
from act.errors import InputError


def test_fast_preset_is_relative_to_config_and_below_overrides():
    overrides = {"model.detector.neck.out_channels": 16}
    path = Path("dronevehicle/act_plus_compact_10pct")  # at scale 0.9, with crops of 110 to 185 px
    config = read_config(ConfigRequest(path, overrides=overrides, preset="fast"))
    dataset = config.train_dataloader.dataset
    assert config.val_dataloader.geometry[0].scale == dataset.closeups.scale == 0.81
    assert dataset.crop.side == (122, 206)
    assert config.model.detector.backbone.name.startswith("mobilenetv4")
    assert config.model.detector.neck.out_channels == 16


def test_accurate_preset_predicts_new_pseudo_labels_after_burn_in():
    config = read_config(ConfigRequest(Path("atr_umod/act_plus_compact_10pct"), preset="accurate"))
    assert config.train_cfg.burn_in < config.default_hooks.scouting.at[0] < 1
    assert config.default_hooks.scouting.type == "ScoutUnlabelled"
    assert config.model.detector.closeups.second_pass


def test_preset_rejects_config_without_roi_head():
    with pytest.raises(InputError, match=r"act_compact\.py has no model\.detector\.closeups"):
        read_config(ConfigRequest(Path("demo/act_compact"), preset="fast"))
