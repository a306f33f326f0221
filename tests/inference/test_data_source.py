from dataclasses import replace

import pytest

from act.calibration.camera_modes import Calibration
from act.calibration.preprocessing import PairPreprocessor, ThermalScaling
from act.datasets.sources.data_config import read_data_file
from act.engine.storage import load_model
from act.inference.data_source import build_source_for_model
from act.inference.file_prediction import PredictionRequest, predict_files
from tests.helpers.datasets import SIZE, write_images, write_small_dataset

TRAINED = PairPreprocessor(thermal=ThermalScaling(range=(10, 20)))


@pytest.fixture(scope="module")
def predictor(model):
    return replace(load_model(model), preprocessor=TRAINED)


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_source_takes_unstated_settings_from_model(predictor, demo, is_wrapped):
    config = dict(type="PairFolders", labels="labels_ir")
    if is_wrapped:
        config = dict(type="WarpedPairs", source=config)
    source, derived = build_source_for_model(dict(config, root=demo), predictor, with_labels=True)
    assert source.preprocessor == derived.preprocessor == TRAINED


def test_data_settings_apply_only_to_derived_predictor(predictor, demo):
    config = dict(type="PairFolders", root=demo, thermal=dict(range=[1, 2]))
    source, derived = build_source_for_model(config, predictor, with_labels=False)
    assert source.preprocessor.thermal.range == derived.preprocessor.thermal.range == (1, 2)
    assert predictor.preprocessor == TRAINED


def test_split_of_uncalibrated_data_takes_calibration_of_model(predictor, tmp_path):
    path = write_small_dataset(tmp_path)
    write_images(tmp_path, [f"{number:03}" for number in range(5)], rgb=(400, 200))
    calibration = Calibration("", ((0.5, 0, -20), (0, 0.5, 0), (0, 0, 1)), (400, 200), SIZE)
    calibrated = predictor.replace_preprocessor(PairPreprocessor(calibrations=(calibration,)))
    request = PredictionRequest(
        output_directory=tmp_path / "out",
        model_name="model",
        data_config=read_data_file(path),
        split="val",
        adapt=False,
    )
    summary = predict_files(calibrated, request)
    assert summary.pair_count == 1 and not summary.issues.errors
