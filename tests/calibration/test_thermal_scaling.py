import numpy as np
import pytest

from act.calibration.preprocessing import ThermalScaling

CELSIUS = np.array([[10, 20, 30, 90, np.nan, -9999]], np.float32)


def test_thermal_scaling_maps_fixed_range():
    assert ThermalScaling(range=(10, 61))(CELSIUS)[0, :, 0].tolist() == [0, 50, 100, 255, 0, 0]


def test_thermal_scaling_maps_percentiles_of_valid_values():
    assert ThermalScaling((0, 100))(CELSIUS)[0, :, 0].tolist() == [0, 32, 64, 255, 0, 0]


def test_thermal_scaling_maps_constant_image_to_zero():
    assert not ThermalScaling()(np.full((4, 4), 500, np.uint16)).any()


def test_thermal_scaling_ignores_hot_pixels():
    image = np.random.default_rng(0).integers(7000, 7256, (512, 640)).astype(np.uint16)
    image[0, :20] = 65535
    assert ThermalScaling()(image).mean() == pytest.approx(127.5, abs=1)


def test_thermal_scaling_preserves_false_colour_image():
    image = np.repeat([[(250, 0, 0), (0, 0, 250)]], 16, 0).repeat(16, 1).astype(np.uint8)
    assert ThermalScaling(range=(0, 9))(image).tolist() == image.tolist()


@pytest.mark.parametrize(
    ("dtype", "peak"),
    [("uint16", 65535), ("uint16", 16383), ("int16", 32767), ("float32", 65535), ("float32", 3e38)],
)
def test_thermal_scaling_keeps_contrast_beside_saturated_pixels(dtype, peak):
    image = np.random.default_rng(0).integers(7000, 7256, (128, 160)).astype(dtype)
    expected = image - 7000
    image[:2], expected[:2] = peak, 0  # no data
    image[50:60, :10], expected[50:60, :10] = peak, 255  # a hot object
    np.testing.assert_array_equal(ThermalScaling()(image)[..., 0], expected)


def test_thermal_scaling_preserves_highlights_of_full_range_image():
    levels = np.arange(1, 256).repeat(4).reshape(255, 4)
    actual = ThermalScaling()((257 * levels).astype(np.uint16))[..., 0]
    np.testing.assert_array_equal(actual, np.rint((levels - 1) * 255 / 254))
