import pytest

from act.engine.hooks.lr_schedule import RateSchedule
from act.engine.schedule import Schedule


@pytest.mark.parametrize(
    ("warmup_start", "expected"), [(None, [1 / 2, 1, 1]), (1 / 3, [1 / 3, 2 / 3, 1])]
)
def test_warmup_is_linear(warmup_start, expected):
    hook = RateSchedule(2, epoch_factors=(1,), warmup_start=warmup_start)
    factors = [hook.compute_factor(step, Schedule(1, 3, 0)) for step in range(3)]
    assert factors == pytest.approx(expected)


@pytest.mark.parametrize(
    ("restart", "expected"),
    [(False, [0.5, 0.933, 0.75, 0.5, 0.25, 0.067]), (True, [0.5, 0.933, 0.5, 0.854, 0.5, 0.146])],
)
def test_warmup_and_cosine_restart_after_burn_in(restart, expected):
    hook = RateSchedule(2, final=0, restart=restart)
    factors = [hook.compute_factor(step, Schedule(1, 6, 2)) for step in range(6)]
    assert factors == pytest.approx(expected, abs=1e-3)
