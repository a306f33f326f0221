import numpy as np
import pytest

from tests.helpers.annotation_files import (
    assert_file_error,
    format_robndbox,
    format_voc,
    load_first_labels,
    write_dataset_with_file,
)
from tests.helpers.datasets import run_check, write_file


def format_with_size(width, height):
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    return format_robndbox(0).replace("\n", size)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (format_voc(""), "line 2: the object has no geometry"),
        (format_robndbox(0.5).replace("<w>20</w>", ""), "line 2: a value is missing"),
        (format_robndbox(3), "set 'angle'"),
        (format_with_size(80, 80), "80×80"),
        (format_with_size(128, 160), "EXIF"),
    ],
    ids=["no geometry", "no width", "ambiguous angle", "other size", "transposed size"],
)
def test_voc_reader_reports_invalid_file(tmp_path, text, pattern):
    assert_file_error(tmp_path, "000.xml", text, pattern)


@pytest.mark.parametrize(("unit", "expected"), [("degrees", np.radians(2)), ("radians", 2)])
def test_angle_key_resolves_ambiguous_unit(tmp_path, unit, expected):
    path = write_dataset_with_file(tmp_path, "000.xml", format_robndbox(2), angle=unit)
    assert load_first_labels(path).boxes[0, 4] == pytest.approx(expected)


def test_mixed_angle_units_are_rejected(tmp_path):
    path = write_dataset_with_file(tmp_path, "000.xml", format_robndbox(0.7))
    (tmp_path / "labels" / "001.txt").unlink()
    write_file(tmp_path / "labels" / "001.xml", format_robndbox(40))
    assert "set 'angle'" in run_check(path)["problems"][0]


@pytest.mark.parametrize("drawn_on", [None, "rgb", "ir"])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_labels_of_resized_copy_are_scaled(tmp_path, factor, drawn_on):
    text = format_with_size(160 * factor, 128 * factor)
    path = write_dataset_with_file(tmp_path, "000.xml", text, drawn_on=drawn_on)
    assert load_first_labels(path).boxes[0] * factor == pytest.approx([50, 50, 20, 9, 0])


def test_stated_size_that_boxes_contradict_is_not_applied(tmp_path):
    text = format_with_size(40, 32)
    assert_file_error(tmp_path / "inferred", "000.xml", text, "40×32")
    path = write_dataset_with_file(tmp_path / "declared", "000.xml", text, drawn_on="ir")
    assert load_first_labels(path).boxes[0] == pytest.approx([50, 50, 20, 9, 0])
