import pytest

from tests.helpers.datasets import (
    OBJECTS,
    count_warnings,
    run_check,
    write_data_file,
    write_file,
    write_images,
    write_labels,
    write_small_dataset,
)


@pytest.fixture
def root(tmp_path):
    """A data set with three subdirectories, two of which have an image "1"."""
    stems = ["a/1", "a/2", "b/1", "b/3", "c/4", "c/5"]
    write_images(tmp_path, stems)
    write_labels(tmp_path / "labels", "dota.txt", dict.fromkeys(stems, OBJECTS))
    return tmp_path


def test_resolve_names_accepts_paths_names_and_subdirectories(root):
    write_file(root / "val.txt", "D:\\flights\\rgb\\a\\1.JPG\n3\nc\n")
    assert run_check(write_data_file(root, val="val.txt"))["val"] == ["a/1", "b/3", "c/4", "c/5"]


def test_split_key_accepts_subdirectory(root):
    assert run_check(write_data_file(root, val="b"))["val"] == ["b/1", "b/3"]


def test_resolve_names_reports_ambiguous_and_unmatched_names(root):
    write_file(root / "val.txt", "1\n9\nc/2\n")
    errors = run_check(write_data_file(root, val="val.txt"))["problems"]
    assert "line 1: '1' may be 'a/1' or 'b/1'" in errors[0]
    assert len(errors) == 3


def test_find_files_stops_at_symlink_cycle(tmp_path):
    path = write_small_dataset(tmp_path)
    (tmp_path / "rgb" / "cycle").symlink_to(tmp_path / "rgb")
    assert count_warnings(run_check(path)) == {}
