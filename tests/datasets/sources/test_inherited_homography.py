import numpy as np
import pytest
from mmengine.config import Config

from act.calibration.camera_modes import Calibration, CameraMode
from act.calibration.preprocessing import PairPreprocessor
from act.config.auto_config import adapt_data_config_to_model
from act.config.comparison import to_json
from act.datasets.build import build_source
from act.datasets.sources.data_config import read_data_file
from tests.helpers.aerial_images import make_aerial_pair, write_pairs
from tests.helpers.datasets import write_data_file

MATRIX = np.array([[1, 0, 9], [0, 1, 0], [0, 0, 1]])
CALIBRATION = Calibration.from_array(MATRIX, CameraMode((160, 128), (160, 128)), [0.001, 0])


@pytest.mark.parametrize(("shift", "expected"), [(9, [CALIBRATION.matrix]), (0, [])])
def test_new_flight_takes_calibration_of_model_unless_registered(tmp_path, shift, expected):
    rgb, ir = (image[:128, :160] for image in make_aerial_pair(0))
    write_pairs(tmp_path, {"new/0": (rgb, np.roll(ir, shift, 1))})
    config = Config(dict(data=read_data_file(write_data_file(tmp_path, labels=None))))
    adapt_data_config_to_model(
        config, ["car"], to_json(PairPreprocessor(calibrations=(CALIBRATION,)))
    )
    calibrations = build_source(config.data).preprocessor.calibrations
    assert [calibration.matrix for calibration in calibrations] == expected
