import json

import numpy as np
import pytest

from act.calibration.preprocessing import PairPreprocessor
from act.datasets.sources.data_config import read_data_file
from act.errors import InputError
from act.inference.file_prediction import PredictionRequest, predict_files
from tests.helpers.blob_predictor import BlobPredictor
from tests.helpers.datasets import write_data_file, write_file

HOMOGRAPHY = [[0.5, 0, -20], [0, 0.5, -10], [0, 0, 1]]


def predict_with_ir_model(root, label_modality=None, **keys):
    """Return the centre of the one written box, and the contents of its X-AnyLabeling file."""
    ir = np.zeros((128, 160, 3), np.uint8)
    ir[50:70, 60:100] = 255
    write_file(root / "ir" / "a.png", ir)
    write_file(root / "rgb" / "a.png", np.zeros((300, 400, 3), np.uint8))
    predictor = BlobPredictor(scale=1.0)
    predictor.preprocessor = PairPreprocessor(("ir",))
    predictor.replace_preprocessor = lambda _: predictor
    request = PredictionRequest(
        output_directory=root / "out",
        model_name="model",
        data_config=read_data_file(write_data_file(root, **keys)),
        label_formats=["xanylabeling"],
        label_modality=label_modality,
        adapt=False,
    )
    predict_files(predictor, request)
    corners = np.loadtxt(root / "out" / "labels" / "a.txt", usecols=range(8)).reshape(4, 2)
    return corners.mean(0), json.loads((root / "out" / "xanylabeling" / "a.json").read_text())


@pytest.mark.parametrize("arguments", [dict(drawn_on="rgb"), dict(label_modality="rgb")])
def test_ir_model_writes_boxes_on_labelled_rgb_image(tmp_path, arguments):
    centre, document = predict_with_ir_model(tmp_path, homography=HOMOGRAPHY, **arguments)
    assert centre == pytest.approx([200, 140], abs=0.1)
    assert (document["imagePath"], document["imageWidth"]) == ("../../rgb/a.png", 400)


@pytest.mark.parametrize("arguments", [{}, dict(drawn_on="rgb", label_modality="ir")])
def test_ir_model_needs_no_homography_for_ir_labels(tmp_path, arguments):
    assert predict_with_ir_model(tmp_path, **arguments)[0] == pytest.approx([80, 60], abs=0.1)


def test_transfer_without_homography_is_rejected(tmp_path):
    with pytest.raises(InputError, match="--drawn-on ir"):
        predict_with_ir_model(tmp_path, drawn_on="rgb")
