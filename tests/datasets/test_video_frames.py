"""Videos are sampled into pairs that keep their names, and that do not leak between splits."""

import itertools
import os

import numpy as np
import pytest

from act.datasets.build import load_data
from act.datasets.index import frame_cache
from act.datasets.seen_pairs import select_test_pairs
from act.datasets.sources.data_config import read_data_file
from act.errors import InputError
from act.runtime.filesystem import create_parent_directory
from act.structures.pair_record import PairRecord
from tests.helpers.datasets import (
    OBJECTS,
    count_warnings,
    get_first_error,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_labels,
    write_small_dataset,
)
from tests.helpers.survey_videos import make_frames, write_flight
from tests.helpers.videos import draw_index, read_index, write_video

PAN = make_frames(0, range(0, 12 * 20, 20))  # 3 s


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ACT_CACHE", str(tmp_path / ".cache"))


def list_stems(root, labels=None, **keys):
    return list(load_source(write_data_file(root, labels=labels, **keys)).image_index.paths)


def format_stems(video, indices):
    return [f"{video}/{index:06}" for index in indices]


@pytest.mark.parametrize(("offset", "rgb_indices"), [(0, [0, 6, 12]), ({"b": 0.25}, [3, 9, 15])])
def test_frames_pair_by_time_at_frame_rate(tmp_path, offset, rgb_indices):
    write_video(tmp_path / "a.avi", map(draw_index, range(18)), 12)
    write_video(tmp_path / "b.avi", map(draw_index, range(6)), 4)
    keys = dict(rgb="a.avi", ir="b.avi", labels=None, frame_rate=2, video_offset=offset)
    source = load_source(write_data_file(tmp_path, **keys))
    assert source.stems("train") == format_stems("b", [0, 2, 4])
    indices = [tuple(map(read_index, source.images(stem))) for stem in source.stems("train")]
    assert indices == list(zip(rgb_indices, [0, 2, 4], strict=True))


def test_hovering_frames_are_dropped_unless_a_vehicle_moves(tmp_path):
    frames = make_frames(0, [0, 3, 1, 2, 200])
    frames[3][60:70, 60:80] = 255
    write_flight(tmp_path, "a", frames, fps=1)
    assert list_stems(tmp_path) == format_stems("a", [0, 3, 4])
    assert run_check(tmp_path / "dataset.yaml")["videos"] == dict(
        pairs=1, seconds=5, frame_rate=1, frames=3, near_duplicates=2
    )


