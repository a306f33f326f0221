import json
import os
import re
import shutil

import numpy as np
import pytest
from lxml import etree

from act.formats.annotations.base import ImageDetections
from act.formats.annotations.cvat import build_cvat_image
from act.formats.annotations.dota import format_dota
from act.formats.annotations.jsonl import format_json_line
from act.formats.annotations.labelme import format_xanylabeling
from act.formats.annotations.yolo import format_yolo
from tests.helpers.datasets import (
    NAMES,
    OBJECTS,
    SIZE,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_images,
    write_small_dataset,
)
from tests.helpers.scenes import make_labels

LABELS = make_labels(*((*box, NAMES.index(name)) for name, box in OBJECTS))
DETECTIONS = ImageDetections(LABELS, np.float32([1, 0.25]), NAMES, SIZE)
NO_DETECTIONS = ImageDetections(LABELS[:0], np.float32([]), NAMES, SIZE)
LEGACY_LINE = "10.00 10.00 30.00 10.00 30.00 20.00 10.00 20.00 car 0.873412\n"


def format_cvat(detections):
    image = etree.tostring(build_cvat_image(detections, "a.jpg", 0)).decode()
    return f"<annotations>{image}</annotations>"


FORMATTERS = {
    "a.txt": format_dota,
    "yolo/a.txt": format_yolo,
    "a.json": lambda detections: format_xanylabeling(detections, "a.jpg"),
    "video.jsonl": lambda detections: format_json_line(detections, image="a"),
    "cvat.xml": format_cvat,
}


def find_pre_labels(root, files=None):
    """Write `files` to `root`/labels, and return the stems that are reported as pre-labels."""
    write_images(root, "ab")
    for name, text in (files or {}).items():
        write_file(root / "labels" / name, text)
    source = load_source(write_data_file(root, train=["a"], val=["b"]))
    source.load_labels(source.annotated)
    assert not source.issues.errors
    stems = ""
    for stem in sorted(source.annotated):
        source.label_loaders[0].report_pre_labels([stem])
        stems += stem * bool(source.issues.errors)
        source.issues.errors.clear()
    return stems


@pytest.mark.parametrize("name", FORMATTERS)
def test_unedited_output_is_found_with_any_line_ending(tmp_path, name):
    text = FORMATTERS[name](DETECTIONS).replace("\n", "\r\n")
    assert find_pre_labels(tmp_path, {name: text}) == "a"


@pytest.mark.parametrize("name", ["a.json", "video.jsonl", "cvat.xml"])
def test_unedited_output_without_detections_is_found(tmp_path, name):
    assert find_pre_labels(tmp_path, {name: FORMATTERS[name](NO_DETECTIONS)}) == "a"


@pytest.mark.parametrize("name", FORMATTERS)
def test_output_with_corrected_class_is_accepted(tmp_path, name):
    text = re.sub("freight.car|(?<=\n)1(?= )", "0", FORMATTERS[name](DETECTIONS))
    assert find_pre_labels(tmp_path, {name: text}) == ""


@pytest.mark.parametrize("name", ["a.txt", "yolo/a.txt"])
@pytest.mark.parametrize("line_index", [0, 1])
def test_output_with_deleted_line_is_accepted(tmp_path, name, line_index):
    text = FORMATTERS[name](DETECTIONS).splitlines()[line_index]
    assert find_pre_labels(tmp_path, {name: text}) == ""


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (dict(version="3.0.0"), "a"),
        (dict(checked=True), ""),
        (dict(flags={"model-labelled": False}), ""),
        (dict(act_checksum=None), "a"),
        (dict(act_checksum=None, version="3.0.0"), ""),
    ],
)
def test_xanylabeling_file_is_confirmed_in_tool(tmp_path, changes, expected):
    document = json.loads(FORMATTERS["a.json"](DETECTIONS)) | changes
    assert find_pre_labels(tmp_path, {"a.json": json.dumps(document)}) == expected


@pytest.mark.parametrize(("source", "expected"), [("auto", "a"), ("file", "a"), ("manual", "")])
def test_cvat_export_is_recognised_by_shape_source(tmp_path, source, expected):
    text = re.sub(r'act_checksum="\d+"', "", format_cvat(DETECTIONS)).replace("auto", source, 1)
    assert find_pre_labels(tmp_path, {"cvat.xml": text}) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (LEGACY_LINE, "ab"),
        (format_yolo(DETECTIONS), "ab"),
        (LEGACY_LINE.replace("0.873412", "0"), ""),
        (LEGACY_LINE.replace("0.873412", "0.000000"), ""),
    ],
)
def test_empty_file_is_found_among_copied_pre_labels(tmp_path, text, expected):
    assert find_pre_labels(tmp_path, {"a.txt": text, "b.txt": ""}) == expected


def test_metadata_distinguishes_empty_output_from_emptied_file(tmp_path):
    metadata = dict(drawn_on="ir", empty_files=["labels/b.txt"])
    write_file(tmp_path / "predictions.json", json.dumps(metadata))
    assert find_pre_labels(tmp_path, {"a.txt": "", "b.txt": ""}) == "b"


def test_legacy_yolo_file_is_found_unless_newer_than_metadata(tmp_path):
    path = write_file(tmp_path / "labels" / "a.txt", "0 0.1 0.1 0.3 0.1 0.3 0.2 0.1 0.2\n")
    os.utime(shutil.copy(path, path.with_stem("b")), (0, path.stat().st_mtime + 60))
    write_file(tmp_path / "predictions.json", json.dumps(dict(drawn_on="ir")))
    assert find_pre_labels(tmp_path) == "a"


def test_check_names_pre_labels_until_they_are_confirmed(tmp_path):
    path = write_small_dataset(tmp_path)
    write_file(tmp_path / "labels" / "002.txt", format_dota(DETECTIONS))
    (error,) = run_check(path)["problems"]
    assert re.search("002.txt: .*pre-labels.*'labelled'", error)
    assert not run_check(write_data_file(tmp_path, labelled="all"))["problems"]
