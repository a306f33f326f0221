"""The output of `act select` goes through each labelling tool, and comes back as labels."""

import json
import zipfile
from urllib.parse import parse_qs, urlsplit

import cv2
import numpy as np
import pytest
import torch
from lxml import etree
from numpy.testing import assert_allclose

from act.active_learning import selection
from act.active_learning.selection import SelectionRequest, run_selection
from act.datasets.sources.data_config import read_data_file
from act.errors import InputError
from act.ops import pairwise_iou
from act.structures.pair_record import PairRecord
from tests.helpers.blob_predictor import BlobPredictor
from tests.helpers.datasets import (
    OBJECTS,
    get_first_error,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_labels,
)
from tests.helpers.embedders import RandomEmbedder
from tests.helpers.scenes import to_polygon
from tests.helpers.survey_videos import make_frames, write_flight

FORMATS = "xanylabeling", "cvat", "labelstudio", "yolo"
BOX = 60, 50, 30, 12, 0.5
STEMS = ["day & dusk/7", "night/7"]


class DataBlobPredictor(BlobPredictor):
    pair_record = PairRecord(has_colour_ir=True)  # so that no probe inverts the images

    def replace_preprocessor(self, preprocessor):
        assert preprocessor == self.preprocessor
        return self


def select_pairs(root, count, predictor=None, modality=None, **keys):
    """Run `act select` into `root`/out, and return the selected stems."""
    request = SelectionRequest(
        output_directory=root / "out",
        data_config=read_data_file(write_data_file(root, **dict(labels=None) | keys)),
        count=count,
        label_formats=FORMATS,
        label_modality=modality,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "SceneEmbedder", RandomEmbedder)
        run_selection(request, predictor)
    return (root / "out" / "selected.txt").read_text().splitlines()


def write_pair(root, stem, image):
    for modality in ("rgb", "ir"):
        write_file(root / modality / f"{stem}.png", image)


@pytest.fixture(scope="module", params=["ir", "rgb"])
def selected_root(request, tmp_path_factory):
    """Data whose RGB images have twice the size of IR, with pre-labels of `BOX` in out/."""
    root = tmp_path_factory.mktemp("data")
    for seed, stem in enumerate(STEMS):
        image = make_frames(seed, [0])[0] // 4
        corners = np.array(to_polygon(BOX).exterior.coords) - 0.5
        cv2.fillPoly(image, [np.rint(16 * corners).astype(int)], (255, 255, 255), shift=4)
        write_file(root / "ir" / f"{stem}.png", image)
        write_file(root / "rgb" / f"{stem}.png", image.repeat(2, 0).repeat(2, 1))
    select_pairs(root, 2, DataBlobPredictor(scale=1.0), request.param, classes=None)
    return root


def assert_boxes_return(root, labels):
    source = load_source(write_data_file(root, labels=str(labels), classes=None, labelled="all"))
    for stem in STEMS:
        boxes = torch.from_numpy(source.labels(stem)[1].boxes)
        assert pairwise_iou(boxes, torch.tensor([BOX])).item() > 0.8


@pytest.mark.parametrize("labels", ["images", "yolo", "cvat.xml"])
def test_pre_labels_are_labels_only_when_confirmed(selected_root, labels):
    path = write_data_file(selected_root, labels=f"out/{labels}", classes=None, val=STEMS[:1])
    assert "uncorrected pre-labels" in get_first_error(path)
    assert_boxes_return(selected_root, selected_root / "out" / labels)


def test_xanylabeling_file_is_beside_its_image(selected_root):
    for path in (paths := list((selected_root / "out" / "images").glob("*.png"))):
        document = json.loads(path.with_suffix(".json").read_text())
        assert document["imagePath"] == path.name
        assert cv2.imread(path).shape[:2] == (document["imageHeight"], document["imageWidth"])
        assert (
            cv2.imread(path.parent.with_name("partners") / path.name).size != cv2.imread(path).size
        )
    assert len(paths) == 2


