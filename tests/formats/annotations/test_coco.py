import json

import pytest

from act.structures import IGNORED
from tests.helpers.annotation_files import (
    assert_file_error,
    load_first_labels,
    write_dataset_with_file,
)


def format_coco(**overrides):
    """Return a file with one annotation, whose valid values `overrides` replaces."""
    document = dict(
        images=[dict(id=1, file_name="000.jpg")],
        categories=[dict(id=1, name="car")],
        annotations=[dict(image_id=1, category_id=1, bbox=[9, 9, 20, 9]) | overrides],
    )
    return json.dumps(document)


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        (dict(bbox=[9, 9, 20, 9, 0.5]), "annotation 1: tools disagree"),
        (dict(category_id=4), "no category has the id 4"),
        (dict(image_id=4), "no image has the id 4"),
    ],
)
def test_coco_reader_reports_invalid_annotation(tmp_path, overrides, pattern):
    assert_file_error(tmp_path, "all.json", format_coco(**overrides), pattern)


def test_crowd_annotation_becomes_ignored_region(tmp_path):
    path = write_dataset_with_file(tmp_path, "all.json", format_coco(iscrowd=1))
    assert load_first_labels(path).classes.tolist() == [IGNORED]


# An object of 20×9 pixels at (10, 5), in an image of 160×128.
RUN_LENGTHS = [1285, *[9, 119] * 19, 9, 16754]


@pytest.mark.parametrize("counts", [RUN_LENGTHS, "UX19g3" + "0" * 37 + "kW`0"])
def test_mask_of_cvat_is_object_despite_iscrowd(tmp_path, counts):
    text = format_coco(
        iscrowd=1,
        segmentation=dict(size=[128, 160], counts=counts),
        attributes=dict(occluded=False, rotation=90),
    )
    labels = load_first_labels(write_dataset_with_file(tmp_path, "all.json", text))
    assert labels.classes.tolist() == [0]
    assert labels.boxes[0] == pytest.approx([20, 9.5, 20, 9, 0], abs=1e-3)
