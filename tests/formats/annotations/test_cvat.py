import numpy as np
import pytest

from act.formats.annotations.base import ImageDetections
from act.formats.annotations.cvat import build_cvat_image
from act.structures import Labels
from tests.helpers.annotation_files import (
    assert_file_error,
    load_first_labels,
    write_dataset_with_file,
)


def test_cvat_reader_rejects_video_tracks(tmp_path):
    assert_file_error(tmp_path, "all.xml", "<annotations><track/></annotations>", "CVAT for images")


def test_image_ids_are_unique_and_never_frame_numbers():
    detections = ImageDetections(Labels(), np.zeros(0), ["car"], (100, 50))
    image_ids = [build_cvat_image(detections, "a.jpg", index).get("id") for index in range(2)]
    assert image_ids == ["-1", "-2"]


def test_ellipse_becomes_box(tmp_path):
    ellipse = '<ellipse label="car" cx="30" cy="20" rx="10" ry="4" rotation="30"/>'
    text = f'<annotations><image name="000.jpg">{ellipse}</image></annotations>'
    labels = load_first_labels(write_dataset_with_file(tmp_path, "all.xml", text))
    assert labels.boxes[0] == pytest.approx([30, 20, 20, 8, np.pi / 6], abs=1e-3)


def test_mask_becomes_box(tmp_path):
    mask = '<mask label="car" rle="0, 180" left="10" top="5" width="20" height="9"/>'
    text = f'<annotations><image name="000.jpg">{mask}</image></annotations>'
    labels = load_first_labels(write_dataset_with_file(tmp_path, "all.xml", text))
    assert labels.boxes[0] == pytest.approx([20, 9.5, 20, 9, 0], abs=1e-3)
