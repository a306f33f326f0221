import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.datasets.index.near_duplicates import compute_view_descriptor
from act.evaluation.average_precision import Matches, compute_average_precision
from act.evaluation.bootstrap import draw_resamples, resample_average_precision
from tests.helpers.survey_videos import make_frames

BLANK_DESCRIPTOR = compute_view_descriptor(np.zeros((9, 9), np.uint8))  # it shares no view


def resample_blank_pairs(stems):
    return draw_resamples(stems, [BLANK_DESCRIPTOR] * len(stems))


def measure_interval(resamples, values):
    """Return the interval of the mean of each pair's value."""
    means = resamples.sum_values(values) / resamples.sum_values(np.ones(len(values)))
    return resamples.compute_interval(means)


def make_matches(rng):
    detection_count = rng.integers(5)
    true_positives = rng.random(detection_count) < 0.6
    object_count = true_positives.sum() + rng.integers(2)
    scores, classes = rng.random(detection_count), np.zeros(detection_count)
    counts = np.array([[detection_count], [object_count]])
    return Matches(scores, classes, true_positives, np.zeros(object_count), *counts)


@pytest.mark.parametrize("eleven_points", [False, True])
def test_weighted_ap_equals_that_of_repeated_pairs(eleven_points):
    rng = np.random.default_rng(0)
    pairs = [make_matches(rng) for _ in range(30)]
    resamples = resample_blank_pairs([f"{index % 3}/{index}" for index in range(30)])
    actual = resample_average_precision(Matches.concatenate(pairs), 0, resamples, eleven_points)
    for weights, value in zip(resamples.weights[:10].astype(int), actual, strict=False):
        drawn = [pairs[index] for index in np.repeat(range(30), weights[resamples.pair_units])]
        expected = compute_average_precision(Matches.concatenate(drawn), 0, eleven_points)
        assert value == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("flight_count", [25, 150])
def test_interval_of_repeated_frames_is_that_of_their_flights(flight_count):
    values = np.random.default_rng(0).normal(size=flight_count)
    stems = [f"{flight}/{frame}" for flight in range(flight_count) for frame in range(10)]
    low, high = measure_interval(resample_blank_pairs(stems), values.repeat(10))
    assert_allclose(high - low, 2 * 2 * values.std(ddof=1) / flight_count**0.5, rtol=0.15)


def test_frames_of_one_view_are_one_unit():
    images = [image for seed in range(4) for image in make_frames(seed, [0, 4, 8])]
    descriptors = list(map(compute_view_descriptor, images))
    resamples = draw_resamples(list(map(str, range(12))), descriptors)
    assert resamples.pair_units.tolist() == np.repeat(range(4), 3).tolist()


def test_single_pair_has_no_interval():
    assert measure_interval(resample_blank_pairs(["a"]), np.ones(1)) is None
