import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from act.datasets.index import pair_reader
from act.formats.images import read_image
from tests.helpers.datasets import (
    OBJECTS,
    SIZE,
    count_warnings,
    get_first_error,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_images,
    write_labels,
)
from tests.helpers.scenes import compute_centroid, make_labels, make_pair

# A wide-angle RGB camera, whose window from (200, 150) to (600, 470) is the IR camera's view.
RGB_SIZE = (800, 600)
HOMOGRAPHY = [[0.4, 0, -80], [0, 0.4, -60], [0, 0, 1]]
# One object, in the pixels of each image.
RGB_BOX = (300, 225, 60, 25, 0.5)
IR_BOX = (40, 30, 24, 10, 0.5)
STEMS = [str(number) for number in range(5)]


def write_camera_dataset(
    root, format_name="dota.txt", objects=(("car", RGB_BOX),), size=RGB_SIZE, stems=STEMS, **keys
):
    """Write pairs that show the object, with `objects` as the labels of an image of `size`."""
    for modality, box, image_size in (("rgb", RGB_BOX, RGB_SIZE), ("ir", IR_BOX, SIZE)):
        labels = make_labels((*box, 0))
        image = make_pair(labels, labels, image_size).rgb
        for stem in stems:
            write_file(root / modality / f"{stem}.png", image)
    write_labels(root / "labels", format_name, dict.fromkeys(stems, objects), size)
    return write_data_file(root, **keys)


@pytest.mark.parametrize(
    "homography",
    [
        HOMOGRAPHY,
        np.ravel(HOMOGRAPHY).tolist(),
        [[200, 150, 0, 0], [600, 470, 160, 128]],
        [[200, 150, 0, 0], [600, 470, 160, 128], [600, 150, 160, 0], [200, 470, 0, 128]],
    ],
)
def test_homography_maps_pixels_and_boxes_to_ir_frame(tmp_path, homography):
    source = load_source(write_camera_dataset(tmp_path, homography=homography, drawn_on="rgb"))
    rgb, ir = source.images("0")
    assert rgb.shape == ir.shape == (128, 160, 3)
    assert_allclose(compute_centroid(rgb), IR_BOX[:2], atol=0.1)
    assert_allclose(source.labels("0")[1].boxes, [IR_BOX], atol=0.01)


def test_perspective_homography_maps_pixels_and_boxes_equally(tmp_path):
    matrix = np.array([[0.45, 0.05, -90], [-0.04, 0.42, -45], [2e-4, -1e-4, 1]])
    source = load_source(write_camera_dataset(tmp_path, homography=matrix.tolist(), drawn_on="rgb"))
    expected = cv2.perspectiveTransform(np.array([[RGB_BOX[:2]]], float), matrix)[0, 0]
    assert_allclose(compute_centroid(source.images("0")[0]), expected, atol=0.15)
    assert_allclose(source.labels("0")[1].boxes[0, :2], expected, atol=0.15)


def test_labels_outside_ir_image_are_counted_and_dropped(tmp_path):
    objects = [("car", RGB_BOX), ("car", (700, 90, 60, 25, 0))]
    path = write_camera_dataset(tmp_path, objects=objects, homography=HOMOGRAPHY, drawn_on="rgb")
    for seed, stem in enumerate(STEMS):  # distinct scenes, as copies would leave nothing to train
        blocks = np.random.default_rng(seed).integers(256, size=(8, 10), dtype=np.uint8)
        write_file(tmp_path / "ir" / f"{stem}.png", cv2.resize(blocks, SIZE))
    report = run_check(path)
    assert report["boxes"]["car"] == 5
    assert count_warnings(report) == dict(outside=5)


def test_region_outside_rgb_image_is_blank_and_ignored(tmp_path):
    left_half = [[0.1, 0, 0], [0, 0.25, 0], [0, 0, 1]]  # the part of IR that a zoomed RGB covers
    source = load_source(
        write_camera_dataset(
            tmp_path, objects=OBJECTS, size=SIZE, homography=left_half, drawn_on="ir"
        )
    )
    assert source.labels("0")[1].classes.tolist() == [0, -1]
    rgb, ir = source.images("0")
    assert_array_equal(rgb[:, 80:], ir[:, 80:])
    assert ir[:, 80:].all()
    assert not ir[:, 79].any()


