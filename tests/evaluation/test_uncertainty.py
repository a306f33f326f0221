"""`act test` on prediction files, whose counts and APs are worked by hand."""

import json

import pytest

from tests.helpers.datasets import OBJECTS, format_dota_labels, write_file, write_small_dataset
from tests.helpers.runs import run_cli

CAR, FREIGHT_CAR = OBJECTS
FALSE_CAR = "car", (120, 30, 24, 10, 0)


def write_predictions(directory, objects_by_pair):
    for index, objects in enumerate(objects_by_pair):
        text = format_dota_labels(objects, None, None).replace(" 0\n", " 0.9\n")
        write_file(directory / f"{index:03}.txt", text)
    return directory


def test_counts_intervals_and_paired_difference(tmp_path, capsys):
    path = write_small_dataset(tmp_path, count=10)
    model = [[CAR, FREIGHT_CAR, FALSE_CAR]] * 3 + [[CAR, FREIGHT_CAR]] * 6 + [[FREIGHT_CAR]]
    baseline = [[item for item in objects if item != FREIGHT_CAR] for objects in model]
    arguments = [write_predictions(tmp_path / "model", model), "--out", tmp_path / "out"]
    arguments += ["--compare", write_predictions(tmp_path / "baseline", baseline)]
    assert run_cli("test", "--data", path, *arguments) == 0
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())

    counts = metrics["counts"]["classes"]["car"]
    low, high = counts.pop("interval")
    assert counts == dict(labelled=10, detected=12, relative_error=0.2, mean_absolute_error=0.4)
    assert low < 0 < 0.4 < high
    low, high = metrics["intervals"]["mAP"]
    assert 0.6 < low < metrics["mAP"] < high
    # Both have the same cars, whose variation cancels only if the resamples are paired.
    comparison = metrics["comparison"]
    assert comparison["pairs"] == 10
    assert comparison["mAP"]["difference"] == pytest.approx(0.5)
    assert comparison["mAP"]["interval"] == pytest.approx([0.5, 0.5])
    assert "The mAP is higher than" in capsys.readouterr().out
