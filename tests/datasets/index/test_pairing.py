import os
import unicodedata
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from act.datasets.index.issues import IssueCollector
from act.datasets.index.pairing import find_pairs
from act.errors import InputError
from act.inference.inputs import find_inputs
from tests.helpers.datasets import (
    NAMES,
    OBJECTS,
    SIZE,
    format_dota_labels,
    load_source,
    write_data_file,
    write_file,
)
from tests.helpers.videos import write_indexed_video

BLANK = np.zeros((SIZE[1], SIZE[0], 3), np.uint8)
DJI_PAIRS = {
    "1/DJI_20240101120000_0001": ("1/DJI_20240101115959_0001_V", "1/DJI_20240101120000_0001_T"),
    "1/DJI_20240101120001_0002": ("1/DJI_20240101120003_0002_W", "1/DJI_20240101120001_0002_T"),
    "1/DJI_20240102090000_0001": ("1/DJI_20240102090000_0001_V_p", "1/DJI_20240102090000_0001_T_p"),
    "2/DJI_20240101130000_0001": ("2/DJI_20240101130001_0001_V", "2/DJI_20240101130000_0001_T"),
    "3/DJI_0001": ("3/DJI_0001_W", "3/DJI_0001_T"),
}
DJI_UNPAIRED_PATHS = [
    "DCIM/2/DJI_20240101130400_0002_V.JPG",
    "DCIM/2/DJI_20240101130500_0002_T.JPG",
    "DCIM/2/DJI_20240101130500_0003_V.JPG",
]


def write_blank_images(root, paths):
    for path in paths:
        write_file(root / path, BLANK)


def find_relative_pairs(root, rgb, ir):
    """Return the pairs by stem, and the unpaired files, with paths relative to `root`."""
    source = load_source(write_data_file(root, rgb=rgb, ir=ir, labels=None))
    pairs = {
        stem: tuple(os.path.relpath(path, root) for path in paths)
        for stem, paths in source.image_index.paths.items()
    }
    return pairs, [os.path.relpath(path, root) for path in source.issues.warnings["unpaired"]]


@pytest.fixture(params=[("DCIM", "DCIM"), ("DCIM/*.JPG", "DCIM/**/*_T.JPG")], ids=str)
def dji_card(request, tmp_path):
    """The keys `rgb` and `ir` of a DJI memory card in `tmp_path`, and its pairs."""
    rgb, ir = request.param
    pairs = {stem: tuple(f"DCIM/{name}.JPG" for name in names) for stem, names in DJI_PAIRS.items()}
    if ir.endswith("_T.JPG"):
        del pairs["1/DJI_20240102090000_0001"]  # its name does not match the pattern
    paired_paths = [path for paths in pairs.values() for path in paths]
    write_blank_images(tmp_path, [*paired_paths, *DJI_UNPAIRED_PATHS, "DCIM/3/DJI_0001_Z.JPG"])
    return rgb, ir, pairs


@pytest.mark.parametrize(
    ("rgb", "ir", "paths", "stem"),
    [
        ("a", "b", ["a/x/1.5.JPG", "b/x/1.5.png"], "x/1.5"),
        ("a/*_V.JPG", "a/*_T.JPG", ["a/x/7_v.jpg", "a/x/7_T.JPG"], "x/7"),
        ("*/rgb", "*/ir", ["x/rgb/7.jpg", "x/ir/7.jpg"], "x/7"),
        ("**/rgb_??.*", "**/ir_??.*", ["x/y/rgb_07.jpg", "x/y/ir_07.tif"], "x/y/07"),
        ("a [1]", "a\\b", ["a [1]/é飞.jpg", unicodedata.normalize("NFD", "a/b/é飞.jpg")], "é飞"),
    ],
)
def test_find_pairs_matches_stems_of_directories_and_patterns(tmp_path, rgb, ir, paths, stem):
    write_file((tmp_path / paths[0]).with_name("._metadata.jpg"), "written by macOS")
    write_blank_images(tmp_path, paths)
    assert find_relative_pairs(tmp_path, rgb, ir) == ({stem: tuple(paths)}, [])


def test_find_pairs_matches_dji_files_by_counter_and_time(tmp_path, dji_card):
    rgb, ir, expected = dji_card
    pairs, unpaired_paths = find_relative_pairs(tmp_path, rgb, ir)
    assert pairs == expected
    assert sorted(unpaired_paths) == DJI_UNPAIRED_PATHS


def test_find_single_images_keeps_only_thermal_dji_files(tmp_path, dji_card):
    pairs, _ = find_relative_pairs(tmp_path, None, "DCIM")
    assert set(pairs) == {*dji_card[2], "2/DJI_20240101130500_0002"}


def test_dji_labels_match_either_image_but_no_other_directory(tmp_path, dji_card):
    rgb, ir, _ = dji_card
    for name in ("1/DJI_20240101115959_0001_V", "DJI_20240101130000_0001_T", "4/DJI_0001_T"):
        write_file(tmp_path / "labels" / f"{name}.txt", format_dota_labels(OBJECTS, SIZE, NAMES))
    source = load_source(write_data_file(tmp_path, rgb=rgb, ir=ir))
    assert source.annotated == {"1/DJI_20240101120000_0001", "2/DJI_20240101130000_0001"}


