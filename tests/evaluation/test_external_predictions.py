import json
import re

import pytest

from act.datasets.sources.pair_folders import PairFolders
from tests.helpers.runs import TINY_CONFIG, run_cli
from tests.helpers.scenes import CLASSES


@pytest.fixture
def prediction_directory(tmp_path):
    (tmp_path / "predictions").mkdir()
    return tmp_path / "predictions"


def write_perfect_predictions(demo, directory, file_format):
    """Write the validation labels as another detector would write its predictions."""
    source = PairFolders(demo, labels="labels_ir", classes=CLASSES)
    for stem in source.stems("val"):
        objects = source.labels(stem)[1].objects
        for corners, class_index in zip(objects.corners, objects.classes, strict=True):
            class_name = CLASSES[class_index]
            pixels = " ".join(map(str, corners.ravel()))
            fractions = " ".join(map(str, (corners / (256, 192)).ravel()))
            file_stem, line = {
                "dota": (stem, f"{pixels} {class_name.upper()} 1"),
                "yolo": (stem, f"{class_index} {fractions} 9.5e-01"),
                "dota results": (f"Task1_{class_name}", f"{stem} 0.9 {pixels}"),
                "without scores": (stem, f"{pixels} {class_name}"),
            }[file_format]
            with (directory / f"{file_stem}.txt").open("a") as file:
                file.write(line + "\r\n")


def run_evaluation(demo, directory):
    out = directory.with_name("out")
    return run_cli("test", TINY_CONFIG, directory, "--data-root", demo, "--out", out)


@pytest.mark.parametrize("file_format", ["dota", "yolo", "dota results"])
def test_perfect_predictions_have_map_of_one(demo, tmp_path, prediction_directory, file_format):
    write_perfect_predictions(demo, prediction_directory, file_format)
    assert run_evaluation(demo, prediction_directory) == 0
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["mAP"] == metrics["breakdown"]["IoU 0.75"]["mAP"] == 1
    assert not metrics["worst"]


def test_predictions_without_scores_are_rejected(demo, prediction_directory, capsys):
    write_perfect_predictions(demo, prediction_directory, "without scores")
    assert run_evaluation(demo, prediction_directory) == 1
    assert "has no score" in capsys.readouterr().err


def test_empty_prediction_directory_is_rejected(demo, prediction_directory, capsys):
    assert run_evaluation(demo, prediction_directory) == 1
    assert "contains no predictions" in capsys.readouterr().err


def test_missing_files_count_as_no_detections(demo, tmp_path, prediction_directory, capsys):
    (prediction_directory / "0012.txt").touch()
    assert run_evaluation(demo, prediction_directory) == 0
    assert "2 of 3 pairs have no file" in capsys.readouterr().out
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names >= {"precision_recall.png", "confusion.png", "worst_3.jpg"}


def test_table_uses_threshold_of_model(demo, prediction_directory, capsys):
    write_perfect_predictions(demo, prediction_directory, "dota results")
    metadata = dict(drawn_on="ir", model_threshold=0.95)
    (prediction_directory / "predictions.json").write_text(json.dumps(metadata))
    assert run_evaluation(demo, prediction_directory) == 0
    assert re.search(r"recall ≥0.95.* 1.000 +0.000 +0.000", capsys.readouterr().out, re.DOTALL)
