import shutil
from functools import partial

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from act.active_learning import selection
from act.active_learning.embedding import CLASSIFIER_NAME, SceneEmbedding
from act.active_learning.selection import select_pairs_to_label, subsample_stems
from act.datasets.source import PairSource
from tests.helpers.blob_predictor import BlobPredictor, draw_box_grid
from tests.helpers.runs import run_cli

UNLABELLED_STEMS = [f"{index:04}" for index in range(3, 12)]


@pytest.fixture
def data_directory(demo, tmp_path):
    """The demo set, with labels for only the first three of its twelve training pairs."""
    directory = shutil.copytree(demo, tmp_path / "data")
    for stem in UNLABELLED_STEMS:
        (directory / "labels_ir" / f"{stem}.txt").unlink()
    text = "rgb: rgb\nir: ir\nlabels: labels_ir\nval: val.txt\nclasses: [car, van, truck]"
    (directory / "data.yaml").write_text(text)
    return directory


@pytest.fixture
def run_select(data_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "_SIDE_LENGTH_WITHOUT_MODEL", 96)
    monkeypatch.setattr(selection, "_SIDE_LENGTH_WITH_MODEL", 96)
    weights_path = tmp_path / "weights.safetensors"
    save_file(timm.create_model(CLASSIFIER_NAME).state_dict(), weights_path)
    options = "--data", data_directory / "data.yaml", "--pretrained", weights_path
    return partial(run_cli, "select", *options, "--out", tmp_path / "out")


def read_selected_stems(output_directory):
    return (output_directory / "selected.txt").read_text().split()


def test_select_rejects_count_above_unlabelled_pairs(run_select, capsys):
    assert run_select("--count", 10) == 1
    assert "9 training pairs" in capsys.readouterr().err


def test_select_takes_only_unlabelled_training_pairs(run_select, tmp_path):
    assert run_select("--count", 9) == 0
    assert sorted(read_selected_stems(tmp_path / "out")) == UNLABELLED_STEMS
    assert (tmp_path / "out" / "sheet_1.jpg").is_file()


def test_select_prefers_novel_scenes_to_labelled_duplicates(run_select, data_directory, tmp_path):
    novel_stems = ["0005", "0009"]
    for index, stem in enumerate(UNLABELLED_STEMS):
        if stem not in novel_stems:
            for directory in (data_directory / "rgb", data_directory / "ir"):
                shutil.copy(directory / f"{index % 3:04}.jpg", directory / f"{stem}.jpg")
    assert run_select("--count", 2) == 0
    assert sorted(read_selected_stems(tmp_path / "out")) == novel_stems


class GridSource(PairSource):
    """The pair "S/N" shows N boxes, and has the scene index S in its first pixel."""

    def images(self, stem):
        scene_index, box_count = map(int, stem.split("/"))
        image, _ = draw_box_grid(250, 80)
        image[:, 57 * box_count :] = 0
        image[0, 0] = scene_index
        return image, image


class SceneIndexEmbedder:
    """Embeds a `GridSource` pair as its one-hot scene index, and counts its white area."""

    device = torch.device("cpu")

    def preprocess_image(self, image):
        return image

    def __call__(self, image):
        return SceneEmbedding(np.eye(3)[image[0, 0, 0]], float((image == 255).sum()))


@pytest.mark.parametrize("has_model", [False, True])
def test_select_pairs_takes_best_pair_of_each_unlabelled_scene(has_model):
    candidates = ["0/4", "0/3", "1/1", "1/2", "2/3", "2/1"]
    predictor = BlobPredictor(scale=1.0) if has_model else None
    selected = select_pairs_to_label(
        GridSource(), candidates, ["0/1"], 2, SceneIndexEmbedder(), predictor
    )
    assert selected == ["2/3", "1/2"]


@pytest.mark.parametrize(("max_count", "expected"), [(3, "acf"), (9, "abcdef")])
def test_subsample_stems_spans_first_to_last(max_count, expected):
    assert subsample_stems("abcdef", max_count) == list(expected)