@pytest.mark.parametrize("format_name", ["polygon.xml", "dota.txt"], ids=["size", "positions"])
def test_annotated_modality_is_inferred(tmp_path, format_name):
    source = load_source(write_camera_dataset(tmp_path, format_name, homography=HOMOGRAPHY))
    assert_allclose(source.labels("0")[1].boxes, [IR_BOX], atol=0.01)


def test_annotated_modality_of_relative_labels_is_required(tmp_path):
    path = write_camera_dataset(tmp_path, "yolo.txt", homography=HOMOGRAPHY)
    assert "set 'drawn_on'" in get_first_error(path)


def test_annotated_modality_follows_key_of_labels(tmp_path):
    keys = dict(homography=HOMOGRAPHY, labels=dict(rgb="labels"))
    source = load_source(write_camera_dataset(tmp_path, "yolo.txt", **keys))
    assert_allclose(source.labels("0")[1].boxes, [IR_BOX], atol=0.01)


def test_annotated_modality_must_match_stated_size(tmp_path):
    path = write_camera_dataset(tmp_path, "polygon.xml", homography=HOMOGRAPHY, drawn_on="ir")
    assert "labels are for an image of 800×600" in get_first_error(path)


@pytest.mark.parametrize("format_name", ["dota.txt", "yolo.txt", "coco.json"])
@pytest.mark.parametrize("scale", [1, 3])
def test_sizes_that_differ_by_scale_need_no_homography(tmp_path, format_name, scale):
    write_images(tmp_path, STEMS, rgb=(480, 384))
    objects = [(name, (*np.multiply(box[:4], scale).tolist(), box[4])) for name, box in OBJECTS]
    size = (160 * scale, 128 * scale)
    write_labels(tmp_path / "labels", format_name, dict.fromkeys(STEMS, objects), size)
    source = load_source(write_data_file(tmp_path))
    assert source.images("0")[0].shape == (128, 160, 3)
    assert_allclose(source.labels("0")[0].boxes, [box for _, box in OBJECTS], atol=0.01)


def test_homography_of_deepest_subdirectory_applies(tmp_path):
    shifted = [[0.4, 0, -70], [0, 0.4, -60], [0, 0, 1]]
    stems = ["a/1", "b/1", "b/c/1", "bb/1"]
    keys = dict(drawn_on="rgb", homography={".": HOMOGRAPHY, "b": shifted})
    source = load_source(write_camera_dataset(tmp_path, stems=stems, **keys))
    assert [round(source.labels(stem)[1].boxes[0, 0]) for stem in stems] == [40, 50, 50, 40]


@pytest.mark.parametrize(
    ("homography", "message"),
    [
        (None, "RGB is 800×600 but IR is 160×128"),
        ([[1, 0], [0, 1]], "three rows"),
        ([[1, 0, 0], [1, 0, 0], [0, 0, 1]], "no inverse"),
        (np.linalg.inv(HOMOGRAPHY).tolist(), "must map RGB pixels to IR"),
        ([[0, 0, 0, 0], [100, 0, 100, 0], [0, 100, 90, 20]], "disagree"),
        ({"flight": HOMOGRAPHY}, "applies to no pair"),
    ],
)
def test_missing_or_invalid_homography_error_names_cause(tmp_path, homography, message):
    assert message in get_first_error(write_camera_dataset(tmp_path, homography=homography))


def test_large_rgb_image_is_decoded_once(tmp_path, monkeypatch):
    path = write_camera_dataset(tmp_path, homography=HOMOGRAPHY, drawn_on="rgb")
    expected = load_source(path).images("0")[0]
    decoded_paths = []

    def record_path(image_path):
        decoded_paths.append(str(image_path))
        return read_image(image_path)

    monkeypatch.setattr(pair_reader, "read_image", record_path)
    assert_array_equal(load_source(path).images("0")[0], expected)
    assert str(tmp_path / "ir" / "0.png") in decoded_paths
    assert str(tmp_path / "rgb" / "0.png") not in decoded_paths


def test_large_rgb_image_is_warped_again_after_edit(tmp_path):
    path = write_camera_dataset(tmp_path, homography=HOMOGRAPHY, drawn_on="rgb")
    assert load_source(path).images("0")[0].any()
    write_file(tmp_path / "rgb" / "0.png", np.zeros((600, 800, 3), np.uint8))
    assert not load_source(path).images("0")[0].any()
