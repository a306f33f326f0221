import pytest

from act.datasets.evaluation import ScoringPairs
from act.datasets.sources.pair_folders import PairFolders
from act.errors import InputError
from tests.helpers.datasets import (
    NAMES,
    OBJECTS,
    count_warnings,
    get_first_error,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_labels,
    write_small_dataset,
)
from tests.helpers.runs import ROOT


@pytest.fixture(params=["yolo.txt", "cvat.xml", "coco.json"])
def sparse_root(request, tmp_path):
    """A data set of ten pairs, whose labels are empty after the first three."""
    write_small_dataset(tmp_path, request.param, count=10)
    objects_by_stem = {f"{number:03}": OBJECTS if number < 3 else [] for number in range(10)}
    write_labels(tmp_path / "labels", request.param, objects_by_stem)
    return tmp_path


@pytest.fixture
def two_label_sets(tmp_path):
    """The path of a data file whose RGB labels have one object, and whose IR labels have two."""
    objects_by_stem = {f"{number:03}": OBJECTS[:1] for number in range(5)}
    write_labels(tmp_path / "rgb_labels", "labelme.json", objects_by_stem)
    return write_small_dataset(tmp_path, labels=dict(rgb="rgb_labels", ir="labels"))


def test_empty_labels_differ_from_missing_labels(tmp_path):
    path = write_small_dataset(tmp_path, count=10, val=["000"])
    write_file(tmp_path / "labels" / "001.txt", "")
    (tmp_path / "labels" / "002.txt").unlink()
    report = run_check(path)
    assert (report["pairs"], report["labelled"], report["empty"]) == (10, 9, 1)
    assert report["training"] == dict(labelled=8, unlabelled=1, boxes={"car": 7, "freight car": 7})


def test_mostly_empty_labels_need_confirmation(sparse_root):
    assert "7 of 10 pairs have empty labels" in get_first_error(write_data_file(sparse_root))


@pytest.mark.parametrize("format_name", ["coco.json", "cvat.xml", "yolo.txt"])
def test_one_empty_entry_of_export_needs_confirmation(tmp_path, format_name):
    path = write_small_dataset(tmp_path, format_name, val=["000", "001"])
    objects_by_stem = {f"{number:03}": [] if number == 1 else OBJECTS for number in range(5)}
    write_labels(tmp_path / "labels", format_name, objects_by_stem)
    if format_name == "yolo.txt":
        write_file(tmp_path / "labels" / "obj.data", "classes = 2")
    assert "1 of 5 pairs have empty labels, such as '001'" in get_first_error(path)
    with pytest.raises(InputError, match="set 'labelled'"):
        ScoringPairs(load_source(path))
    assert not run_check(write_data_file(tmp_path, labelled="all"))["problems"]


def test_half_of_label_files_empty_needs_confirmation(tmp_path):
    path = write_small_dataset(tmp_path, count=4)
    write_labels(tmp_path / "labels", "dota.txt", {"002": [], "003": []})
    assert "2 of 4 pairs have empty labels" in get_first_error(path)


def test_labelled_list_makes_other_pairs_unlabelled(sparse_root):
    write_file(sparse_root / "done.txt", "000\n001.jpg\n002\n003\n")
    report = run_check(write_data_file(sparse_root, labelled="done.txt"))
    assert report["labelled"] == 4
    assert report["training"]["unlabelled"] == count_warnings(report)["unfinished"] == 6


def test_labelled_all_confirms_empty_labels(sparse_root):
    assert run_check(write_data_file(sparse_root, labelled="all"))["labelled"] == 10


def test_corrupt_and_unpaired_training_images_are_skipped(tmp_path):
    path = write_small_dataset(tmp_path, count=8, val=["000"])
    write_file(tmp_path / "ir" / "001.jpg", "")
    (tmp_path / "rgb" / "002.jpg").unlink()
    report = run_check(path)
    assert report["training"]["labelled"] == report["splits"]["train"]["pairs"] == 5
    assert count_warnings(report) == dict(damaged=1, unpaired=1, unmatched_labels=1)


def test_corrupt_evaluation_image_is_error(tmp_path):
    path = write_small_dataset(tmp_path, val=["000"])
    write_file(tmp_path / "rgb" / "000.jpg", "")
    assert "rgb/000.jpg: the image is corrupt" in get_first_error(path)


def test_label_sets_are_read_per_modality(two_label_sets):
    source = load_source(two_label_sets)
    assert source.offsets_known
    assert [len(labels) for labels in source.labels("000")] == [1, 2]


def test_labels_of_only_one_modality_are_error(two_label_sets, tmp_path):
    (tmp_path / "rgb_labels" / "004.json").unlink()
    assert "004.txt: the pair's other image has no labels" in get_first_error(two_label_sets)


def test_stems_reads_any_list_in_root(tmp_path):
    write_small_dataset(tmp_path)
    write_file(tmp_path / "night.txt", "003")
    assert PairFolders(tmp_path, classes=NAMES).stems("night") == ["003"]


def test_atr_umod_has_published_counts(shared):
    config_path = ROOT / "configs" / "atr_umod" / "act_compact_10pct.py"
    splits = run_check(config_path, "--data-root", shared / "data" / "atr_umod")["splits"]
    box_counts = [list(split["boxes"].values()) for split in splits.values()]
    assert box_counts == [[4708, 778, 738, 578], [1501, 273, 329, 237]]


def test_check_rejects_unknown_tail_name_with_inferred_classes(tmp_path):
    path = write_small_dataset(tmp_path, classes=None, tail=["lorry"])
    assert "'tail' has the unknown classes ['lorry']" in get_first_error(path)
