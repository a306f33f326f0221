import json
import shutil

import pytest

from act.inference.file_prediction import PredictionRequest, predict_files
from act.inference.label_layout import LabelLayout
from tests.helpers.blob_predictor import BlobPredictor, draw_box_grid
from tests.helpers.datasets import load_source, write_data_file, write_file


def predict_card(root, stems):
    """Write a pair with N + 1 boxes for the Nth stem, and predict into `root`/out."""
    for index, stem in enumerate(stems):
        image, _ = draw_box_grid(250, 80)
        image[:, 57 * (index + 1) :] = 0
        for modality in ("rgb", "ir"):
            write_file(root / modality / f"{stem}.png", image)
    request = PredictionRequest(
        output_directory=root / "out",
        model_name="model",
        rgb=str(root / "rgb"),
        ir=str(root / "ir"),
        label_formats=["xanylabeling"],
        visualize=False,
        adapt=False,
    )
    return predict_files(BlobPredictor(scale=1.0), request)


def count_boxes(root, stems):
    path = write_data_file(root, labels="out/xanylabeling", train=stems[:1], val=stems[1:])
    source = load_source(path)
    return [len(source.labels(stem)[1]) for stem in stems]


@pytest.mark.parametrize(
    ("stems", "expected_names"),
    [(["a/1", "b/c/2.5"], ["1", "2.5"]), (["a/1", "b/1"], ["a/1", "b/1"])],
)
def test_xanylabeling_files_are_flat_unless_names_collide(tmp_path, stems, expected_names):
    summary = predict_card(tmp_path, stems)
    for stem, name in zip(stems, expected_names, strict=True):
        path = tmp_path / "out" / "xanylabeling" / f"{name}.json"
        image_path = path.parent / json.loads(path.read_text())["imagePath"]
        assert image_path.samefile(tmp_path / "ir" / f"{stem}.png")
    assert bool(summary.option_warnings) == (stems == expected_names)
    assert count_boxes(tmp_path, stems) == [1, 2]


def test_flat_file_keeps_its_pair_when_a_later_flight_repeats_its_name(tmp_path):
    predict_card(tmp_path, ["b/1", "b/2"])
    for modality in ("rgb", "ir"):
        shutil.copytree(tmp_path / modality / "b", tmp_path / modality / "a")
    assert count_boxes(tmp_path, ["b/1", "b/2"]) == [1, 2]


def test_images_that_differ_only_in_directory_get_distinct_paths():
    layout = LabelLayout({stem: (f"/d/{stem}/rgb.jpg", f"/d/{stem}/ir.jpg") for stem in "ab"}, "ir")
    assert str(layout.get_image_path("b", "/d/b/ir.jpg")) == "b/ir.jpg"
    assert str(layout.get_xanylabeling_path("b", "/d/b/ir.jpg")) == "b/ir.json"


@pytest.mark.parametrize(("stems", "expected"), [("a", "000003.json"), ("ab", "a/000003.json")])
def test_frames_of_several_videos_keep_subdirectories(stems, expected):
    layout = LabelLayout({stem: (f"{stem}.mp4", f"{stem}_T.mp4") for stem in stems}, "ir")
    assert str(layout.get_xanylabeling_path("a/000003", "ir/a/000003.jpg")) == expected
