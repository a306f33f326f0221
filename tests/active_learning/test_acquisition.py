import numpy as np
import pytest

from act.active_learning.acquisition import compute_acquisition_scores, select_coreset

CLUSTERS = np.repeat(np.arange(4), [20, 5, 2, 2])
EMBEDDINGS = np.eye(4)[CLUSTERS] + np.random.default_rng(0).normal(0, 0.01, (len(CLUSTERS), 4))
ACQUISITION_SCORES = np.linspace(2, 1, len(CLUSTERS))
NO_EMBEDDINGS = np.zeros((0, 4))


def test_select_coreset_covers_every_cluster_before_repeating():
    selected = select_coreset(EMBEDDINGS, ACQUISITION_SCORES, NO_EMBEDDINGS, 4)
    assert selected[0] == 0
    assert sorted(CLUSTERS[selected]) == [0, 1, 2, 3]


def test_select_coreset_skips_labelled_cluster():
    assert 0 not in CLUSTERS[select_coreset(EMBEDDINGS, ACQUISITION_SCORES, np.eye(4)[:1], 3)]


def test_select_coreset_accepts_identical_embeddings():
    assert sorted(select_coreset(np.ones((3, 4)), np.zeros(3), NO_EMBEDDINGS, 3)) == [0, 1, 2]


@pytest.fixture
def acquisition_scores():
    predictions = dict(
        crowded=([0.99] * 20, [0] * 20),
        confident=([0.99], [0]),
        uncertain=([0.4], [0]),
        rare=([0.99], [1]),
        empty=([], []),
    )
    arrays = [
        (np.array(scores), np.array(classes, int)) for scores, classes in predictions.values()
    ]
    return dict(zip(predictions, compute_acquisition_scores(arrays, 0.4, 2), strict=True))


def test_acquisition_score_favours_uncertainty(acquisition_scores):
    assert acquisition_scores["uncertain"] > 1.9 * acquisition_scores["confident"]


def test_acquisition_score_favours_rare_class(acquisition_scores):
    assert acquisition_scores["rare"] > 2 * acquisition_scores["confident"]


def test_acquisition_score_is_zero_without_detections(acquisition_scores):
    assert acquisition_scores["empty"] == 0
