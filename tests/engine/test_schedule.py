import pytest

from act.engine.schedule import Schedule, TimeEstimator, count_pass_steps
from act.errors import InputError


@pytest.mark.parametrize(("burn_in", "expected"), [(0.25, 50), (30, 30), (1, 1), (0, 0)])
def test_burn_in_is_step_count_or_fraction(burn_in, expected):
    assert Schedule(2, 100, burn_in).burn_in_steps == expected


def test_schedule_rejects_empty_epoch():
    with pytest.raises(
        InputError, match=r"train_cfg\.epoch_steps must be a positive integer, got 0"
    ):
        Schedule(2, 0, 0)


@pytest.mark.parametrize(("unlabelled_count", "expected"), [(100, 13), (0, 3)])
def test_pass_covers_unlabelled_pairs_or_else_labelled_ones(unlabelled_count, expected):
    dataset_config = dict(labelled_pairs=2, unlabelled_pairs=4)
    assert count_pass_steps(dataset_config, 10, unlabelled_count, batches_per_step=2) == expected


def test_time_estimate_expects_slower_steps_after_burn_in():
    estimator = TimeEstimator(total_steps=100, unlabelled_start_step=60, cost_ratio=2.5)
    assert estimator.estimate_seconds(0) is None
    estimator.record_step(9, seconds=1)
    assert estimator.estimate_seconds(10) == 50 + 40 * 2.5
    estimator.record_step(69, seconds=2)
    assert estimator.estimate_seconds(70) == pytest.approx(30 * 2)
