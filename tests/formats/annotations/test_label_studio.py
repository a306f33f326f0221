import json
import math

import pytest

from tests.helpers.annotation_files import (
    assert_file_error,
    load_first_labels,
    write_dataset_with_file,
)
from tests.helpers.datasets import load_source

# Each is a box of 32×16 pixels around (72, 48), with its long side vertical.
RECTANGLE = dict(x=50, y=25, width=20, height=12.5, rotation=90)
ELLIPSE = dict(x=45, y=37.5, radiusX=10, radiusY=6.25, rotation=90)
POLYGON = dict(points=[[40, 25], [50, 25], [50, 50], [40, 50]])


def make_result(result_type, geometry):
    value = geometry | ({result_type: ["freight car"]} if result_type.endswith("labels") else {})
    return dict(id="a", type=result_type, original_width=160, original_height=128, value=value)


def format_task(annotations, image="/data/upload/1/6eaa5684-000.jpg"):
    return json.dumps([dict(data=dict(image=image), annotations=annotations)])


@pytest.mark.parametrize(
    "results",
    [
        [make_result("rectanglelabels", RECTANGLE), make_result("choices", RECTANGLE)],
        [make_result("rectangle", RECTANGLE), make_result("labels", RECTANGLE)],
        [make_result("ellipselabels", ELLIPSE)],
        [make_result("polygonlabels", POLYGON)],
    ],
)
def test_region_becomes_box_in_pixels(tmp_path, results):
    text = format_task([dict(result=results)])
    labels = load_first_labels(write_dataset_with_file(tmp_path, "project.json", text))
    assert labels.classes.tolist() == [1]
    assert labels.boxes[0] == pytest.approx([72, 48, 32, 16, math.pi / 2], abs=1e-3)


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [([], False), ([dict(was_cancelled=True)], False), ([dict(result=[])], True)],
)
def test_only_submitted_task_is_labelled(tmp_path, annotations, expected):
    text = format_task(annotations, "/data/local-files/?d=card%2F000.jpg")
    source = load_source(write_dataset_with_file(tmp_path, "project.json", text))
    assert source.has_labels("000") == expected


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        (format_task([{}, {}]), "2 annotations"),
        (format_task([dict(result=[make_result("rectangle", RECTANGLE)])]), "no class"),
        (format_task([dict(result=[make_result("brushlabels", {})])]), "not supported"),
        ('[{"image": "000.jpg", "annotation_id": 1}]', "JSON-MIN"),
    ],
    ids=["two annotations", "no class", "brush", "JSON-MIN"],
)
def test_label_studio_reader_reports_invalid_task(tmp_path, text, pattern):
    assert_file_error(tmp_path, "project.json", text, pattern)
