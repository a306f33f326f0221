from tests.helpers.aerial_images import make_aerial_pair
from tests.helpers.datasets import count_warnings, run_check, write_file, write_small_dataset


def test_report_keys_are_stable(tmp_path):
    report = run_check(write_small_dataset(tmp_path), "--out", tmp_path / "out", quick=False)
    assert list(report) == [
        *("pairs", "labelled", "boxes", "ignored", "empty", "modalities", "splits", "training"),
        *("val", "box_sizes", "modes", "homography", "offsets", "estimates", "pictures"),
        *("notes", "problems"),
    ]


def test_only_full_check_detects_corruption_within_unlabelled_image(tmp_path):
    path = write_small_dataset(tmp_path, val=["000"], labelled=["001"])
    (tmp_path / "ir" / "003.jpg").unlink()
    image_path = write_file(tmp_path / "ir" / "003.png", make_aerial_pair(0)[1][:128, :160])
    content = image_path.read_bytes()
    write_file(image_path, content[:500] + bytes(500) + content[1000:])
    assert "damaged" not in count_warnings(run_check(path))
    assert count_warnings(run_check(path, "--out", tmp_path / "out", quick=False))["damaged"] == 1
