"""MMEngine's top-level `param_scheduler`."""

import pytest
from mmengine.hooks import Hook

from act.errors import InputError
from tests.helpers.runs import train_with_hook

OVERRIDES = {
    "model": dict(teaching=None, auxiliary=None, alignment=None),
    "default_hooks": dict(pictures=None, scouting=None),
    "optim_wrapper.optimizer.lr": 0.01,
    "param_scheduler": [
        dict(type="LinearLR", start_factor=0.5, by_epoch=False, end=3),
        dict(type="MultiStepLR", milestones=[1], gamma=0.1),
    ],
}


class RecordRates(Hook):
    def __init__(self, stop_step):
        self.stop_step = stop_step
        self.rates = []

    def before_train_iter(self, runner, batch_idx, data_batch):
        self.rates.append(runner.optim_wrapper.optimizer.param_groups[0]["lr"])
        if batch_idx == self.stop_step:
            raise KeyboardInterrupt


def test_schedulers_set_rates_before_and_after_resuming(demo, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_with_hook(first := RecordRates(3), demo, tmp_path, OVERRIDES)
    with pytest.raises(KeyboardInterrupt):
        train_with_hook(resumed := RecordRates(4), demo, tmp_path, OVERRIDES | dict(resume=True))
    assert first.rates == pytest.approx([0.005, 0.0075, 0.01, 0.001])
    assert resumed.rates == pytest.approx([0.001, 0.001])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"param_scheduler": dict(type="LinearLR", colour=1)}, "colour"),
        ({"param_scheduler": dict(type="ReduceOnPlateauLR")}, "validation metrics"),
        ({"default_hooks.param_scheduler": None}, "would never run"),
    ],
)
def test_unusable_scheduler_is_rejected(overrides, message, demo, tmp_path):
    with pytest.raises(InputError, match=message):
        train_with_hook(RecordRates(0), demo, tmp_path, OVERRIDES | overrides)
