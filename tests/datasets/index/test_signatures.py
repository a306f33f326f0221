import cv2
import numpy as np
import pytest

from act.datasets.index.signatures import (
    compute_image_signature,
    find_matching_pairs,
    read_image_signature,
)
from act.datasets.sources.synthetic import generate_scene
from act.structures.pair_record import ImageSignature
from tests.helpers.datasets import write_file

SCENES = [generate_scene(np.random.default_rng(seed))[:2] for seed in range(4)]
PAIRS = [tuple(map(compute_image_signature, scene)) for scene in SCENES]
ABSENT = ImageSignature()


@pytest.mark.parametrize(("dtype", "suffix"), [("uint8", "bmp"), ("uint16", "tif")])
def test_signature_survives_lossless_conversion(tmp_path, dtype, suffix):
    image = SCENES[0][1][..., 0].astype(dtype)
    paths = [write_file(tmp_path / name, image) for name in ("a.png", f"b.{suffix}")]
    first, second = map(read_image_signature, paths)
    assert first == second != ABSENT


def test_signature_is_stable_across_versions():
    y, x = np.indices((48, 64))
    signature = compute_image_signature(np.dstack([x * 4, y * 5, x * y % 251]).astype(np.uint8))
    assert signature.digest.hex() == "b2f97f3731699243"
    assert np.frombuffer(signature.sketch, "<f2")[:2] == pytest.approx([13.0, -1.2], abs=0.1)


def test_pair_matches_by_either_image():
    rgb, ir = PAIRS[0]
    queries = [(rgb, ABSENT), PAIRS[1], (ABSENT, ir), (PAIRS[2][0], ir)]
    assert find_matching_pairs(queries, PAIRS[:1]) == {0, 2, 3}


def test_pair_matches_after_lossy_compression_and_resizing(tmp_path):
    queries = [
        tuple(
            read_image_signature(
                write_file(tmp_path / "a.jpg", cv2.resize(image[..., ::-1], (416, 416)))
            )
            for image in scene
        )
        for scene in SCENES
    ]
    assert find_matching_pairs(queries, PAIRS[:2]) == {0, 1}


@pytest.mark.parametrize("text", ["", "NO SIGNAL"])
def test_image_that_many_pairs_share_does_not_match(text):
    image = cv2.putText(np.zeros((192, 256, 3), np.uint8), text, (9, 99), 0, 1, (255,) * 3, 2)
    pairs = [(compute_image_signature(image), ir) for _, ir in PAIRS]
    assert find_matching_pairs(pairs[1:], pairs[:2]) == {0}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_uniform_image_has_empty_signature(dtype):
    assert compute_image_signature(np.full((50, 70), 233.3).astype(dtype)) == ABSENT
