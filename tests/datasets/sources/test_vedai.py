import os

import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.datasets.budget import Budget
from act.datasets.sources.vedai import Vedai
from act.errors import InputError
from tests.helpers.datasets import count_warnings, run_check, write_file
from tests.helpers.runs import ROOT

CONFIG_PATH = ROOT / "configs" / "vedai" / "act_compact_10pct.py"
BLANK = np.zeros((32, 32, 3), np.uint8)


@pytest.fixture
def small_root(tmp_path):
    """Four images: a camping car, a pickup, an object without corners, and one without labels."""
    for number in range(4):
        for suffix in ("co", "ir"):
            write_file(tmp_path / "Vehicules512" / f"{number:08}_{suffix}.png", BLANK)
    corners = "2 22 22 2 4 4 14 14"
    directory = tmp_path / "Annotations512"
    write_file(
        directory / "annotation512.txt",
        f"00000000 12 9 0 {corners} 005 1 0\n00000001 12 9 0\t{corners} 11 1 0\n",
    )
    lines = [f"12 9 0 5 1 0 {corners}", f"12 9 0 11\t1 0 {corners}", "12 9 1 1 0"]
    for number, line in enumerate(lines):
        write_file(directory / f"{number:08}.txt", line + "\r\n")
    write_file(directory / "fold03.txt", "00000000\n00000002\n")
    write_file(directory / "fold03test.txt", "00000001\n")
    return tmp_path


@pytest.fixture(scope="module")
def full_root(shared, tmp_path_factory):
    """The real labels, with a blank image for each number."""
    root = tmp_path_factory.mktemp("vedai")
    blank_path = write_file(root / "blank.png", BLANK)
    for size in (512, 1024):
        (root / f"Annotations{size}").symlink_to(shared / "data" / "vedai" / f"Annotations{size}")
        (root / f"Vehicules{size}").mkdir()
        for number in range(1272):
            for suffix in ("co", "ir"):
                os.link(blank_path, root / f"Vehicules{size}" / f"{number:08}_{suffix}.png")
    return root


def read_committed_list(name):
    return (ROOT / "configs" / "lists" / f"{name}.txt").read_text().split()


def count_boxes(report):
    return sum(report["boxes"].values()) + report["ignored"]


@pytest.mark.parametrize("combined", [True, False])
def test_vedai_reads_boxes_and_ignores_other_classes(small_root, combined):
    source = Vedai(small_root, 512, combined=combined, fold=3)
    assert source.labels("00000000")[1].classes.tolist() == [3]
    assert source.labels("00000001")[1].classes.tolist() == [-1]
    assert_allclose(source.labels("00000000")[0].boxes, [[12, 9, 20, 10, 0]], atol=1e-4)


@pytest.mark.parametrize("combined", [True, False])
def test_vedai_fold_omits_images_without_complete_labels(small_root, combined):
    source = Vedai(small_root, 512, combined=combined, fold=3)
    assert source.splits == dict(train=["00000000"], val=["00000001"])
    assert not source.has_labels("00000002")
    assert not source.has_labels("00000003")


@pytest.mark.parametrize("combined", [True, False])
def test_vedai_split_contains_images_of_requested_classes(small_root, combined):
    assert Vedai(small_root, 512, ["Pickup"], combined=combined).splits["train"] == ["00000001"]


@pytest.mark.parametrize("combined", [True, False])
def test_vedai_accounts_for_every_box(full_root, shared, combined):
    options = "--cfg-options", f"data.combined={combined}"
    report = run_check(CONFIG_PATH, "--data-root", full_root, *options)
    car_count = 1378 if combined else 1377
    assert report["boxes"] == dict(car=car_count, truck=307, tractor=190, camping_car=397)
    assert (report["labelled"], count_boxes(report)) == (1246, 3757)
    assert [report["splits"][name]["pairs"] for name in ("train", "val")] == [769, 192]
    subset_report = run_check(CONFIG_PATH, "--data-root", shared / "data" / "vedai", *options)
    assert count_boxes(subset_report) + count_warnings(subset_report)["unmatched_boxes"] == 3757
    assert set(subset_report["val"]) < set(report["val"])


def test_vedai_budgets_match_paper(full_root):
    source = Vedai(full_root)
    assert [len(Budget(percent).split_pairs(source)[0]) for percent in (5, 10, 15)] == [38, 77, 115]


def test_vedai_split_depends_on_seed_but_not_on_size(full_root):
    default_stems = Vedai(full_root).splits["val"]
    assert Vedai(full_root, seed=1).splits["val"] != default_stems
    assert len(set(Vedai(full_root, 512).splits["val"]) ^ set(default_stems)) <= 2


def test_vedai_fold_has_official_pair_counts(full_root):
    assert [len(stems) for stems in Vedai(full_root, fold=1).splits.values()] == [1089, 121]


def test_vedai_defaults_match_committed_lists(full_root):
    source = Vedai(full_root)
    for split in ("train", "val"):
        assert read_committed_list(f"vedai_{split}") == source.splits[split]
    for percent in (5, 10, 15):
        assert read_committed_list(f"vedai_{percent}pct") == Budget(percent).split_pairs(source)[0]


def test_vedai_omits_boxes_of_background_classes(small_root):
    source = Vedai(small_root, 512, fold=3, other_classes="background")
    assert source.labels("00000000")[1].classes.tolist() == [3]
    assert source.has_labels("00000001")
    assert len(source.labels("00000001")[1]) == 0


def test_vedai_reads_one_camera_only_on_request(small_root):
    for path in small_root.glob("Vehicules512/*_ir.png"):
        path.unlink()
    with pytest.raises(InputError, match=r"_ir\.\*g matches no image.*data\.camera"):
        Vedai(small_root, 512)
    source = Vedai(small_root, 512, fold=3, camera="rgb")
    assert source.preprocessor.modalities == ("rgb",)
    assert_allclose(source.labels("00000000")[1].boxes, [[12, 9, 20, 10, 0]], atol=1e-4)
