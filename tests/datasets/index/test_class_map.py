import unicodedata

import pytest

from tests.helpers.datasets import (
    OBJECTS,
    count_warnings,
    run_check,
    write_file,
    write_small_dataset,
)

BOX = OBJECTS[0][1]
MIXED_OBJECTS = [(name, BOX) for name in ("SUV", "no", "DontCare", "Van", "van", "vann")]


def test_class_names_match_in_any_unicode_form(tmp_path):
    objects = [(unicodedata.normalize("NFD", "CAMIÓN"), BOX)]
    path = write_small_dataset(tmp_path, objects=objects, classes=["camión"])
    assert run_check(path)["boxes"] == {"camión": 5}


def test_from_names_infers_classes_and_warns_of_typos(tmp_path):
    path = write_small_dataset(tmp_path, "polygon.xml", objects=MIXED_OBJECTS, classes=None)
    report = run_check(path)
    assert report["boxes"] == {"no": 5, "SUV": 5, "Van": 10, "vann": 5}
    assert report["ignored"] == 5
    assert count_warnings(report) == dict(similar_names=1)


def test_class_mapping_of_data_file_merges_names(tmp_path):
    write_small_dataset(tmp_path, "polygon.xml", objects=MIXED_OBJECTS)
    text = (
        "\ufeffRGB: rgb\r\nir: ir\r\nlabels: labels\r\n"
        "classes: {van: [van, vann], car: suv}\r\nignore: no, dontcare"
    )
    report = run_check(write_file(tmp_path / "b.YML", text))
    assert list(report["boxes"].items()) == [("van", 15), ("car", 5)]


@pytest.mark.parametrize("classes", [{1: "car", 2: "van"}, {7: "van", 3: "car"}])
def test_numbered_classes_name_their_numbers(tmp_path, classes):
    objects = [(str(number), BOX) for number in (min(classes), *classes)]
    path = write_small_dataset(tmp_path, objects=objects, classes=classes)
    assert list(run_check(path)["boxes"].items()) == [("car", 10), ("van", 5)]


@pytest.mark.parametrize("classes", [{1: "car", 2: "van"}, {"car": [1], "van": []}, [1, 2]])
def test_number_outside_explicit_numbering_is_rejected(tmp_path, classes):
    path = write_small_dataset(tmp_path, "yolo.txt", classes=classes)
    assert "unknown class '0': 'classes' is numbered from 1" in run_check(path)["problems"][0]


@pytest.mark.parametrize(
    ("classes", "background"), [(None, ["suv", "No", "vann"]), (["Van"], ["*"])]
)
def test_background_names_are_neither_objects_nor_ignored(tmp_path, classes, background):
    path = write_small_dataset(
        tmp_path,
        "polygon.xml",
        objects=MIXED_OBJECTS,
        classes=classes,
        ignore=["dontcare"],
        background=background,
    )
    report = run_check(path)
    assert report["boxes"] == {"Van": 10}
    assert report["ignored"] == 5