def pair_card(names, modalities=("rgb", "ir")):
    """Pair the files DJI_NAME.JPG of one directory, and check that each is used or counted."""
    files = {f"DJI_{name}": f"DJI_{name}.JPG" for name in names.split()}
    issues = IssueCollector()
    pairs = find_pairs(dict.fromkeys(modalities, files), issues)
    used_paths = [path for paths in pairs.values() for path in set(paths)]
    reported_paths = [path for paths in issues.warnings.values() for path in paths]
    assert sorted(used_paths + reported_paths) == sorted(files.values())
    return {stem[4:]: " ".join(path[4:-4] for path in paths) for stem, paths in pairs.items()}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "0001_V_f0 0001_V_f1 0001_V_f2 0001_T_f1 0001_T_f2 0001_T_f3",
            {"0001_f1": "0001_V_f1 0001_T_f1", "0001_f2": "0001_V_f2 0001_T_f2"},
        ),
        ("0001_V 0001_T_raw 0002_V_f1 0002_T_f2", {"0001": "0001_V 0001_T_raw"}),
        ("0001_Z 0001_T 0001_S", {"0001": "0001_Z 0001_T"}),
        ("0001_W 0001_Z 0001_T 0002_Z 0002_T", {"0001": "0001_W 0001_T"}),
        ("0001_WIDE 0001_ZOOM 0001_THRM", {"0001": "0001_WIDE 0001_THRM"}),
        ("0001_W 0002_T 0004_T 0005_W 0006_T", {"0002": "0001_W 0002_T", "0006": "0005_W 0006_T"}),
        ("0002_T 0003_W 0004_T", {"0004": "0003_W 0004_T"}),
        ("0001_T 0002_W 0003_T 0004_W", {"0001": "0002_W 0001_T", "0003": "0004_W 0003_T"}),
        (
            "0001_W 0002_Z 0003_T 0004_W 0005_Z 0006_T",
            {"0003": "0001_W 0003_T", "0006": "0004_W 0006_T"},
        ),
        ("0001_W 0001_T 0003_W 0004_T", {"0001": "0001_W 0001_T"}),
    ],
)
def test_find_pairs_matches_dji_layouts(names, expected):
    assert pair_card(names) == expected


def test_find_pairs_resolves_ambiguous_counters_only_by_exif_time(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = "0002_T 0003_W 0004_T 0005_W"
    with pytest.raises(InputError, match=r"DJI_0002_T\.JPG and DJI_0003_W\.JPG"):
        pair_card(names)
    for name, second in zip(names.split(), (0, 2, 2, 4), strict=True):
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: f"2024:01:01 12:00:0{second}"}
        Image.fromarray(BLANK).save(f"DJI_{name}.JPG", exif=exif)
    assert pair_card(names) == {"0004": "0003_W 0004_T"}


def test_find_single_images_keeps_every_frame_of_its_modality():
    assert list(pair_card("0001_T_f0 0001_T_f1 0001_V_f0", ["ir"])) == ["0001_f0", "0001_f1"]
    assert pair_card("0001_T 0001_Z", ["rgb"]) == {"0001": "0001_Z 0001_Z"}
    assert list(pair_card("0001_THRM 0001_WIDE", ["ir"])) == ["0001_THRM"]
    assert list(pair_card("0001 0001_T", ["ir"])) == ["0001", "0001_T"]
    with pytest.raises(InputError, match=r"no image is RGB.*DJI_0001_T"):
        pair_card("0001_T", ["rgb"])


@pytest.mark.parametrize(
    ("rgb_names", "stem"),
    [(["DJI_0001_T"], "DJI_0001_T"), (["DJI_0001_V", "DJI_0001_T"], "DJI_0001")],
)
def test_thermal_name_serves_as_rgb_only_without_visible_images(rgb_names, stem):
    rgb = {name: f"rgb/{name}.JPG" for name in rgb_names}
    pairs = find_pairs(dict(rgb=rgb, ir={"DJI_0001_T": "ir/DJI_0001_T.tif"}), IssueCollector())
    assert pairs == {stem: (rgb[rgb_names[0]], "ir/DJI_0001_T.tif")}


def write_timed_files(root, entries, make=None):
    """Write an image or a video for each entry `PATH@SECONDS`, or `PATH` for no capture time."""
    for path, _, seconds in (entry.partition("@") for entry in entries.split()):
        capture_time = datetime(2024, 1, 1) + timedelta(seconds=int(seconds or 0))
        (root / path).parent.mkdir(exist_ok=True)
        if path.endswith(".MP4"):
            metadata = dict(creation_time=f"{capture_time.isoformat()}Z")
            write_indexed_video(
                root / path,
                indices=[0],
                configure_container=lambda video, metadata=metadata: video.metadata.update(
                    metadata
                ),
            )
            continue
        exif = Image.Exif()
        if seconds:
            timestamp = f"{capture_time:%Y:%m:%d %H:%M:%S}"
            exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: timestamp}
            exif[ExifTags.Base.Make] = make or "Autel Robotics"
        Image.fromarray(BLANK).save(root / path, exif=exif.tobytes())


