import json
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from act.datasets.flight_groups import group_by_flight
from act.datasets.holdout import assign_validation_split
from act.datasets.index.cache import compute_digest
from tests.helpers.datasets import (
    OBJECTS,
    get_first_error,
    run_check,
    write_data_file,
    write_file,
    write_images,
    write_labels,
)

STEMS = [f"{number:02}" for number in range(30)]


@pytest.fixture
def data_file(tmp_path, monkeypatch):
    """A data set of 30 pairs, whose first four are labelled."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    root = tmp_path / "data"
    write_images(root, STEMS)
    write_labels(root / "labels", "dota.txt", dict.fromkeys(STEMS[:4], OBJECTS))
    path = write_data_file(root)
    # None of the four is in the segment that is held out by default.
    assert run_check(path)["val"] == ["03"]
    return path


@pytest.fixture
def stored_split(data_file, tmp_path):
    """The file in which ACT 0.4.0 stored that split. All 30 pairs have been labelled since."""
    root = data_file.parent.resolve()
    write_labels(root / "labels", "dota.txt", dict.fromkeys(STEMS, OBJECTS))
    return write_file(
        tmp_path / "state" / "act" / f"set_aside_{compute_digest(str(root), 'ir')}.json",
        json.dumps(dict(version=1, train=["00", "01", "02"], val=["03"])),
    )


def get_validation_stems(assignments):
    return sorted(stem for stem, is_held_out in assignments.items() if is_held_out)


def select_validation_stems(stems, labelled):
    return get_validation_stems(assign_validation_split(stems, set(labelled), {}))


def test_group_by_flight_groups_by_directory_in_natural_order():
    assert group_by_flight(["a/10", "a/9", "b/1"]) == [["a/9", "a/10"], ["b/1"]]


def test_group_by_flight_groups_by_prefix():
    flights = group_by_flight([f"{site}_{number}" for site in "xy" for number in range(5)])
    assert [len(flight) for flight in flights] == [5, 5]


def test_group_by_flight_ignores_unique_prefixes():
    assert len(group_by_flight([f"{number}_{number}" for number in range(9)])) == 1


def test_group_by_flight_groups_by_dji_capture_time():
    stems = [f"DJI_20240101{hour}00{n:02}_{n:04}" for hour in (10, 11) for n in range(6)]
    assert group_by_flight(stems) == [stems[:6], stems[6:]]


def test_group_by_flight_joins_stills_and_consecutive_videos():
    start = (datetime(2024, 1, 1, 12) - datetime.min).total_seconds()
    stills = [f"DJI_2024010112150{number}_000{number}" for number in range(4)]
    frames = ["a/000000", "b/000000", "c/000000", "d/a/000000", "untimed/000000"]
    spans = {"a": (0, 800), "b": (800, 1000), "c": (1601, 1700), "d/a": (0, 800)}
    spans = {stem: (start + first, start + last) for stem, (first, last) in spans.items()}
    assert sorted(group_by_flight(stills + frames, spans)) == [
        frames[:2] + stills,
        *([frame] for frame in frames[2:]),
    ]


def test_assign_validation_split_holds_out_entire_flight():
    stems = [f"{flight}/{number:02}" for flight in "abcde" for number in range(20)]
    validation_stems = select_validation_stems(stems, stems[::2])
    assert len(validation_stems) == 10
    assert len({stem[0] for stem in validation_stems}) == 1


def test_assign_validation_split_holds_out_segment_of_single_flight():
    stems = [f"a/{number:02}" for number in range(20)]
    assert select_validation_stems(stems, stems) == stems[8:12]


def test_assign_validation_split_rebalances_if_segment_has_no_labels():
    stems = [f"a/{number:02}" for number in range(20)]
    assert select_validation_stems(stems, stems[:4]) == [stems[3]]


@given(
    st.integers(1, 6),
    st.permutations(range(120)),
    st.lists(st.integers(2, 120), min_size=1, max_size=5),
)
def test_assign_validation_split_keeps_assignments_as_labels_are_added(
    directory_count, labelling_order, labelled_counts
):
    stems = [f"{number % directory_count}/{number}" for number in range(120)]
    previous = {}
    for count in sorted(labelled_counts):
        labelled = {stems[index] for index in labelling_order[:count]}
        assignments = assign_validation_split(stems, labelled, previous)
        assert assignments.items() >= previous.items()
        assert len(assignments) == count
        assert 0 < len(get_validation_stems(assignments)) < count
        previous = assignments


def test_split_does_not_depend_on_earlier_commands(data_file, tmp_path):
    write_labels(data_file.parent / "labels", "dota.txt", dict.fromkeys(STEMS, OBJECTS))
    assert run_check(data_file)["val"] == STEMS[12:18]
    assert not (tmp_path / "state").exists()


def test_stored_split_is_extended_and_not_rewritten(data_file, stored_split):
    content = stored_split.read_bytes()
    assert run_check(data_file)["val"] == ["03", "04", "05", *STEMS[12:18]]
    assert stored_split.read_bytes() == content


def test_corrupt_image_of_stored_validation_pair_is_error(data_file, stored_split):
    write_file(data_file.parent / "ir" / "03.jpg", "")
    assert "would change the metrics" in get_first_error(data_file)


def test_corrupt_stored_split_is_error(data_file, stored_split):
    write_file(stored_split, "{")
    assert "set 'val' to a run's val.txt" in get_first_error(data_file)


@pytest.mark.parametrize("stored_spelling", ["ir", "./ir/"])
@pytest.mark.parametrize("spelling", ["ir", "ir/", "./ir", "../data/ir", "{root}/ir"])
def test_stored_split_ignores_path_spelling(data_file, stored_split, stored_spelling, spelling):
    root = data_file.parent.resolve()
    name = f"set_aside_{compute_digest(str(root), stored_spelling)}"
    stored_split.rename(stored_split.with_stem(name))
    assert "03" in run_check(write_data_file(root, ir=spelling.format(root=root)))["val"]
