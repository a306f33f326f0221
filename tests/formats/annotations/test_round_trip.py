import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from act.datasets.index.class_map import ClassMap
from act.formats.annotations.base import NAME_COLUMN, SCORE_COLUMN, ImageDetections
from act.formats.annotations.cvat import build_cvat_image, build_cvat_meta
from act.formats.annotations.dota import format_dota
from act.formats.annotations.jsonl import format_json_line
from act.formats.annotations.labelme import format_xanylabeling
from act.formats.annotations.reader import read_annotations
from act.formats.annotations.yolo import format_yolo
from tests.helpers.annotation_files import get_rows
from tests.helpers.scenes import BOX_STRATEGY, compute_polygon_iou, make_labels, to_polygon

CLASSES = ["freight car", 'a;b, "c"', "<&>", "7", "小汽车 2"]
SIZE = (200, 180)


def format_cvat(detections):
    root = etree.Element("annotations")
    root.extend([build_cvat_meta(CLASSES), build_cvat_image(detections, "a.jpg", 0)])
    return etree.tostring(root).decode()


WRITERS = {
    "dota.txt": format_dota,
    "yolo.txt": format_yolo,
    "shapes.json": lambda detections: format_xanylabeling(detections, "a.jpg"),
    "frames.jsonl": lambda detections: format_json_line(detections, image="a"),
    "cvat.xml": format_cvat,
}


@pytest.mark.parametrize("file_name", WRITERS)
@given(
    st.lists(st.tuples(BOX_STRATEGY, st.integers(0, 4), st.floats(1e-9, 1)), min_size=1, max_size=4)
)
def test_writers_round_trip_through_readers(tmp_path_factory, file_name, objects):
    labels = make_labels(*((*box, class_index) for box, class_index, _ in objects))
    labels = labels.apply_translation(40, 40)
    scores = np.float32([score for *_, score in objects])
    path = tmp_path_factory.getbasetemp() / file_name
    path.write_text(WRITERS[file_name](ImageDetections(labels, scores, CLASSES, SIZE)), "utf-8")

    (annotations,) = read_annotations(str(path), SIZE, None)
    rows = get_rows(annotations)
    assert not annotations.errors
    assert len(rows) == len(objects)
    for row, box, class_index in zip(rows, labels.boxes, labels.classes, strict=True):
        actual = to_polygon([*row[:4], np.radians(row[4])])
        assert compute_polygon_iou(actual, to_polygon(box)) > 0.98
        assert ClassMap(CLASSES).get_index(annotations.names[int(row[NAME_COLUMN])]) == class_index
    if file_name != "yolo.txt":  # which has no scores
        assert rows[:, SCORE_COLUMN].tolist() == scores.tolist()  # ties would change the mAP