def pair_locations(root, **locations):
    """Return each pair as its two file stems, and check that every file is used or counted."""
    issues = IssueCollector()
    pairs = find_inputs({name: str(root / path) for name, path in locations.items()}, issues)
    used_paths = [path for _, paths in pairs for path in set(paths)]
    reported_paths = [path for paths in issues.warnings.values() for path in paths]
    assert sorted(used_paths + reported_paths) == sorted(map(str, root.rglob("*.*")))
    assert not issues.errors
    return [" ".join(Path(path).stem for path in paths) for _, paths in pairs]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("MAX_0001.JPG IRX_0001.JPG IRX_0002.JPG", ["MAX_0001 IRX_0001"]),
        ("MAX_0001.JPG IRX_0001.jpg IRX_0001.TIFF", ["MAX_0001 IRX_0001"]),
        ("MAX_0001.JPG@0 MIX_0002.JPG@0 IRX_0003.JPG@1", ["MAX_0001 IRX_0003"]),
        ("MAX_0002.MP4@0 MIX_0002.MP4@0 IRX_0002.MP4@1", ["MAX_0002 IRX_0002"]),
        (
            "MAX_0001.JPG@0 IRX_0001.JPG@0 MAX_0002.JPG@30 MAX_0003.JPG@60 IRX_0002.JPG@60",
            ["MAX_0001 IRX_0001", "MAX_0003 IRX_0002"],
        ),
        (
            "MAX_0002.JPG@0 IRX_0001.JPG@0 MAX_0003.JPG@2 IRX_0002.JPG@2",
            ["MAX_0002 IRX_0001", "MAX_0003 IRX_0002"],
        ),
        ("DJI_0031_W.JPG@0 DJI_0007_T.JPG@1 DJI_0008_T.JPG@9", ["DJI_0031_W DJI_0007_T"]),
    ],
)
def test_find_inputs_pairs_card_by_counter_and_capture_time(tmp_path, entries, expected):
    write_timed_files(tmp_path, entries)
    assert pair_locations(tmp_path, rgb=".", ir=".") == expected


def test_autel_card_gives_each_modality_its_own_jpeg_files(tmp_path):
    write_timed_files(tmp_path, "a/MAX_0001.JPG a/IRX_0001.JPG a/IRX_0001.TIFF a/MIX_0001.JPG")
    assert pair_locations(tmp_path, rgb=".") == ["MAX_0001 MAX_0001"]
    assert find_relative_pairs(tmp_path, None, ".")[0] == {"a/IRX_0001": ("a/IRX_0001.JPG",) * 2}
    expected = {"a/0001": ("a/MAX_0001.JPG", "a/IRX_0001.TIFF")}
    assert find_relative_pairs(tmp_path, "MAX_*.JPG", "IRX_*.TIFF")[0] == expected


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        ("rgb/b.jpg@0 rgb/a.jpg@9 ir/x.tif@1 ir/y.tif@9 ir/z.tif@20", ["b x", "a y"]),
        ("rgb/b.jpg@0 rgb/a.jpg@1 ir/x.jpg@0 ir/y.jpg@1", ["b x", "a y"]),
        ("rgb/b.MP4@0 rgb/a.MP4@90 ir/x.MP4@0 ir/y.MP4@90", ["b x", "a y"]),
        ("rgb/a.jpg@0 rgb/b.jpg@9 ir/a.jpg@0 ir/y.jpg@9", ["a a"]),
    ],
)
def test_find_inputs_pairs_unrelated_names_by_capture_time(tmp_path, entries, expected):
    write_timed_files(tmp_path, entries)
    assert pair_locations(tmp_path, rgb="rgb", ir="ir") == expected


@pytest.mark.parametrize(
    ("ir_entries", "ir_make"),
    [
        ("ir/x.jpg@1 ir/y.jpg@3", None),
        ("ir/x.jpg@2 ir/y.jpg@50", None),
        ("ir/x.jpg@0 ir/y.jpg@2", "FLIR"),
    ],
)
def test_find_inputs_rejects_ambiguous_capture_times(tmp_path, ir_entries, ir_make):
    write_timed_files(tmp_path, "rgb/a.jpg@0 rgb/b.jpg@2")
    write_timed_files(tmp_path, ir_entries, ir_make)
    with pytest.raises(InputError, match="no images pair up"):
        pair_locations(tmp_path, rgb="rgb", ir="ir")


def test_pattern_selects_ir_files_among_unrelated_names(tmp_path):
    write_timed_files(tmp_path, "a/DJI_0001_R.JPG@0 a/DJI_0002.jpg@0")
    pairs, _ = find_relative_pairs(tmp_path, "a", "a/*_R.JPG")
    assert pairs == {"DJI_0001": ("a/DJI_0002.jpg", "a/DJI_0001_R.JPG")}
