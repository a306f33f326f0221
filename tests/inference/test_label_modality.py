import json

import pytest

from act.datasets.sources.data_config import read_data_file
from act.inference.data_source import build_source_for_model
from act.inference.label_modality import select_label_modality
from tests.helpers.blob_predictor import BlobPredictor
from tests.helpers.datasets import write_data_file, write_file, write_images

RGB_SIZE, IR_SIZE = (320, 256), (160, 128)


def format_labelme(size=(None, None), image_path=None):
    document = dict(shapes=[], imageWidth=size[0], imageHeight=size[1], imagePath=image_path)
    return json.dumps(document)


def select_modality(root, modalities=("rgb", "ir"), requested=None, **keys):
    write_images(root, "ab", RGB_SIZE, IR_SIZE)
    config = read_data_file(write_data_file(root, **keys))
    predictor = BlobPredictor(scale=1.0)
    predictor.replace_preprocessor = lambda _: predictor
    source, _ = build_source_for_model(config, predictor, with_labels=False)
    return select_label_modality(modalities, requested, config, source)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("labels/a.json", format_labelme(RGB_SIZE), "rgb"),
        ("labels/a.json", format_labelme(IR_SIZE, "../rgb/a.jpg"), "ir"),
        ("labels/a.json", format_labelme(image_path="..\\rgb\\a.jpg"), "rgb"),
        ("labels/a.txt", "200 200 240 200 240 220 200 220 car 0\n", "rgb"),
        ("labels/a.txt", "0 0.5 0.5 0.1 0.1\n", "ir"),
        ("rgb/a.txt", "0 0.5 0.5 0.1 0.1\n", "rgb"),
        ("labels/a.json", "{", "ir"),
    ],
)
def test_existing_labels_select_modality(tmp_path, name, text, expected):
    write_file(tmp_path / name, text)
    assert select_modality(tmp_path, labels=name.partition("/")[0]) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (dict(labels=dict(rgb="absent")), "rgb"),
        (dict(labels=dict(rgb="a", ir="b")), "ir"),
        (dict(drawn_on="rgb"), "rgb"),
        (dict(drawn_on="rgb", requested="ir"), "ir"),
        (dict(drawn_on="rgb", modalities=("ir",)), "ir"),
    ],
)
def test_settings_select_modality(tmp_path, arguments, expected):
    assert select_modality(tmp_path, **arguments) == expected


def test_drawn_on_applies_to_data_without_stills():
    assert select_label_modality(("rgb", "ir"), None, dict(drawn_on="rgb"), None) == "rgb"