def test_cvat_names_are_those_of_its_archive(selected_root):
    members = zipfile.ZipFile(selected_root / "out" / "cvat.zip").namelist()
    names = etree.parse(selected_root / "out" / "cvat.xml").xpath("//image/@name")
    assert names == [name for name in members if "/" not in name]
    for name in names:
        assert f"related_images/{name.replace('.', '_')}/partners.png" in members


def test_submitted_label_studio_predictions_are_labels(selected_root, tmp_path):
    tasks = json.loads((selected_root / "out" / "label_studio.json").read_text())
    interface = etree.parse(selected_root / "out" / "label_studio.xml")
    for task in tasks:
        assert interface.xpath("//Image/@value") == [f"${key}" for key in task["data"]]
        for url in task["data"].values():
            assert (selected_root / parse_qs(urlsplit(url).query)["d"][0]).is_file()
        task["annotations"] = task.pop("predictions")
    assert_boxes_return(selected_root, write_file(tmp_path / "export.json", json.dumps(tasks)))


def test_submitted_empty_task_needs_no_confirmation(tmp_path):
    write_flight(tmp_path, "a", make_frames(0, range(0, 400, 100)), fps=1)
    select_pairs(tmp_path, 4)
    tasks = json.loads((tmp_path / "out" / "label_studio.json").read_text())
    tasks.sort(key=lambda task: task["data"]["image"])
    write_file(tmp_path / "labels" / "x.json", json.dumps([tasks[0] | dict(annotations=[{}])]))
    names = [f"a__{index:06}" for index in (1, 2, 3)]
    write_labels(tmp_path / "labels", "anylabeling.json", dict.fromkeys(names, OBJECTS))
    report = run_check(write_data_file(tmp_path))
    assert (report["labelled"], report["empty"], report["problems"]) == (4, 1, [])


def test_deep_thermal_image_is_scaled_for_the_tools(tmp_path):
    image = make_frames(0, [0])[0]
    write_file(tmp_path / "ir" / "a.tif", 7000 + image[..., 0].astype(np.uint16))
    select_pairs(tmp_path, 1, rgb=None, thermal=dict(range=[7000, 7255]))
    assert_allclose(cv2.imread(tmp_path / "out" / "images" / "a.png", cv2.IMREAD_UNCHANGED), image)


def test_pairs_with_one_flat_name_are_an_error(tmp_path):
    for seed, stem in enumerate(["a/b", "a__b"]):
        write_pair(tmp_path, stem, make_frames(seed, [0])[0])
    with pytest.raises(InputError, match="would both be 'a__b'"):
        select_pairs(tmp_path, 2)


def test_no_near_duplicate_is_selected(tmp_path):
    rng = np.random.default_rng(0)
    for scene in range(6):
        for index, image in enumerate(make_frames(scene, [0, 2, 5])):
            noisy = image * rng.uniform(0.9, 1) + rng.normal(0, 2, image.shape)
            write_pair(tmp_path, f"{scene}_{index}", noisy.clip(0, 255).astype(np.uint8))
    write_labels(tmp_path / "labels", "dota.txt", {"0_0": OBJECTS, "1_0": OBJECTS})
    stems = select_pairs(tmp_path, 6, labels="labels", val=["0_0"])
    assert sorted(stem[0] for stem in stems) == list("2345")


def test_other_vehicles_in_a_known_view_are_selected_last(tmp_path):
    for scene, count in enumerate([3, 1, 1]):
        for index, image in enumerate(make_frames(scene, [0] * count)):
            image[50:60, 40 * index + 20 : 40 * index + 40] = 255
            write_pair(tmp_path, f"{scene}_{index}", image)
    scenes = [stem[0] for stem in select_pairs(tmp_path, 5)]
    assert (sorted(scenes[:3]), scenes[3:]) == (list("012"), list("00"))
