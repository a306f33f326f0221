import pytest
import torch

from act.config.validation import load_config
from act.errors import InputError
from act.models.semi_supervised.offline_labels import OfflineLabels
from act.structures import IGNORED
from act.structures.batch import Detections
from tests.helpers.runs import TINY_PLUS_CONFIG

# The x of a box, a score and a class. The object at x = 50 is a vehicle of uncertain class.
ROWS = (10, 0.6, 0), (50, 0.25, 2), (90, 0.2, 1), (50, 0.15, 1), (130, 0.06, 0)


def select_labels(rows, **settings):
    x, scores, classes = torch.tensor(rows, dtype=torch.float32).view(-1, 3).T
    boxes = torch.tensor([0.0, 20, 20, 10, 0]).repeat(len(x), 1)
    boxes[:, 0] = x
    labels = OfflineLabels(**settings).select_labels(Detections(boxes, scores, classes.long()))
    return list(zip(labels.boxes[:, 0].tolist(), labels.classes.tolist(), strict=True))


def test_objects_are_labelled_ignored_or_dropped_by_their_summed_scores():
    assert select_labels(ROWS) == [(10, 0), (50, 2), (90, IGNORED)]


def test_threshold_may_be_below_ignore_threshold():
    assert select_labels(ROWS, threshold=0.05) == [(10, 0), (50, 2), (90, 1), (130, 0)]


def test_pair_without_detections_has_no_labels():
    assert select_labels([]) == []


def test_config_without_scouting_hook_is_rejected():
    with pytest.raises(InputError, match="OfflineLabels would have no pseudo-labels"):
        load_config(TINY_PLUS_CONFIG, {"default_hooks.scouting": None})
