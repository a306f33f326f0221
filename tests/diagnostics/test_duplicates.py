import shutil

import cv2
import numpy as np

from act.diagnostics.duplicates import find_near_duplicates
from act.formats.images import THUMBNAIL_SIZE, read_image
from tests.helpers.datasets import run_check, write_data_file, write_file


def make_thumbnail(seed):
    return np.random.default_rng(seed).bytes(THUMBNAIL_SIZE**2)


def test_find_near_duplicates_matches_only_similar_textured_images():
    blank = bytes(THUMBNAIL_SIZE**2)
    queries = dict(copy=make_thumbnail(1), unrelated=make_thumbnail(2), blank=blank)
    references = dict(blank=blank, first=make_thumbnail(0), second=make_thumbnail(1))
    assert find_near_duplicates(queries, references) == {"copy": "second"}


def test_find_near_duplicates_preserves_opencv_rng_state():
    thumbnails = {str(seed): make_thumbnail(seed) for seed in range(3)}
    cv2.setRNGSeed(5)
    expected = cv2.randu(np.zeros(8), 0, 1)
    cv2.setRNGSeed(5)
    find_near_duplicates(thumbnails, thumbnails)
    assert cv2.randu(np.zeros(8), 0, 1).tolist() == expected.tolist()


def test_check_warns_of_near_duplicates_across_splits(demo, tmp_path):
    root = shutil.copytree(demo, tmp_path / "data")
    training_image = read_image(root / "ir" / "0004.jpg")
    write_file(root / "ir" / "0013.jpg", np.roll(training_image, 1, 1) // 10 * 9)
    path = write_data_file(root, labels="labels_ir", classes=None, val="val.txt")
    report = run_check(path, "--out", tmp_path / "out", quick=False)
    assert report["notes"]["near_duplicates"]["places"] == ["0013 and 0004"]


def test_pair_in_two_splits_is_not_its_own_duplicate(demo, tmp_path):
    locations = {name: str(demo / name) for name in ("rgb", "ir")}
    lists = dict(train=["0000", "0001"], val=["0001"])
    path = write_data_file(
        tmp_path, labels=str(demo / "labels_ir"), classes=None, **locations, **lists
    )
    report = run_check(path, "--sample", 1, "--out", tmp_path / "out", quick=False)
    assert "in both" in report["problems"][0]
    assert not report["notes"]["near_duplicates"]["count"]
