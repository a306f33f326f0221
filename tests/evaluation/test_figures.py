from unittest.mock import Mock

import numpy as np
import torch

from act.evaluation import figures
from act.evaluation.average_precision import Matches
from act.evaluation.error_analysis import EvaluatedPair
from act.formats.images import read_image
from act.structures.batch import Detections
from act.visualization import montage
from act.visualization.boxes import get_class_colour
from tests.helpers.scenes import make_labels


def test_worst_pair_marks_each_error(tmp_path, monkeypatch):
    labels = make_labels(*[(x, 30, 20, 8, 0, 0) for x in (20, 60, 100)])
    boxes = torch.tensor([(x, 30.0, 20, 8, 0) for x in (20, 60, 140)])
    detections = Detections(boxes, torch.ones(3), torch.tensor([0, 1, 0]))
    source = Mock(classes=["car", "van"], images=lambda _: np.zeros((2, 64, 160, 3), np.uint8))
    monkeypatch.setattr(montage, "mark_boxes", mark_boxes := Mock(wraps=montage.mark_boxes))
    pair = EvaluatedPair("a", detections, labels, None)
    figures.draw_worst_pairs(tmp_path, [(3, pair)], source, 0.5)
    marks = {call.args[2]: call.args[1][:, 0].tolist() for call in mark_boxes.call_args_list}
    assert marks == {"wrong class": [60], "missed": [100], "false": [140]}


def test_curve_has_colour_of_its_class(tmp_path):
    matches = Matches(np.ones(2), np.array([9, 9]), np.ones(2, bool), np.array([9, 9]))
    figures.plot_precision_recall(tmp_path / "a.png", matches, "abcdefghij")
    assert (read_image(tmp_path / "a.png") == get_class_colour(9)).all(2).any()
    assert len(set(map(get_class_colour, range(40)))) == 40
