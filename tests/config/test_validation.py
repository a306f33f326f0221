import pytest

from act.config.validation import load_config
from act.errors import InputError
from tests.helpers.runs import TINY_CONFIG


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.teaching.treshold", 0.5, "did you mean 'threshold'"),
        ("model.teching", None, "did you mean 'teaching'"),
        ("budgte.percent", 5, "did you mean 'budget'"),
        ("budget.precent", 5, "did you mean 'percent'"),
        ("default_hooks.emma.horizon", 5, "default_hooks.emma"),
        ("default_hooks.scoutng", None, "default_hooks.scoutng"),
        ("optim_wrapper.optimizer.rate", 1, "optimizer.rate"),
        ("model.detector.head.type", "Nothing", "unknown type 'Nothing'"),
        ("default_hooks.mining.threshold", 0.5, "'default_hooks.mining' has no type"),
        ("model.teaching.threshold", "high", "must be a number, got 'high'"),
        ("budget.count", 2.5, "'budget.count' must be an integer, got 2.5"),
        ("train_cfg", None, "has no 'train_cfg'"),
        ("default_hooks.ema", None, "default_hooks.ema.horizon=1"),
        ("modality", "thermal", "must be rgb, ir or None, got 'thermal'"),
        ("val_dataloader.geometry.5.scale", 1, "does not match the config's structure"),
    ],
)
def test_load_config_rejects_invalid_value(key, value, message):
    with pytest.raises(InputError, match=message):
        load_config(TINY_CONFIG, {key: value})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model.teaching.threshold", 1),
        ("model.pretrained", 0),
        ("data.merge", dict(type="van")),
        ("_variable", 3),
    ],
)
def test_load_config_accepts_equivalent_and_user_defined_values(key, value):
    load_config(TINY_CONFIG, {key: value})
