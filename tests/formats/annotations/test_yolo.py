import numpy as np
import pytest

from act.formats.annotations.base import ImageDetections
from act.formats.annotations.yolo import format_yolo
from tests.helpers.annotation_files import (
    NORMALISED_CORNERS,
    assert_file_error,
    load_first_labels,
    write_dataset_with_file,
)
from tests.helpers.datasets import (
    NAMES,
    run_check,
    write_data_file,
    write_file,
    write_small_dataset,
)
from tests.helpers.scenes import make_labels

# Files of an export that number the classes in the reverse order of `NAMES`.
CLASS_NAME_FILES = [
    ("labels/classes.txt", "Freight car\ncar\n"),
    ("labels/Classes.TXT", "Freight car\ncar\n"),
    ("Data.YML", "names: [freight_car, car]"),
    ("data.yaml", "names: {1: car, 0: freight_car}"),
]


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (f"2 {NORMALISED_CORNERS}", "line 1: unknown class '2'.*'names'"),
        (f"{NORMALISED_CORNERS} 0", "'.1' is not a class index"),
        ("0 .5 .5 .1 .1 .7", "line 1: .* may be a score, a track ID or an angle"),
        ("0 .5 .5 .1 .1 .7 1", "line 1: .*track ID"),
        ("0 .5 .5 .1 .1 .7 12", "line 1: .*track ID"),
        ("0 50 50 10 10 .7 12", "line 1: .*track ID"),
        (f"0 {NORMALISED_CORNERS} .1 .15 .7 12", "line 1: .*track ID"),
        ("0 50 50 10 10", "a centre or a corner"),
    ],
)
def test_yolo_reader_reports_invalid_line(tmp_path, text, pattern):
    assert_file_error(tmp_path, "000.txt", text, pattern)


@pytest.mark.parametrize(("file_name", "text"), CLASS_NAME_FILES)
def test_class_indices_follow_exported_names(tmp_path, file_name, text):
    path = write_small_dataset(tmp_path, "yolo.txt")
    write_file(tmp_path / file_name, text)
    assert load_first_labels(path).classes.tolist() == [1, 0]


@pytest.mark.parametrize(("file_name", "text"), CLASS_NAME_FILES)
def test_names_key_overrides_exported_names(tmp_path, file_name, text):
    path = write_small_dataset(tmp_path, "yolo.txt", names=NAMES)
    write_file(tmp_path / file_name, text)
    assert load_first_labels(path).classes.tolist() == [0, 1]


def test_class_indices_without_names_are_rejected(tmp_path):
    write_small_dataset(tmp_path, "yolo.txt")
    report = run_check(write_data_file(tmp_path, classes=None))
    assert "list the names as 'classes'" in report["problems"][0]


def test_format_yolo_normalises_corners_without_clipping():
    labels = make_labels((10, 20, 40, 10, 0, 0))
    text = format_yolo(ImageDetections(labels, np.array([0.5]), NAMES, (100, 50)))
    expected = [0, -0.1, 0.3, 0.3, 0.3, 0.3, 0.5, -0.1, 0.5]
    assert list(map(float, text.split())) == pytest.approx(expected, abs=1e-9)


def test_contradictory_class_lists_are_rejected(tmp_path):
    path = write_small_dataset(tmp_path, "yolo.txt")
    write_file(tmp_path / "labels" / "classes.txt", "car\nfreight car\n")
    write_file(tmp_path / "labels" / "obj.names", "freight car\ncar\n")
    assert "number the classes differently" in run_check(path)["problems"][0]


@pytest.mark.parametrize("columns", ["0.75 1", "0.75 12", "12"])
def test_track_id_after_rotated_box_is_ignored(tmp_path, columns):
    path = write_dataset_with_file(tmp_path, "000.txt", f"1 {NORMALISED_CORNERS} {columns}")
    assert load_first_labels(path).boxes[0] == pytest.approx([24, 19.2, 16, 12.8, 0], abs=1e-3)
