import numpy as np

from act.transforms.collisions import has_collision
from tests.helpers.scenes import to_polygon


def test_has_collision_equals_shapely():
    pairs = np.random.default_rng(0).uniform((0, 0, 2, 2, -4), (80, 80, 60, 20, 4), (300, 2, 5))
    expected = [to_polygon(a).intersects(to_polygon(b)) for a, b in pairs]
    assert [has_collision(a, [b]) for a, b in pairs.tolist()] == expected
    assert 30 < sum(expected) < 270


def test_has_collision_includes_the_margin():
    box, others = (0, 0, 2, 2, 0), [(90, 0, 2, 2, 0), (12, 0, 2, 2, 0)]  # 10 px apart
    assert has_collision(box, others, margin=10.1) and not has_collision(box, others, margin=9.9)
