import shutil
import zipfile

import pytest

from act.errors import InputError
from tests.helpers.datasets import (
    NAMES,
    OBJECTS,
    load_source,
    run_check,
    write_file,
    write_labels,
    write_small_dataset,
)


def pack_labels(root, keeps_files=False):
    archive = shutil.make_archive(root / "export", "zip", root / "labels")
    if not keeps_files:
        shutil.rmtree(root / "labels")
    (root / "labels").mkdir(exist_ok=True)
    shutil.move(archive, root / "labels")


@pytest.mark.parametrize("is_unpacked_too", [False, True])
def test_archive_is_read_once(tmp_path, is_unpacked_too):
    path = write_small_dataset(tmp_path, "cvat.xml")
    pack_labels(tmp_path, is_unpacked_too)
    report = run_check(path)
    assert (report["boxes"], report["problems"]) == ({"car": 5, "freight car": 5}, [])


def test_yolo_archive_has_its_own_class_list(tmp_path):
    path = write_small_dataset(tmp_path, count=1, labels="labels/export.zip")
    shutil.rmtree(tmp_path / "labels")
    directory = tmp_path / "labels" / "labels" / "train"
    write_labels(directory, "yolo.txt", {"000": OBJECTS[:1]}, names=NAMES[::-1])
    write_file(tmp_path / "labels" / "data.yaml", "names: {0: freight car, 1: car}")
    pack_labels(tmp_path)
    assert load_source(path).labels("000")[1].classes.tolist() == [0]


@pytest.mark.parametrize("list_name", ["labels/classes.txt", "classes.txt"])
def test_yolo_archive_takes_class_list_beside_it(tmp_path, list_name):
    path = write_small_dataset(tmp_path, count=1, labels="labels/export.zip")
    shutil.rmtree(tmp_path / "labels")
    write_labels(tmp_path / "labels", "yolo.txt", {"000": OBJECTS[:1]}, names=NAMES[::-1])
    pack_labels(tmp_path)
    write_file(tmp_path / list_name, "freight car\ncar")
    assert load_source(path).labels("000")[1].classes.tolist() == [0]


def test_truncated_archive_is_an_error(tmp_path):
    path = write_small_dataset(tmp_path, count=1)
    pack_labels(tmp_path)
    archive = tmp_path / "labels" / "export.zip"
    archive.write_bytes(archive.read_bytes()[:50])
    with pytest.raises(InputError, match=r"export\.zip cannot be unpacked"):
        load_source(path)


@pytest.mark.parametrize(
    ("compression", "offset"),
    [(zipfile.ZIP_STORED, 30), (zipfile.ZIP_LZMA, 40), (zipfile.ZIP_ZSTANDARD, 36)],
)
def test_corrupt_member_name_or_content_is_an_error(tmp_path, compression, offset):
    path = write_small_dataset(tmp_path, count=1)
    archive_path = tmp_path / "labels" / "export.zip"
    with zipfile.ZipFile(archive_path, "w", compression) as archive:
        archive.writestr("é.txt", "text")
    content = bytearray(archive_path.read_bytes())
    content[offset] = 255
    archive_path.write_bytes(content)
    with pytest.raises(InputError, match=r"export\.zip cannot be unpacked"):
        load_source(path)
