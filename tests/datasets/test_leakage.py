"""Evaluation pairs, their copies and their adjacent frames never reach training."""

import cv2
import numpy as np
import pytest

from act.datasets.build import DataSplits, load_data
from act.datasets.evaluation import ScoringPairs
from act.datasets.sources.data_config import read_data_file
from act.datasets.sources.synthetic import generate_scene
from act.errors import InputError
from act.serialization import read_model_file, write_model_file
from tests.helpers.datasets import (
    OBJECTS,
    SIZE,
    count_warnings,
    get_first_error,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_images,
    write_labels,
    write_small_dataset,
)
from tests.helpers.runs import ROOT

STEMS = [f"{number:03}" for number in range(5)]


def load_splits(path, **config):
    return load_data(dict(data=read_data_file(path), **config))[1]


def write_copies(root, stems):
    image = np.random.default_rng(0).integers(0, 256, SIZE[::-1], np.uint8)
    for stem in stems:
        write_file(root / "ir" / f"{stem}.jpg", image)


def write_flights(root, **keys):
    """Write three flights of four pairs, of which the first two are labelled."""
    write_images(root, [f"{flight}/{number}" for flight in "abc" for number in range(4)])
    labelled = [f"{flight}/{number}" for flight in "abc" for number in range(2)]
    write_labels(root / "labels", "dota.txt", dict.fromkeys(labelled, OBJECTS))
    return write_data_file(root, **keys)


def resume_splits(path, stored):
    """Return the splits of a run that resumes from a checkpoint with the splits `stored`."""
    checkpoint = read_model_file(ROOT / "tests" / "stored" / "v4" / "checkpoint.safetensors")
    checkpoint.metadata["run"].update(
        labelled_list=stored.labelled, unlabelled_list=stored.unlabelled, val_list=stored.evaluation
    )
    write_model_file(path.parent / "checkpoint.safetensors", "checkpoint", checkpoint)
    return load_splits(path, resume=True, work_dir=path.parent)


def test_unnamed_test_list_is_not_trained_on(tmp_path):
    path = write_small_dataset(tmp_path, val=["000"])
    write_file(tmp_path / "test.txt", "003\n004\n")
    assert load_splits(path) == (["001", "002"], [], ["000"])


def test_unnamed_train_and_val_lists_define_splits(tmp_path):
    path = write_small_dataset(tmp_path)
    write_file(tmp_path / "train.txt", "000\n002\n")
    write_file(tmp_path / "val.txt", "003\n004\n")
    assert load_splits(path) == (["000", "002"], [], ["003", "004"])


def test_unnamed_lists_are_found_under_common_names(tmp_path):
    path = write_small_dataset(tmp_path)
    write_file(tmp_path / "valid.txt", "000\n")
    write_file(tmp_path / "Test.TXT", "003\n004\n")
    assert load_splits(path) == (["001", "002"], [], ["000"])


@pytest.mark.parametrize("directory", [".", "export"])
def test_unnamed_lists_are_found_in_voc_layout(tmp_path, directory):
    path = write_small_dataset(tmp_path, labels=f"{directory}/Annotations")
    (tmp_path / directory).mkdir(exist_ok=True)
    (tmp_path / "labels").rename(tmp_path / directory / "Annotations")
    write_file(tmp_path / directory / "ImageSets" / "Main" / "val.txt", "000\n")
    write_file(tmp_path / directory / "ImageSets" / "Main" / "test.txt", "003\n004\n")
    assert load_splits(path) == (["001", "002"], [], ["000"])


@pytest.mark.parametrize(("first_name", "expected"), [("Train", ["valid/a"]), ("day", None)])
def test_subdirectories_beside_train_are_splits(tmp_path, first_name, expected):
    stems = [f"{first_name}/a", f"{first_name}/b", "valid/a", "test/a"]
    write_images(tmp_path, [*stems, "valid/b"])
    write_labels(tmp_path / "labels", "dota.txt", dict.fromkeys(stems, OBJECTS))
    source = load_source(write_data_file(tmp_path))
    assert source.has_automatic_split == (expected is None)
    if expected:
        assert source.splits == dict(train=stems[:2], val=expected, test=["test/a"])


def test_unnamed_list_is_validated_only_if_it_names_pair(tmp_path):
    path = write_small_dataset(tmp_path)
    write_file(tmp_path / "test.txt", "unrelated text\n")
    assert not run_check(path)["problems"]
    write_file(tmp_path / "test.txt", "004\n005\n")
    assert "test.txt, line 2 ('005')" in get_first_error(path)


@pytest.mark.parametrize("split", ["val", "test"])
def test_check_names_each_evaluation_pair_in_train(tmp_path, split):
    lists = dict(train=STEMS[:3], val=["003"]) | {split: ["001", "002", "004"]}
    errors = run_check(write_small_dataset(tmp_path, **lists))["problems"]
    assert [error[:5] for error in errors] == ["'001'", "'002'"]
    assert f"in both 'train' and '{split}'" in errors[0]


@pytest.mark.parametrize("split", ["val", "night"])
def test_only_train_split_may_evaluate_training_pairs(tmp_path, split):
    path = write_small_dataset(tmp_path, train=STEMS[:3], val=STEMS[2:])
    write_file(tmp_path / "night.txt", "002\n")
    with pytest.raises(InputError, match="'002': the pair is in both"):
        ScoringPairs(load_source(path), split)
    assert len(ScoringPairs(load_source(path), "train")) == 3


