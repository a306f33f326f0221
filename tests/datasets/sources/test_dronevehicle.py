import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.datasets.budget import Budget
from act.datasets.build import resolve_splits
from act.datasets.sources.dronevehicle import DroneVehicle
from benchmarks.dronevehicle_tree import write_dronevehicle_tree
from tests.helpers.datasets import count_warnings, get_first_error, run_check, write_file
from tests.helpers.runs import ROOT

CONFIG_PATH = ROOT / "configs" / "dronevehicle" / "act_compact_10pct.py"


@pytest.fixture
def expected_counts(tmp_path):
    """The counts of the classes and of the defects in a small tree in `tmp_path`."""
    return write_dronevehicle_tree(
        tmp_path, train_count=60, val_count=5, box_count=20, corrupt_count=6
    )


def write_downloaded_layout(root, split):
    box = "<bndbox><xmin>110</xmin><ymin>120</ymin><xmax>150</xmax><ymax>140</ymax></bndbox>"
    text = f"<annotation><object><name>feright car</name>{box}</object></annotation>"
    image = np.zeros((712, 840, 3), np.uint8)
    for suffix in ("", "r"):
        write_file(root / split / f"{split}img{suffix}" / "00001.jpg", image)
        write_file(root / split / f"{split}label{suffix}" / "00001.xml", text)


def write_cropped_layout(root, split):
    directory = root / f"{split}_total"
    for name in ("00001.jpg", "00001_tir.jpg"):
        write_file(directory / f"{split}MatchedImg" / name, np.zeros((512, 640, 3), np.uint8))
    text = "10 20 50 20 50 40 10 40 freight_car 0"
    write_file(directory / f"{split}MatchedLabelTxt" / "00001_tir.txt", text)


def test_dronevehicle_counts_known_defects(tmp_path, expected_counts):
    report = run_check(CONFIG_PATH, "--data-root", tmp_path)
    assert report["boxes"] == {name: expected_counts[name] for name in report["boxes"]}
    assert report["pairs"] == 59
    assert (report["training"]["labelled"], report["training"]["unlabelled"]) == (6, 48)
    warning_counts = count_warnings(report)
    assert warning_counts.pop("misspelt") > report["boxes"]["freight_car"]
    categories = ("damaged", "no_geometry", "upright", "outside")
    assert warning_counts == {category: expected_counts[category] for category in categories}


@pytest.mark.usefixtures("expected_counts")
def test_dronevehicle_crops_white_border(tmp_path):
    rgb, ir = DroneVehicle(tmp_path).images("val/00001")
    assert rgb.shape == ir.shape == (512, 640, 3)
    assert max(rgb[0].mean(), rgb[:, -1].mean()) < 200


@pytest.mark.usefixtures("expected_counts")
def test_dronevehicle_reports_other_defects_as_errors(tmp_path):
    write_file(tmp_path / "val" / "valimg" / "00002.jpg", "")
    (tmp_path / "val" / "valimgr" / "00003.jpg").unlink()
    label_path = tmp_path / "train" / "trainlabel" / "00001.xml"
    write_file(label_path, label_path.read_text().replace(">car<", ">boat<", 1))
    assert len(run_check(CONFIG_PATH, "--data-root", tmp_path)["problems"]) == 3


def test_dronevehicle_budgets_match_paper(tmp_path):
    write_dronevehicle_tree(tmp_path, train_count=17_990, val_count=20, box_count=1)
    source = DroneVehicle(tmp_path)
    small, medium, large = (resolve_splits(source, Budget(percent)) for percent in (1, 5, 10))
    assert [len(splits.labelled) for splits in (small, medium, large)] == [180, 900, 1799]
    assert set(small.labelled) < set(medium.labelled) < set(large.labelled)
    assert len(large.labelled + large.unlabelled) == 17_990 - 39
    listed_stems = (ROOT / "configs" / "lists" / "dronevehicle_5pct.txt").read_text().split()
    assert set(source.validate(listed_stems, decode=True)) <= set(medium.labelled)


@pytest.mark.parametrize(
    ("write_layout", "offsets_known"),
    [(write_downloaded_layout, True), (write_cropped_layout, False)],
)
def test_dronevehicle_layouts_give_same_labels(tmp_path, write_layout, offsets_known):
    for split in ("train", "val"):
        write_layout(tmp_path, split)
    source = DroneVehicle(tmp_path)
    (stem,) = source.stems("val")
    labels = source.labels(stem)[1]
    assert labels.classes.tolist() == [2]
    assert_allclose(labels.boxes, [[30, 30, 40, 20, 0]], atol=1e-4)
    assert source.offsets_known == offsets_known


def test_dronevehicle_rejects_parent_of_root(tmp_path):
    write_downloaded_layout(tmp_path / "download", "train")
    assert "contains no DroneVehicle" in get_first_error(CONFIG_PATH, "--data-root", tmp_path)
