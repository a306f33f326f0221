import subprocess
import sys

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from act.errors import InputError
from act.formats.images import read_image
from act.serialization import read_model_file
from tests.helpers.predictors import get_pair_paths, load_float32_detector, read_pair_images
from tests.helpers.runs import ROOT


@pytest.fixture(scope="module")
def detector(model):
    return load_float32_detector(model)


def test_detector_gives_same_result_for_every_input_type(detector, demo):
    paths = get_pair_paths(demo)
    other_paths = get_pair_paths(demo, "0013")
    rgb, ir = read_pair_images(demo)
    expected = detector(*paths, score=0)
    results = [
        detector(rgb, ir, score=0),
        detector(cv2.imread(str(paths[0]))[..., ::-1], ir[..., 0], score=0),
        detector(*map(Image.open, paths), score=0),
        detector(np.stack([rgb, rgb]), np.stack([ir, ir]), score=0)[1],
        detector(*zip(other_paths, paths, strict=True), score=0)[1],
        *detector.stream([(rgb, ir)], score=0),
    ]
    for result in results:
        assert_allclose(result.scores[:3], expected.scores[:3], rtol=1e-3)
        assert_allclose(result.boxes[0], expected.boxes[0], atol=0.1)
    assert not np.allclose(detector(*other_paths, score=0).boxes[:3], expected.boxes[:3], atol=0.1)


def test_result_names_match_class_indices(detector, demo):
    result = detector(*get_pair_paths(demo), score=0)
    assert len(result)
    assert result.names == [detector.classes[index] for index in result.classes]


def test_detector_accepts_empty_batch(detector):
    assert detector([], []) == []


def test_stream_allows_reused_buffers(detector, demo):
    def iter_camera_frames(rgb_buffer, ir_buffer):
        for stem in ("0012", "0013", "0014"):
            rgb_buffer[:], ir_buffer[:] = read_pair_images(demo, stem)
            yield rgb_buffer, ir_buffer

    first, *_ = detector.stream(iter_camera_frames(*read_pair_images(demo)), score=0)
    assert_allclose(first.boxes[0], detector(*get_pair_paths(demo), score=0).boxes[0], atol=0.1)


def test_score_defaults_to_stored_threshold(detector, model, demo):
    assert detector.threshold == read_model_file(model).metadata["threshold"] > 0
    assert (detector(*get_pair_paths(demo)).scores >= detector.threshold).all()


def test_score_overrides_stored_threshold(detector, demo):
    assert len(detector(*get_pair_paths(demo), score=1)) == 0


def test_plot_returns_and_writes_both_modalities(detector, demo, tmp_path):
    image = detector(*get_pair_paths(demo)).plot(tmp_path / "plot.png")
    assert image.shape[1] >= 512
    assert (read_image(tmp_path / "plot.png") == image).all()


@pytest.mark.parametrize(
    ("rgb", "message"),
    [
        (np.zeros((3, 64, 64), np.uint8), "channels last"),
        (np.zeros((64, 64, 3), np.float32), "uint8"),
        (np.zeros((64, 90, 3), np.uint8), "no calibration for RGB 90×64"),
        ([np.zeros((64, 64, 3), np.uint8)] * 2, "differ in number"),
        (None, "needs these modalities"),
    ],
)
def test_detector_rejects_invalid_images(detector, rgb, message):
    with pytest.raises(InputError, match=message):
        detector(rgb, np.zeros((64, 64), np.uint8))


def test_load_needs_no_config_network_or_mmdet_models(model, demo, tmp_path):
    code = (
        "import act, sys; act.Detector.load(sys.argv[1])(*sys.argv[2:]);"
        "assert 'mmdet.models' not in sys.modules"
    )
    environment = dict(HF_HUB_OFFLINE="1", HOME=str(tmp_path), PYTHONPATH=str(ROOT))
    command = [sys.executable, "-c", code, model, *get_pair_paths(demo)]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
