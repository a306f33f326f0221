from numpy.testing import assert_allclose

from act.engine.hooks.size_prior import FitSizePrior
from tests.helpers.runs import TINY_PLUS_CONFIG, build_runner
from tests.helpers.scenes import make_labels


def test_teacher_gets_the_labelled_sizes_at_the_scale_of_inference(demo, tmp_path):
    runner = build_runner(demo, tmp_path, {}, config=TINY_PLUS_CONFIG)
    labels = make_labels(*[(40, 30, 16, 8, 0, 1)] * 20, (40, 30, 90, 90, 0, -1))
    runner.train_loop.dataset.labels = {"000": (labels, labels)}
    FitSizePrior().before_train(runner)
    prior = runner.train_loop.context.model.teacher.closeups.size_prior
    assert_allclose(prior.means[1].exp(), [20, 10], rtol=1e-5)
    assert prior.precisions.flatten(1).any(1).tolist() == [False, True, False]
