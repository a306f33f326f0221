import json

from act.engine.capacities import Capacities
from act.ops.static_shapes import DynamicSize
from act.serialization import ModelFile


def record_steps(capacities, object_count, step_count=1):
    """Record steps with `object_count` objects, and return the resulting capacity for them."""
    for _ in range(step_count):
        capacities.record_step([object_count * (k == DynamicSize.OBJECTS) for k in DynamicSize])
    return capacities.values[DynamicSize.OBJECTS]


def test_capacity_grows_at_once_and_shrinks_after_a_window_of_small_steps():
    capacities = Capacities()
    assert record_steps(capacities, 400) == 500
    assert record_steps(capacities, 40, step_count=998) == 500
    assert record_steps(capacities, 40) == 50


def test_capacities_resume_within_a_window():
    capacities, resumed = Capacities(), Capacities()
    record_steps(capacities, 400)
    record_steps(capacities, 80, step_count=600)
    capacities.before_save_checkpoint(None, checkpoint := ModelFile({}, {}))
    resumed.after_load_checkpoint(None, ModelFile(json.loads(json.dumps(checkpoint.metadata)), {}))
    assert record_steps(resumed, 40, step_count=398) == 500
    assert record_steps(resumed, 40) == 100
