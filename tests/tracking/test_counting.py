import numpy as np
import pytest

from act.errors import InputError
from act.inference.flights.options import FlightOptions
from act.structures.flight_records import TrackRecord
from act.structures.pair import make_affine
from act.tracking.counting import LineCounter, ZoneCounter
from act.tracking.regions import Region, parse_region

EASTWARD_LINE = np.array([(0, 100), (100, 100)])
L_SHAPE = np.array([(0, 0), (100, 0), (100, 50), (50, 50), (50, 100), (0, 100)])


def count_paths(counter, paths, camera_step=0, is_confirmed=True, is_moving=False):
    """Count one track for each path of ground points or None. Track i has the class i % 2."""
    for time in range(max(map(len, paths))):
        counter.apply_motion(make_affine(y=camera_step if time else 0))
        points = {i: path[time] for i, path in enumerate(paths) if path[time:] and path[time]}
        centres = np.reshape(list(points.values()), (-1, 2)) + np.array([0, camera_step * time])
        box_sizes, flags = np.full(len(points), 17), np.full(len(points), is_moving)
        counter.update_tracks(np.array(list(points), int), centres, box_sizes, flags, time)
    tracks = [
        TrackRecord(index, index % 2, 1, 1, 0, 0, 0, len(path) - 1, is_confirmed)
        for index, path in enumerate(paths)
    ]
    events = [
        (e.track.track_id, e.event, round(e.timestamp)) for e in counter.finish_tracks(tracks)
    ]
    return events, [row for row in counter.iter_counts([0, 1]) if row[2]]


@pytest.mark.parametrize("camera_step", [0, 30])
def test_line_counts_directions_on_the_ground(camera_step):
    paths = [
        [(50, 80), (50, 98), (50, 102), (50, 120)],  # southward, which is to the right
        [(50, 120), None, (60, 80), (60, 120)],
        [(110, 80), (110, 120)],  # past the end
        [(50, 99), (50, 102), (50, 98), (50, 101)],  # parked on the line
        [(50, 40)] * 4,
    ]
    events, counts = count_paths(LineCounter("", EASTWARD_LINE), paths, camera_step)
    assert events == [(0, "left_to_right", 2), (1, "right_to_left", 2), (1, "left_to_right", 3)]
    assert counts == [("left_to_right", 0, 1), ("left_to_right", 1, 1), ("right_to_left", 1, 1)]


def test_unconfirmed_track_is_not_counted():
    counter = LineCounter("", EASTWARD_LINE)
    assert count_paths(counter, [[(50, 80), (50, 120)]], is_confirmed=False) == ([], [])


@pytest.mark.parametrize(("is_moving", "expected"), [(True, ["enter", "exit"]), (False, [])])
def test_only_moving_vehicle_enters_edge_of_zone(is_moving, expected):
    path = [(102, 20), (98, 20), (102, 20), (98, 20)]
    events, _ = count_paths(ZoneCounter("", L_SHAPE), [path], is_moving=is_moving)
    assert [event for _, event, _ in events] == expected


@pytest.mark.parametrize("vertices", [L_SHAPE, L_SHAPE[::-1]])
def test_zone_counts_vehicles_and_occupancy(vertices):
    inside, notch = (20, 80), (80, 80)
    paths = [
        [inside, None, None, inside, inside],
        [notch, inside, notch, inside, notch],
        [inside, inside, notch],
        [notch, notch, inside],
        [notch] * 5,
    ]
    events, counts = count_paths(ZoneCounter("", vertices), paths)
    assert [event[1:] for event in events[:6]] == [
        *[("enter", 0), ("exit", 4)],
        *[("enter", 1), ("exit", 2), ("enter", 3), ("exit", 4)],
    ]
    assert counts == [
        *[("vehicles", 0, 2), ("vehicles", 1, 2)],
        *[("max_occupancy", 0, 2), ("max_occupancy", 1, 1), ("max_total_occupancy", None, 3)],
    ]


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("line", "1,2,3,4.5", ("default", ((1, 2), (3, 4.5)), 0)),
        ("line", "a=b @ 1 = (1, 2); (3, 4) @ 7.5", ("a=b @ 1", ((1, 2), (3, 4)), 7.5)),
        ("zone", "P=0,0,9,8", ("P", ((0, 0), (9, 0), (9, 8), (0, 8)), 0)),
        ("zone", "0,0 9,0 9,8 0,0", ("default", ((0, 0), (9, 0), (9, 8)), 0)),
    ],
)
def test_parse_region(kind, text, expected):
    assert parse_region(kind, text, "default") == Region(kind, *expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(line=["1,2,3"]), "--line must be X1,Y1,X2,Y2"),
        (dict(line=["1,2,3,nan"]), "must be"),
        (dict(line=["1,2,3,4@-1"]), "must be"),
        (dict(line=["5,5,5,5"]), "no length"),
        (dict(line=["0,0.5,1,0.5"]), "not fractions"),
        (dict(zone=["0,0,5,5,9,9"]), "no area"),
        (dict(line=["a=1,2,3,4"], zone=["a=1,2,3,4"]), "named 'a'"),
    ],
)
def test_invalid_region_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        FlightOptions(**options).parse_regions()