def test_video_is_decoded_again_only_if_it_or_the_cache_changes(tmp_path, monkeypatch):
    write_flight(tmp_path, "a", PAN)
    stems = list_stems(tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(frame_cache, "VideoReader")
        assert list_stems(tmp_path) == stems
    next((tmp_path / ".cache").rglob("000004.jpg")).unlink()
    assert list_stems(tmp_path) == stems == format_stems("a", [0, 4, 8])
    write_flight(tmp_path, "a", PAN[:5])
    assert list_stems(tmp_path) == stems[:2]
    assert len(list((tmp_path / ".cache").rglob("*.jpg"))) == 4
    assert [path.name for path in (tmp_path / "ir").iterdir()] == ["a.avi"]


@pytest.mark.parametrize(
    ("format_name", "name"),
    [
        ("dota.txt", "day/a b/000005"),
        ("anylabeling.json", "day__a b__000005__ir"),
        ("cvat.xml", "0123abcd-day__a_b__000005"),
    ],
)
def test_labelled_frame_is_a_pair_at_any_frame_rate(tmp_path, format_name, name):
    write_flight(tmp_path, "day/a b", PAN)
    write_flight(tmp_path, "night/a b", PAN[:1])
    list_stems(tmp_path, frame_rate=0.5)
    write_labels(tmp_path / "labels", format_name, {name: OBJECTS})
    source = load_source(write_data_file(tmp_path, frame_rate=0.5))
    assert list(source.image_index.paths)[:-1] == format_stems("day/a b", [0, 5, 8])
    assert source.annotated == {"day/a b/000005"}
    assert abs(source.images("day/a b/000005")[1] - PAN[5].astype(int)).mean() < 5


def test_label_of_missing_frame_is_an_error(tmp_path):
    write_flight(tmp_path, "a", PAN)
    write_labels(tmp_path / "labels", "dota.txt", {"a/000099": OBJECTS})
    assert "a.avi, frame 99: the frame has labels" in get_first_error(write_data_file(tmp_path))


def test_index_alone_does_not_name_a_frame(tmp_path):
    write_flight(tmp_path, "a", PAN)
    write_labels(tmp_path / "labels", "dota.txt", {"000004": OBJECTS})
    assert not load_source(write_data_file(tmp_path)).annotated


def test_label_of_removed_card_does_not_match_another_card(tmp_path):
    write_flight(tmp_path, "card2/a", PAN[:1])
    write_labels(tmp_path / "labels", "dota.txt", {"card1__a__000000": OBJECTS})
    assert not load_source(write_data_file(tmp_path)).annotated


@pytest.mark.parametrize(("video", "name"), [("x/a", "a__000005__ir"), ("a", "x__a__000005")])
def test_labelled_frame_is_a_pair_after_the_root_has_moved(tmp_path, video, name):
    write_flight(tmp_path, video, PAN)
    write_labels(tmp_path / "labels", "dota.txt", {name: OBJECTS})
    assert load_source(write_data_file(tmp_path)).annotated == {f"{video}/000005"}


def test_name_of_several_videos_is_an_error_even_if_one_has_the_frame(tmp_path):
    write_flight(tmp_path, "day/a", PAN[:5], fps=5)
    write_flight(tmp_path, "night/a", PAN[:5], fps=4)
    write_labels(tmp_path / "labels", "dota.txt", {"a__000004": OBJECTS})
    assert "matches several videos" in get_first_error(write_data_file(tmp_path))


def test_label_of_unsampled_frame_does_not_match_a_still(tmp_path):
    write_flight(tmp_path, "a", PAN)
    for modality in ("rgb", "ir"):
        write_file(tmp_path / modality / "000005.png", PAN[0])
    write_labels(tmp_path / "labels", "dota.txt", {"a/000005": OBJECTS})
    assert load_source(write_data_file(tmp_path)).annotated == {"a/000005"}


def test_empty_file_in_the_cache_is_written_again(tmp_path):
    write_flight(tmp_path, "a", PAN[:1])
    list_stems(tmp_path)
    (path := next((tmp_path / ".cache").rglob("000000.jpg"))).write_bytes(b"")
    list_stems(tmp_path)
    assert path.stat().st_size > 0


def test_corrupt_video_is_decoded_again_if_its_copy_has_the_same_mtime(tmp_path):
    write_flight(tmp_path, "a", PAN)
    content = (path := tmp_path / "ir" / "a.avi").read_bytes()
    stem_counts = []
    for copy in (content[: len(content) // 2].ljust(len(content), b"\0"), content):
        path.write_bytes(copy)
        os.utime(path, (0, 0))
        stem_counts.append(len(list_stems(tmp_path)))
    assert stem_counts[0] < stem_counts[1] == 3


def test_training_omits_frames_near_validation_frames_and_in_their_view(tmp_path):
    positions = [*range(0, 1000, 100), *[1000] * 10, *range(1100, 2100, 100)]
    frames = make_frames(0, positions)
    for index, frame in enumerate(frames):
        frame[50:60, 3 * index : 3 * index + 12] = 255
    write_flight(tmp_path, "a", frames, fps=1)
    labelled, validation = format_stems("a", [0, 18, 27]), format_stems("a", [11, 25])
    write_labels(tmp_path / "labels", "dota.txt", dict.fromkeys(labelled + validation, OBJECTS))
    _, splits = load_data(dict(data=read_data_file(write_data_file(tmp_path, val=validation))))
    # The gap is 2 s, a fifteenth of the video. The camera hovers from frame 10 to frame 19.
    assert splits.labelled == labelled[:1]
    assert splits.unlabelled == format_stems("a", [*range(1, 9), 20, 21, 22, 28, 29])


def test_frames_next_to_a_training_frame_count_as_seen(tmp_path):
    write_flight(tmp_path, "a", make_frames(0, range(0, 1600, 100)), fps=1)
    stems = format_stems("a", [3, 4, 9])
    write_labels(tmp_path / "labels", "dota.txt", dict.fromkeys(stems, OBJECTS))
    source = load_source(write_data_file(tmp_path, val=stems[1:]))
    record = PairRecord(training=tuple(source.read_signatures(stems[:1])), is_complete=True)
    select_test_pairs(source, record, "val", is_explicit=True)
    assert source.seen_stems == {stems[1]}


def test_automatic_split_holds_out_whole_videos(tmp_path):
    for seed, name in enumerate("abc"):
        write_flight(tmp_path, name, make_frames(seed, [0, 100, 200]), fps=1)
        write_labels(tmp_path / "labels", "dota.txt", {f"{name}/000001": OBJECTS})
    _, splits = load_data(dict(data=read_data_file(write_data_file(tmp_path))))
    assert len(splits.unlabelled) == 4
    assert splits.evaluation[0][0] not in {stem[0] for stem in splits.labelled + splits.unlabelled}


def test_files_of_one_recording_share_their_split(tmp_path):
    for seed, (flight, part) in enumerate(itertools.product(range(3), range(2))):
        name, creation_time = f"{flight}_part{part}", f"2024-01-01T1{flight}:00:0{3 * part}Z"
        write_video(
            create_parent_directory(tmp_path / "ir" / f"{name}.mov"),
            make_frames(seed, [0, 100, 200]),
            fps=1,
            configure_container=lambda video, time=creation_time: video.metadata.update(
                creation_time=time
            ),
        )
        write_labels(tmp_path / "labels", "dota.txt", {f"{name}/000001": OBJECTS})
    _, splits = load_data(dict(data=read_data_file(write_data_file(tmp_path, rgb=None))))
    assert (len(splits.labelled), len(splits.unlabelled), len(splits.evaluation)) == (4, 8, 2)
    assert splits.evaluation[0][0] not in {stem[0] for stem in splits.labelled + splits.unlabelled}


@pytest.mark.parametrize("keys", [{}, dict(labelled=["a", "b"]), dict(train=["a"])])
def test_listed_video_is_evaluated_on_its_labelled_frames(tmp_path, keys):
    for seed, name in enumerate("ab"):
        write_flight(tmp_path, name, make_frames(seed, [0, 100, 200]), fps=1)
        write_labels(tmp_path / "labels", "dota.txt", {f"{name}/000001": OBJECTS})
    _, splits = load_data(dict(data=read_data_file(write_data_file(tmp_path, val=["b"], **keys))))
    assert (splits.labelled, splits.evaluation) == (["a/000001"], ["b/000001"])
    assert splits.unlabelled == format_stems("a", [0, 2])


def test_stills_train_beside_corrupt_and_uncalibrated_videos(tmp_path):
    path = write_small_dataset(tmp_path, val=["000"])
    write_flight(tmp_path, "wide", PAN)
    write_video(tmp_path / "rgb" / "wide.avi", [frame[:90] for frame in PAN], 4)
    for modality in ("rgb", "ir"):
        write_file(tmp_path / modality / "corrupt.mp4", "no video")
    report = run_check(path)
    assert (report["pairs"], report["problems"]) == (5, [])
    assert count_warnings(report) == dict(damaged_videos=1, uncalibrated_videos=1)
    assert not count_warnings(run_check(write_data_file(tmp_path, val=["000"], frame_rate=0)))


def test_deep_thermal_frames_keep_their_values(tmp_path):
    image = 7000 + PAN[0][..., 0].astype(np.uint16)
    write_video(tmp_path / "a.mkv", [image], 9, "ffv1", "gray16le")
    keys = dict(rgb=None, ir="a.mkv", labels=None, thermal=dict(range=[7000, 7255]))
    assert (load_source(write_data_file(tmp_path, **keys)).images("a/000000")[1] == PAN[0]).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (dict(frame_rate=-1), "'frame_rate' must be a number"),
        (dict(frame_rate="nan"), "'frame_rate' must be a number"),
        (dict(video_offset={"b": 1}), "names no video 'b'"),
        (dict(video_offset=60), "no video has a frame in both cameras"),
    ],
)
def test_invalid_video_keys_are_errors(tmp_path, keys, message):
    write_flight(tmp_path, "a", PAN[:1])
    with pytest.raises(InputError, match=message):
        list_stems(tmp_path, **keys)
