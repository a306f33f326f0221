"""What `act predict` writes and reports for changed cameras."""

import json

import numpy as np
import pytest

from act.errors import InputError
from act.inference.file_prediction import PredictionRequest, predict_files
from act.inference.flights.adaptation import format_changes
from tests.helpers.datasets import write_file
from tests.helpers.flights import CENTRES, FusingPredictor, make_flight, warp_image

((RGB, IR),) = make_flight(1)


def predict_pairs(root, pairs, has_fallback=True, **options):
    for index, pair in enumerate(pairs):
        for modality, image in zip(("rgb", "ir"), pair, strict=True):
            write_file(root / modality / f"{index}.png", image)
    locations = dict(rgb=str(root / "rgb"), ir=str(root / "ir"))
    request = PredictionRequest(
        output_directory=root / "out", model_name="model", visualize=False, **locations, **options
    )
    return predict_files(FusingPredictor(has_fallback), request)


def test_changes_are_counted(tmp_path):
    summary = predict_pairs(tmp_path, [(RGB, IR), (warp_image(RGB, shift=45), IR), (RGB * 0, IR)])
    counts = json.loads((tmp_path / "out" / "predictions.json").read_text())["adapted"]
    assert {name: count for name, count in counts.items() if count} == dict(
        registered=1, ir_alone=1
    )
    assert list(format_changes(summary.change_counts)) == [
        "In 1 pair, RGB was registered to IR again.",
        "In 1 pair, IR was used alone.",
    ]


def test_boxes_on_rgb_follow_its_shift(tmp_path):
    predict_pairs(tmp_path, [(warp_image(RGB, shift=-20), IR)], label_modality="rgb")
    corners = np.loadtxt(tmp_path / "out" / "labels" / "0.txt", usecols=range(8))
    centres = corners.reshape(-1, 4, 2).mean(1)
    assert np.median(centres[:, 0]) == pytest.approx(np.median(CENTRES, 0)[0] - 20, abs=2)


@pytest.mark.parametrize(
    ("pair", "options", "message"),
    [
        ((RGB, IR * 0), dict(has_fallback=False), "this model needs both"),
        ((RGB[::-1].copy(), IR), dict(label_modality="rgb"), "give --drawn-on ir"),
    ],
)
def test_pair_without_reliable_result_is_reported_and_skipped(tmp_path, pair, options, message):
    summary = predict_pairs(tmp_path, [(RGB, IR), pair], **options)
    assert [path.name for path in (tmp_path / "out" / "labels").iterdir()] == ["0.txt"]
    with pytest.raises(InputError, match=rf"1\.png.*{message}"):
        summary.issues.raise_if_errors()
