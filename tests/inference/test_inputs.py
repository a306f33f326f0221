import json

import pytest

from act.datasets.index.issues import IssueCollector
from act.errors import InputError
from act.formats.videos import VideoReader, iter_frame_pairs
from act.inference.inputs import find_inputs
from tests.helpers.datasets import write_file
from tests.helpers.predictors import write_clock_video
from tests.helpers.runs import ROOT, run_cli


@pytest.mark.parametrize(("rgb_fps", "ir_fps", "offset"), [(30, 9, 0), (10, 25, 0), (30, 9, 1.5)])
def test_video_frames_pair_by_time(tmp_path, rgb_fps, ir_fps, offset):
    rgb_video = VideoReader(str(write_clock_video(tmp_path / "rgb.avi", rgb_fps, 4)))
    ir_video = VideoReader(str(write_clock_video(tmp_path / "ir.avi", ir_fps, 4)))
    pairs = list(iter_frame_pairs(rgb_video, ir_video, offset))
    assert len(pairs) == 4 * ir_fps
    for rgb, ir in pairs:
        rgb_time = ir.frame_index / ir_fps + offset
        if rgb_time < 3.9:
            assert rgb.image.mean() / 50 == pytest.approx(rgb_time, abs=0.5 / rgb_fps + 0.04)
        assert rgb_time < 4.2 or rgb is None


def test_find_inputs_rejects_swapped_dji_files(tmp_path):
    thermal, visible = (str(write_file(tmp_path / f"DJI_0001_{lens}.JPG", b"")) for lens in "TV")
    with pytest.raises(InputError, match="swap them"):
        find_inputs(dict(rgb=thermal, ir=visible), IssueCollector())


@pytest.mark.parametrize(("setting", "offset"), [("1.5", 1.5), ("{a: 0.5}", 0.5), ("{b: 1}", 0)])
def test_prediction_applies_video_offset_of_data_file(tmp_path, setting, offset):
    for modality in ("rgb", "ir"):
        (tmp_path / modality).mkdir()
        write_clock_video(tmp_path / modality / "a.avi", 2, 2)
    (data_path := tmp_path / "data.yaml").write_text(f"rgb: rgb\nir: ir\nvideo_offset: {setting}\n")
    options = "--data", data_path, "--out", tmp_path / "out", "--no-adapt", "--no-pictures"
    assert run_cli("predict", ROOT / "tests" / "stored" / "export_v3.onnx", *options) == 0
    first_frame = json.loads((tmp_path / "out" / "a.jsonl").read_text().splitlines()[0])
    assert first_frame["rgb_time"] == offset
