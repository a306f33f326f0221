import pytest
from numpy.testing import assert_allclose

from act.datasets.sources.calibration_file import read_calibration_file
from tests.helpers.aerial_images import get_camera_matrix, make_camera_pair
from tests.helpers.datasets import write_file, write_images
from tests.helpers.runs import run_cli
from tests.helpers.videos import write_video


@pytest.fixture
def video_directory(tmp_path, monkeypatch):
    """The working directory, with one pair of 2-frame videos of different aspect ratios."""
    monkeypatch.chdir(tmp_path)
    pairs = [make_camera_pair(seed, y=-4, rgb_height=226) for seed in range(2)]
    for lens, images in zip("VT", zip(*pairs, strict=True), strict=True):
        write_video(tmp_path / f"DJI_0001_{lens}.avi", images, 4)
    return tmp_path


def test_predict_estimates_and_writes_missing_calibration(model, video_directory, capsys):
    arguments = "predict", model, "--rgb=.", "--ir=.", "--no-pictures"
    assert run_cli(*arguments, "--out=first") == 0
    assert "one was estimated" in capsys.readouterr().out
    (calibration,) = read_calibration_file(video_directory / "first" / "calibration.yaml")
    assert_allclose(calibration.project_points([200, 150]), (80, 86), atol=0.5)

    assert run_cli(*arguments, "--out=second", "--calibration=first/calibration.yaml") == 0
    assert "estimated" not in capsys.readouterr().out
    first, second = video_directory.glob("*/DJI_0001.jsonl")
    assert first.read_text() == second.read_text()


@pytest.mark.parametrize(
    ("keys", "options"),
    [("rgb: .\nir: .\n", "--data=data.yaml"), ("", "--rgb=. --ir=. --calibration=data.yaml")],
)
def test_bare_matrix_applies_to_videos(model, video_directory, capsys, keys, options):
    write_file(video_directory / "data.yaml", f"{keys}homography: {get_camera_matrix(y=-4)}")
    assert run_cli("predict", model, "--out=out", "--no-pictures", *options.split()) == 0
    output = capsys.readouterr().out
    assert "in 2 pairs" in output
    assert "estimated" not in output


def test_data_file_reports_unpaired_video(model, video_directory, capsys):
    write_images(video_directory, ["0"])
    (video_directory / "DJI_0001_T.avi").rename("ir/lone.avi")
    write_file(video_directory / "data.yaml", "rgb: rgb\nir: ir")
    assert run_cli("predict", model, "--data=data.yaml", "--out=out", "--no-pictures") == 1
    assert "lone.avi: the file is unpaired" in capsys.readouterr().err
