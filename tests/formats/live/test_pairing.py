import numpy as np
import pytest

from act.formats.live.camera import LiveFrame, StreamClock
from act.formats.live.pairing import FramePairer


def simulate_pairs(rgb_times, ir_times, poll_times, offset=0.0):
    """Return the (RGB, IR) frame indices that a consumer gets at `poll_times`, all in ms."""
    pairer, pairs = FramePairer(["rgb", "ir"], offset), []
    events = [
        (time / 1000, name, index)
        for name, times in dict(rgb=rgb_times, ir=ir_times, take=poll_times).items()
        for index, time in enumerate(times)
    ]
    for time, name, index in sorted(events):
        if name != "take":
            pairer.add_frame(name, LiveFrame(time, time, lambda index=index: index))
        elif frames := pairer.take_frames(time):
            pairs.append(tuple(frames[m].convert() if m in frames else None for m in ("rgb", "ir")))
    return pairs


def test_slow_consumer_gets_newest_pair():
    pairs = simulate_pairs(range(0, 3000, 40), range(5, 3000, 40), [1010, 2002])
    assert pairs == [(25, 25), (49, 49)]


def test_fast_consumer_gets_each_frame_of_slower_camera_once():
    pairs = simulate_pairs(range(0, 900, 40), range(2, 900, 120), range(900))
    assert pairs == [(3 * index, index) for index in range(8)]


@pytest.mark.parametrize("delay", [600, -600])
def test_offset_compensates_delay(delay):
    rgb_times = range(delay, delay + 3000, 40)
    pairs = simulate_pairs(rgb_times, range(0, 3000, 40), [1510, 2010], delay / 1000)
    assert [rgb - ir for rgb, ir in pairs] == [0, 0]


def test_other_camera_continues_during_outage():
    ir_times = [*range(0, 1000, 40), *range(2000, 3000, 40)]
    pairs = simulate_pairs(range(0, 3000, 40), ir_times, [970, 1050, 1130, 1500, 2010])
    assert pairs == [(24, 24), (28, None), (37, None), (50, 25)]


def test_first_pair_waits_for_both_cameras():
    pairs = simulate_pairs(range(0, 2000, 40), range(1000, 2000, 40), [500, 1010])
    assert pairs == [(25, 0)]


def test_clock_removes_jitter_and_follows_drift():
    clock = StreamClock()
    capture_times = 500 + np.arange(3000) / 30
    delays = np.tile([0, 0.2, 0.17, 0.14, 0.11, 0.08], 500)
    stream_times = (capture_times - 500) * 0.999
    timestamps = list(map(clock.convert_timestamp, stream_times, capture_times + delays))
    assert np.allclose(timestamps, capture_times, rtol=0, atol=0.005)
