import cv2
import matplotlib
import numpy as np
import pytest

from act.calibration.palettes import has_colour, undo_palette
from act.structures.pair import FILL_COLOUR
from tests.helpers.aerial_images import make_aerial_pair

LEVELS = cv2.normalize(
    cv2.resize(
        np.random.default_rng(0).random((12, 16)), (320, 240), interpolation=cv2.INTER_CUBIC
    ),
    *(None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U),
)


def apply_palette(name):
    return matplotlib.colormaps[name](LEVELS, bytes=True)[..., :3].copy()


@pytest.mark.parametrize("name", ["inferno", "jet", "hot", "turbo", "gnuplot2", "copper"])
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_undo_palette_recovers_levels(name, suffix):
    image = cv2.imdecode(
        cv2.imencode(suffix, apply_palette(name)[..., ::-1])[1], cv2.IMREAD_COLOR_RGB
    )
    assert has_colour(image)
    assert np.corrcoef(undo_palette(image)[..., 0].ravel(), LEVELS.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("name", ["hsv", "prism", "flag"])
def test_undo_palette_rejects_cyclic_palette(name):
    assert undo_palette(apply_palette(name)) is None


def test_undo_palette_rejects_photograph():
    assert undo_palette(make_aerial_pair(0)[0]) is None


def test_undo_palette_keeps_padding():
    image = apply_palette("jet")
    image[:, :100] = FILL_COLOUR
    assert (undo_palette(image)[:, :100] == FILL_COLOUR).all()


def test_overlay_and_padding_are_not_colour():
    image = cv2.putText(apply_palette("gray"), "REC 12:00", (120, 30), 0, 1, (255, 0, 0), 2)
    image[:, :100] = FILL_COLOUR
    assert not has_colour(image)
