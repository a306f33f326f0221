import pytest

from act.datasets.index.export_names import ExportNameResolver
from act.datasets.index.file_search import PairIdResolver
from tests.helpers.datasets import OBJECTS, load_source, write_data_file, write_images, write_labels

HASH = "6eaa56848d6834b6bc8eba6953fc091c"
STEMS = ["IMG_1", "flight 1.5 (2)", "day/7", "night/7", "day/8"]
RESOLVER = ExportNameResolver(
    PairIdResolver({stem: (f"/rgb/{stem}.JPG", f"/ir/{stem}.png") for stem in STEMS})
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (f"IMG_1_JPG.rf.{HASH}", "IMG_1"),
        (f"IMG_1_png_jpg.rf.{HASH}_jpg.rf.{HASH}.jpg", "IMG_1"),
        (f"flight-1-5-2-_jpg.rf.{HASH}", "flight 1.5 (2)"),
        (f"train/labels/8_jpg.rf.{HASH}", "day/8"),
        (f"night/train/labels/7_jpg.rf.{HASH}", "night/7"),
        (f"night/8_jpg.rf.{HASH}", None),
        ("054a7ec7__IMG_1", "IMG_1"),
        ("/data/upload/1/054a7ec7-flight_1.5_2.jpg", "flight 1.5 (2)"),
        ("20240131-IMG_1", None),
    ],
)
def test_find_pair_restores_original_name(name, expected):
    match = RESOLVER.find_pair(name)
    assert (match and match.stem) == expected


def test_find_pair_rejects_ambiguous_name():
    with pytest.raises(ValueError, match="may be 'day/7' or 'night/7'"):
        RESOLVER.find_pair("054a7ec7-7")


@pytest.mark.parametrize("label_format", ["yolo.txt", "coco.json"])
def test_exported_labels_match_pairs(tmp_path, label_format):
    write_images(tmp_path, ["a", "b"])
    objects_by_name = {f"a_jpg.rf.{HASH}": OBJECTS[:1], "054a7ec7-b": OBJECTS}
    write_labels(tmp_path / "labels", label_format, objects_by_name)
    source = load_source(write_data_file(tmp_path))
    assert [len(source.labels(stem)[1]) for stem in "ab"] == [1, 2]