@pytest.mark.parametrize("val", [None, ["b/0", "b/1"]])
def test_unlabelled_frames_of_validation_flight_are_excluded(tmp_path, val):
    path = write_flights(tmp_path, val=val)
    splits = load_splits(path)
    assert len(splits.unlabelled) == 4
    assert splits.evaluation[0][0] not in {stem[0] for stem in splits.unlabelled}
    assert count_warnings(run_check(path)) == dict(held_out=2)


def test_unlabelled_frames_of_validation_segment_are_excluded(tmp_path):
    stems = [f"{number:03}" for number in range(10)]
    write_images(tmp_path, stems)
    write_labels(tmp_path / "labels", "dota.txt", dict.fromkeys(stems[::2], OBJECTS))
    splits = load_splits(write_data_file(tmp_path))
    assert (splits.evaluation, splits.unlabelled) == (["004"], ["001", "003", "007", "009"])


def test_explicit_lists_may_divide_flight(tmp_path):
    path = write_flights(tmp_path, train=["a", "b/2"], val=["b/0", "b/1"])
    assert "b/2" in load_splits(path).unlabelled


def test_copies_of_evaluation_pairs_are_excluded(tmp_path):
    path = write_small_dataset(tmp_path, train=STEMS[:4], val=["004"])
    write_copies(tmp_path, ["000", "001", "004"])
    (tmp_path / "labels" / "001.txt").unlink()
    assert load_splits(path) == (["002", "003"], [], ["004"])
    assert count_warnings(run_check(path)) == dict(copies=2)
    labelled_list = write_file(tmp_path / "done.txt", "000\n002\n")
    assert load_splits(path, budget=dict(labelled=str(labelled_list))).labelled == ["002"]


def find_excluded_images(root, validation_image, training_images):
    """Return the indices of the IR images that are excluded as copies of `validation_image`."""
    path = write_small_dataset(root, count=len(training_images) + 1, val=["000"], rgb=None)
    for stem, image in zip(STEMS, [validation_image, *training_images], strict=False):
        write_file(root / "ir" / f"{stem}.jpg", image)
    return sorted(int(stem) - 1 for stem in load_source(path).excluded)


def test_resized_and_recompressed_copies_are_excluded(tmp_path):
    image = generate_scene(np.random.default_rng(0))[1]
    with_vehicle = cv2.rectangle(image.copy(), (50, 50), (62, 56), (0, 0, 0), cv2.FILLED)
    recompressed = cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 30])[1], 1)
    images = [recompressed, cv2.resize(image, (160, 120)), with_vehicle, np.roll(image, 3, 1)]
    assert find_excluded_images(tmp_path, image, images) == [0, 1]


def test_dark_frames_with_equal_shading_are_not_copies(tmp_path):
    frames = np.linspace(5, 30, 256) + np.random.default_rng(0).normal(0, 3, (3, 192, 256))
    images = frames.clip(0).astype(np.uint8)
    assert find_excluded_images(tmp_path, images[0], images[1:]) == []


def test_pairs_with_frozen_ir_image_are_not_copies(tmp_path):
    path = write_small_dataset(tmp_path, val=["004"])
    write_copies(tmp_path, STEMS)
    for seed, stem in enumerate(STEMS):
        image = generate_scene(np.random.default_rng(seed))[0]
        write_file(tmp_path / "rgb" / f"{stem}.jpg", cv2.resize(image, SIZE))
    assert load_splits(path) == (STEMS[:4], [], ["004"])


def test_error_names_copies_if_no_labelled_pair_remains(tmp_path):
    path = write_small_dataset(tmp_path, train=STEMS[:4], val=["004"])
    write_copies(tmp_path, STEMS)
    with pytest.raises(InputError, match="every labelled training pair is a copy"):
        load_splits(path)


@pytest.mark.parametrize(
    "lists", [{}, dict(val=["002"]), dict(train=STEMS, test=["004"])], ids=["none", "val", "test"]
)
def test_resumed_run_keeps_legacy_splits(tmp_path, lists):
    path = write_small_dataset(tmp_path, **lists)
    write_copies(tmp_path, ["000", "002", "003"])
    write_file(tmp_path / "val.txt", "003\nabsent\n")
    write_file(tmp_path / "test.txt", "004\n")
    stored = DataSplits(["000", "001", "003", "004"], [], ["002"])
    assert resume_splits(path, stored) == stored


def test_resumed_run_does_not_hide_changed_data(tmp_path):
    path = write_small_dataset(tmp_path, val=["002"])
    write_file(tmp_path / "test.txt", "004\n")
    stored = DataSplits(["000", "001", "004"], [], ["002"])
    assert resume_splits(path, stored) == load_splits(path)


def test_resumed_run_keeps_unconfirmed_empty_labels(tmp_path):
    path = write_small_dataset(tmp_path, "coco.json", val=["004"])
    write_labels(tmp_path / "labels", "coco.json", dict.fromkeys(STEMS, OBJECTS) | {"000": []})
    stored = DataSplits(STEMS[:4], [], ["004"])
    assert resume_splits(path, stored) == stored
