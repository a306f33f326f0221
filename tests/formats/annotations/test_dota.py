import numpy as np
import pytest

from act.formats.annotations.base import ImageDetections
from act.formats.annotations.dota import format_dota
from act.formats.limits import MAX_BOXES_PER_IMAGE
from act.structures import IGNORED, Labels
from tests.helpers.annotation_files import (
    NORMALISED_CORNERS,
    PIXEL_CORNERS,
    assert_file_error,
    load_first_labels,
    write_dataset_with_file,
)
from tests.helpers.datasets import run_check, write_small_dataset
from tests.helpers.scenes import make_labels

# A difficult object, a box without area, and an object of a further class.
SPECIAL_OBJECTS = f"{PIXEL_CORNERS} car 1\n5 5 9 9 9 9 5 5 car\n{PIXEL_CORNERS} bus"


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (f"\n{PIXEL_CORNERS} boat 0", "000.txt, line 2: unknown class 'boat'"),
        (f"{PIXEL_CORNERS} car".replace(".", ","), "'30,5'"),
        (f"{PIXEL_CORNERS} car".replace("30.5", "nan"), "'nan'"),
        (f"{NORMALISED_CORNERS} car", "relative"),
        (f"{PIXEL_CORNERS} car 7", "difficult"),
        ("900 20 930 20 930 30 900 30 car", "outside the image"),
    ],
)
def test_dota_reader_reports_invalid_line(tmp_path, text, pattern):
    assert_file_error(tmp_path, "000.txt", text, pattern)


def test_dota_reader_rejects_too_many_objects(tmp_path):
    text = f"{PIXEL_CORNERS} car\n" * (MAX_BOXES_PER_IMAGE + 1)
    assert_file_error(tmp_path, "000.txt", text, "over 100,000 objects")


def test_degenerate_box_and_ignored_class_become_ignored_regions(tmp_path):
    path = write_dataset_with_file(tmp_path, "000.txt", SPECIAL_OBJECTS, ignore=["bus"])
    assert load_first_labels(path).classes.tolist() == [0, IGNORED, IGNORED]
    locations = run_check(path)["notes"]["degenerate"]["places"]
    assert locations == [f"{tmp_path}/labels/000.txt, line 2"]


def test_ignore_difficult_makes_difficult_object_ignored_region(tmp_path):
    path = write_dataset_with_file(
        tmp_path, "000.txt", SPECIAL_OBJECTS, ignore=["*"], ignore_difficult=True
    )
    assert load_first_labels(path).classes.tolist() == [IGNORED] * 3


def test_format_dota_writes_corners_class_and_score():
    labels = make_labels((10, 20, 40, 10, 0, 0))
    text = format_dota(ImageDetections(labels, np.array([0.5]), ["freight car"], (100, 50)))
    fields, score = text.rsplit(" ", 1)
    assert fields == "-10.0000 15.0000 30.0000 15.0000 30.0000 25.0000 -10.0000 25.0000 freight_car"
    assert np.float32(score) == 0.5


def test_format_dota_writes_nothing_without_detections():
    assert format_dota(ImageDetections(Labels(), np.zeros(0), ["car"], (100, 50))) == ""


def write_numbered_names(root, endings, **keys):
    """Write a data set in which each file has a line for each of `endings`."""
    text = "".join(f"{PIXEL_CORNERS} {ending}\n" for ending in endings)
    return write_small_dataset(root, transform_text=lambda _: text, **keys)


def test_last_number_belongs_to_listed_class_name(tmp_path):
    names = ["type 0", "type 1", "type 2", "type 30"]
    path = write_numbered_names(tmp_path, names, classes=names, ignore_difficult=True)
    assert load_first_labels(path).classes.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("endings", "classes"),
    [(["car 0", "car 1", "car 2"], None), (["car", "car 1"], None), (["car 1", "car 2"], ["car"])],
)
def test_last_number_remains_difficult_flag(tmp_path, endings, classes):
    path = write_numbered_names(tmp_path, endings, classes=classes)
    assert run_check(path)["boxes"] == {"car": 5 * len(endings)}


@pytest.mark.parametrize(
    ("classes", "remedy"), [(None, "as 'classes'"), (["type", "type 1"], "end every line")]
)
def test_ambiguous_last_number_is_rejected(tmp_path, classes, remedy):
    path = write_numbered_names(tmp_path, ["type 1", "type 2"], classes=classes)
    assert remedy in run_check(path)["problems"][0]
