import cv2
import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

from act.calibration.projection import project_points
from act.cli import main
from act.formats.images import read_image
from tests.helpers.aerial_images import CONTROL_POINTS, make_aerial_pair
from tests.helpers.datasets import OBJECTS, run_check, write_data_file, write_file, write_labels

HOMOGRAPHY = np.array([[0.7, 0.04, -130], [-0.04, 0.7, -60], [3e-5, 0, 1]])


@pytest.fixture
def printed_estimate(tmp_path, capsys):
    """The YAML line that `act check` prints for an uncalibrated data set in `tmp_path`."""
    for seed in range(4):
        rgb, ir = make_aerial_pair(seed)
        write_file(tmp_path / "rgb" / f"{seed}.jpg", rgb)
        write_file(tmp_path / "ir" / f"{seed}.jpg", cv2.warpPerspective(ir, HOMOGRAPHY, (320, 256)))
    write_labels(tmp_path / "labels", "dota.txt", dict.fromkeys("0123", OBJECTS))
    path = write_data_file(tmp_path, drawn_on="ir")
    assert main(["check", str(path), "--out", str(tmp_path / "out")]) == 1
    lines = capsys.readouterr().out.splitlines()
    (line,) = (line for line in lines if line.startswith("homography"))
    return line


def test_check_estimates_homography(printed_estimate, tmp_path):
    matrix = np.array(yaml.safe_load(printed_estimate)["homography"], float)
    expected = project_points(CONTROL_POINTS, HOMOGRAPHY)
    assert_allclose(project_points(CONTROL_POINTS, matrix), expected, atol=0.6)
    assert (tmp_path / "out" / "estimate_1.png").is_file()


def test_estimated_homography_aligns_all_but_mismatched_pair(printed_estimate, tmp_path):
    path = tmp_path / "dataset.yaml"
    write_file(path, path.read_text() + printed_estimate)
    write_file(tmp_path / "rgb" / "2.jpg", make_aerial_pair(9)[0])
    report = run_check(path, "--out", tmp_path / "out", quick=False)
    assert report["notes"]["bad_fit"]["places"] == ["2"]
    assert report["offsets"]["p90"] < 1
    assert [read_image(preview).std() > 30 for preview in report["pictures"]] == [True, True]
