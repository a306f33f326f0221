import pytest
from numpy.testing import assert_allclose

from tests.helpers.annotation_files import (
    PIXEL_CORNERS,
    assert_file_error,
    load_first_labels,
    write_dataset_with_file,
)


@pytest.mark.parametrize(
    "text",
    [
        f"imagesource:drone\ngsd:0.1\n{PIXEL_CORNERS} freight car 0\n".replace(" ", "\t"),
        f"x1 y1 x2 y2 x3 y3 x4 y4 class difficult\n# comment\n{PIXEL_CORNERS} Freight-Car",
        f"{PIXEL_CORNERS} freight_car 0\n".replace(" ", ",").replace("_", " ") + ",,,,\n",
        f"{PIXEL_CORNERS} freight_car 0\n".replace(" ", "; "),
        f"{PIXEL_CORNERS} 1 0",
        "1 10 20 30.5 20 30.5 30.01 10 30.01",
        "class_id x_center y_center width height\n1.0 0.1265625 0.1953125 0.128125 7.8125e-2",
    ],
)
def test_text_parser_accepts_separators_headers_and_comments(tmp_path, text):
    labels = load_first_labels(write_dataset_with_file(tmp_path, "000.TXT", text))
    assert labels.classes.tolist() == [1]
    assert_allclose(labels.boxes, [[20.25, 25, 20.5, 10, 0]], atol=0.02)


@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        ("not a label", "line 1: write"),
        (f"x1 x2 x3 x4 y1 y2 y3 y4 class\n{PIXEL_CORNERS} car", "line 1: 'x1' is not"),
        (f"{PIXEL_CORNERS} car".encode("utf-16"), "UTF-8"),
    ],
    ids=["free text", "reordered columns", "UTF-16"],
)
def test_text_parser_reports_invalid_file(tmp_path, content, pattern):
    assert_file_error(tmp_path, "000.txt", content, pattern)
