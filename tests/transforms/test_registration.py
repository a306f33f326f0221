import cv2
import numpy as np
import pytest

from act.structures import Pair
from act.transforms.registration import RealignRgb, remove_registration

BLOCK_COLOURS = np.random.default_rng(0).integers(256, size=(16, 20, 3), dtype=np.uint8)
SCENE = cv2.resize(BLOCK_COLOURS, (400, 320), interpolation=cv2.INTER_NEAREST)
NOISE = np.random.default_rng(0).integers(40, size=SCENE.shape, dtype=np.uint8)


@pytest.mark.parametrize(("x", "y"), [(10, 0), (-7, 7), (3, -27)])
def test_realign_rgb_corrects_a_translation(x, y):
    rgb = cv2.warpAffine(SCENE, cv2.getRotationMatrix2D((200, 160), 20, 1.4), (400, 320))
    pair = RealignRgb()(Pair("", np.roll(rgb, (y, x), (0, 1)), 255 - rgb), None)
    interior = np.s_[40:-40, 40:-40]
    assert np.array_equal(pair.rgb[interior], rgb[interior])
    assert np.array_equal(pair.ir, 255 - rgb)


@pytest.mark.parametrize(
    ("rgb", "ir"),
    [
        pytest.param(np.roll(SCENE, 4, 1), SCENE, id="within_tolerance"),
        pytest.param(SCENE * 0, SCENE, id="black"),
        pytest.param(NOISE, SCENE, id="noise"),
        pytest.param(SCENE[:9, 8:20], SCENE[:9, :12], id="tiny"),
    ],
)
def test_realign_rgb_skips_small_or_unmeasurable_offsets(rgb, ir):
    assert RealignRgb()(Pair("", rgb, ir), None).rgb is rgb


def test_remove_registration_keeps_the_other_transforms():
    resize = dict(type="ResizePair", scale=2)
    assert remove_registration([resize, None, dict(type="RealignRgb")]) == [resize]
