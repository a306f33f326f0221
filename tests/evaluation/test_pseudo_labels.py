import json
import shutil

import numpy as np
import pytest

from act.evaluation.average_precision import Matches
from act.evaluation.pseudo_labels import evaluate_pseudo_labels, summarise_matches


def test_summarise_matches_equals_manual_calculation():
    matches = Matches(np.ones(3), np.zeros(3), np.array([True, True, False]), np.zeros(5))
    assert summarise_matches(matches) == pytest.approx(dict(precision=2 / 3, recall=2 / 5, F1=0.5))


def test_evaluate_pseudo_labels_writes_result_for_max_pairs(finished_run, tmp_path):
    run = shutil.copytree(finished_run, tmp_path / "run")
    result = evaluate_pseudo_labels(run, data_root=None, max_pairs=2)
    assert (result["split"], result["pairs"]) == ("unlabelled", 2)
    assert json.loads((run / "pseudo_labels.json").read_text()) == result
