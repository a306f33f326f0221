import numpy as np
import pytest

from act.calibration.camera_modes import Calibration, CameraMode
from act.calibration.preprocessing import PairPreprocessor
from act.calibration.resolver import CalibrationResolver, CameraGroup
from act.errors import InputError
from tests.helpers.aerial_images import get_camera_matrix, make_camera_pair

MODE = CameraMode((400, 300), (160, 128))
DARK_PAIR = np.zeros((300, 400, 3), np.uint8), np.zeros((128, 160, 3), np.uint8)


def build_resolver(shifts, modalities=("rgb", "ir")):
    """Return the resolver of a model that has a calibration with each subdirectory's x shift."""
    calibrations = tuple(
        Calibration(name, tuple(map(tuple, get_camera_matrix(x))), *MODE)
        for name, x in shifts.items()
    )
    preprocessor = PairPreprocessor(modalities, calibrations=calibrations)
    return CalibrationResolver(preprocessor, can_estimate=False)


def get_shift(preprocessor):
    return preprocessor.get_frame(*MODE).matrices["rgb"][0, 2]


@pytest.mark.parametrize("subdirectory", ["", "new", "a"])
def test_footage_selects_among_stored_calibrations(subdirectory):
    resolver = build_resolver(dict(a=-20, b=-40, c=-60))
    group = CameraGroup(MODE, subdirectory, lambda count: [make_camera_pair(0)])
    assert list(map(get_shift, resolver.resolve_groups([group]))) == [-40]
    assert "'b'" in resolver.messages[0]


def test_successive_pairs_may_come_from_different_rigs():
    resolver = build_resolver(dict(a=-20, b=-40))
    pairs = make_camera_pair(0, x=-20), make_camera_pair(0), DARK_PAIR
    assert [get_shift(resolver.resolve_pair(*pair, "")) for pair in pairs] == [-20, -40, -40]


def test_stated_subdirectory_overrides_footage():
    resolver = build_resolver(dict(a=-20, b=-40))
    assert get_shift(resolver.resolve_pair(*make_camera_pair(0), "a")) == -20


@pytest.mark.parametrize(("shifts", "name"), [(dict(a=-20, b=-40), "a"), (dict(a=-20), "new")])
def test_dark_pair_takes_named_or_only_calibration(shifts, name):
    assert get_shift(build_resolver(shifts).resolve_pair(*DARK_PAIR, name)) == -20


def test_dark_flight_takes_calibration_of_later_lit_flight():
    groups = [
        CameraGroup(MODE, "night", lambda count: [DARK_PAIR]),
        CameraGroup(MODE, "day", lambda count: [make_camera_pair(0)]),
    ]
    preprocessors = build_resolver(dict(a=-20, b=-40)).resolve_groups(groups)
    assert list(map(get_shift, preprocessors)) == [-40, -40]


@pytest.mark.parametrize(
    ("shifts", "message"), [(dict(a=-20, b=-40), "--folder"), ({}, "run `act check` on lit")]
)
def test_dark_pair_without_evident_calibration_is_an_error(shifts, message):
    with pytest.raises(InputError, match=message):
        build_resolver(shifts).resolve_pair(*DARK_PAIR, "new")


def test_rgb_alone_needs_no_subdirectory_if_scales_agree():
    rgb, _ = DARK_PAIR
    preprocessor = build_resolver(dict(a=-20, b=-40), ("rgb",)).resolve_pair(rgb, rgb, "")
    assert preprocessor(rgb, rgb)[2].size == (240, 180)
