import numpy as np
import torch
from numpy.testing import assert_allclose
from scipy.stats import multivariate_t

from act.models.heads.size_prior import SizePrior


def make_boxes(sizes):
    return torch.nn.functional.pad(torch.as_tensor(sizes, dtype=torch.float32), (2, 1))


def fit_prior(log_scale_std, car_count=200, **settings):
    """Fit 24×10 px cars and ten 48×14 px trucks. The third class has no box."""
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1], [car_count, 10])
    log_sizes = np.log([[24, 10], [48, 14]])[classes] + rng.normal(0, 0.08, (len(classes), 2))
    log_sizes += rng.normal(0, log_scale_std, (len(classes), 1))
    prior = SizePrior(3, **settings)
    return prior, prior.fit(make_boxes(np.exp(log_sizes)), torch.from_numpy(classes))


def test_factor_is_highest_for_the_class_of_that_size():
    prior, is_fitted = fit_prior(0)
    factors = prior(make_boxes([[24, 10], [10, 24], [48, 14]]))
    assert is_fitted
    assert_allclose(factors, [[1, 0.5, 1], [1, 0.5, 1], [0.5, 1, 1]], atol=0.1)


def test_factor_is_a_relative_student_t_density():
    prior, _ = fit_prior(0, power=1, min_factor=0)
    distribution = multivariate_t(prior.means[0], prior.precisions[0].inverse(), df=4)
    sizes = np.array([[27, 10], [22, 12], [40, 9]])
    expected = distribution.pdf(np.log(sizes)) / distribution.pdf(prior.means[0])
    assert_allclose(prior(make_boxes(sizes))[:, 0], expected, rtol=1e-3)


def test_prior_is_neutral_if_scales_vary_or_boxes_are_few():
    for prior, is_fitted in (fit_prior(0.3), fit_prior(0, car_count=12)):
        assert not is_fitted and (prior(make_boxes([[24, 10], [200, 90]])) == 1).all()


def test_fit_discards_the_sizes_of_an_initial_model():
    prior, _ = fit_prior(0)
    assert not prior.fit(torch.zeros(0, 5), torch.zeros(0, dtype=torch.long))
    assert (prior(make_boxes([[200, 90]])) == 1).all()
