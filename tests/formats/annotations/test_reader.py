import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from act.formats.annotations.base import SCORE_COLUMN
from act.formats.annotations.reader import read_annotations
from tests.helpers.annotation_files import (
    assert_file_error,
    get_rows,
    load_first_labels,
    write_dataset_with_file,
)
from tests.helpers.datasets import (
    AXIS_ALIGNED_FORMATS,
    COMBINED_FORMATS,
    FORMATS,
    NAMES,
    OBJECTS,
    PER_IMAGE_FORMATS,
    SIZE,
    count_warnings,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_labels,
    write_small_dataset,
)
from tests.helpers.scenes import BOX_STRATEGY, compute_polygon_iou, to_polygon

TEXT_VARIANTS = {
    "unchanged": str,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
    "whitespace and CR": lambda text: "\n" + text.replace("\n", " \t\r"),
    "upper case": lambda text: text.replace("freight", "FREIGHT").replace("car", "Car"),
}
AMBIGUOUS_LINE = "1 20 30 20 30 30 10 30 0"  # valid as DOTA and as YOLO


@pytest.mark.parametrize("label_format", FORMATS)
@pytest.mark.parametrize("variant", TEXT_VARIANTS)
def test_readers_agree_on_boxes(tmp_path, label_format, variant):
    path = write_small_dataset(tmp_path, label_format, transform_text=TEXT_VARIANTS[variant])
    _, labels = load_source(path).labels("003")
    assert labels.classes.tolist() == [0, 1]
    assert_allclose(labels.boxes, [box for _, box in OBJECTS], atol=2e-3)


@pytest.mark.parametrize(
    "label_format", [*AXIS_ALIGNED_FORMATS, "bndbox.xml", "coco.json", "cvat.xml"]
)
def test_readers_flag_axis_aligned_boxes(tmp_path, label_format):
    path = write_small_dataset(tmp_path, label_format, objects=[("car", (40, 30, 10, 24, 0))])
    assert_allclose(load_first_labels(path).boxes, [(40, 30, 24, 10, np.pi / 2)], atol=1e-3)
    assert count_warnings(run_check(path)) == {"upright": 5}


@pytest.mark.parametrize("label_format", FORMATS)
def test_readers_preserve_real_labels(shared, tmp_path, label_format):
    root = shared / "data" / "atr_umod"
    stems = (root / "labelled" / "10pct_0.txt").read_text().split()
    directories = dict(rgb=str(root / "rgb"), ir=str(root / "ir"))
    original = load_source(
        write_data_file(
            tmp_path, labels=str(root / "labels"), labelled=stems, classes=None, **directories
        )
    )
    names = original.classes
    labels_by_stem = {stem: original.labels(stem)[1] for stem in stems}
    assert sum(map(len, labels_by_stem.values())) > 300
    objects_by_stem = {
        stem: [
            (names[class_index], box.tolist())
            for class_index, box in zip(labels.classes, labels.boxes, strict=True)
        ]
        for stem, labels in labels_by_stem.items()
    }
    write_labels(tmp_path / "labels", label_format, objects_by_stem, (640, 512), names)
    converted = load_source(write_data_file(tmp_path, classes=names, **directories))
    for stem, expected in labels_by_stem.items():
        _, actual = converted.labels(stem)
        assert actual.classes.tolist() == expected.classes.tolist()
        for actual_box, expected_box in zip(actual.boxes, expected.boxes, strict=True):
            assert compute_polygon_iou(to_polygon(actual_box), to_polygon(expected_box)) > 0.999


@given(BOX_STRATEGY, st.sampled_from([name for name in FORMATS if name != "radians.xml"]))
def test_readers_preserve_arbitrary_box(tmp_path_factory, box, label_format):
    objects = [("car", box)]
    if label_format in COMBINED_FORMATS:
        text = COMBINED_FORMATS[label_format]({"a": objects}, SIZE, NAMES)
    else:
        text = PER_IMAGE_FORMATS[label_format](objects, SIZE, NAMES)
    path = write_file(tmp_path_factory.getbasetemp() / label_format, text)
    (annotations,) = read_annotations(str(path), SIZE, None)
    (row,) = get_rows(annotations)
    actual = to_polygon((*row[:4], np.radians(row[4])))
    assert compute_polygon_iou(actual, to_polygon(box)) > 0.999


@given(
    st.sampled_from(list(PER_IMAGE_FORMATS)),
    st.integers(0, 400),
    st.integers(0, 30),
    st.text(max_size=4),
)
def test_read_annotations_returns_finite_rows_for_corrupt_file(
    tmp_path_factory, label_format, start, length, replacement
):
    text = PER_IMAGE_FORMATS[label_format](OBJECTS, SIZE, NAMES)
    text = text[:start] + replacement + text[start + length :]
    path = write_file(tmp_path_factory.getbasetemp() / label_format, text)
    for annotations in read_annotations(str(path), SIZE, None):
        assert np.isfinite(get_rows(annotations)[:, :SCORE_COLUMN]).all()


def test_ambiguous_dialect_is_reported(tmp_path):
    assert_file_error(tmp_path, "000.txt", AMBIGUOUS_LINE, "set 'format'")


def test_format_key_resolves_ambiguous_dialect(tmp_path):
    path = write_dataset_with_file(tmp_path, "000.txt", AMBIGUOUS_LINE, format="dota")
    assert load_first_labels(path).classes.tolist() == [0]


def test_unknown_xml_format_is_reported(tmp_path):
    assert_file_error(tmp_path, "000.xml", "<svg/>", "no supported label format")


@pytest.mark.parametrize("file_name", ["000.txt", "000.xml", "000.json"])
def test_oversized_file_is_rejected_before_reading(tmp_path, file_name):
    path = write_dataset_with_file(tmp_path, file_name, "")
    with (tmp_path / "labels" / file_name).open("r+b") as file:
        file.truncate(2**40)
    assert "the limit is" in run_check(path)["problems"][0]
