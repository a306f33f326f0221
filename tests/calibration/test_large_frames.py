from contextlib import nullcontext

import cv2
import numpy as np
import pytest

from act.calibration.preprocessing import Calibration, PairPreprocessor
from act.errors import InputError


def test_wide_pair_is_warped_or_rejected_with_input_error():
    image = np.zeros((4, 33_000, 3), np.uint8)
    calibration = Calibration("", ((1, 0, 1), (0, 1, 0), (0, 0, 1)), (33_000, 4), (33_000, 4))
    is_supported = not cv2.__version__.startswith("4.")
    with nullcontext() if is_supported else pytest.raises(InputError, match="33,000 pixels"):
        rgb, _, _ = PairPreprocessor(calibrations=(calibration,))(image, image)
        assert rgb.shape == image.shape
