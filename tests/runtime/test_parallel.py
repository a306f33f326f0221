import sys
import threading

import pytest

from act.runtime import parallel
from act.runtime.parallel import get_prefetch_thread_count, map_prefetched, track_progress


def test_map_prefetched_keeps_the_order_when_calls_finish_out_of_order():
    last_call_started = threading.Event()

    def double_item(item):
        if item == 0:
            assert last_call_started.wait(timeout=30)
        elif item == 2:
            last_call_started.set()
        return 2 * item

    assert list(map_prefetched(double_item, range(3), 2)) == [0, 2, 4]


@pytest.mark.parametrize("thread_count", [0, 1, 3])
def test_map_prefetched_reads_thread_count_items_ahead(thread_count):
    items = iter(range(100))
    assert next(map_prefetched(str, items, thread_count)) == "0"
    assert next(items) == thread_count + 1


def test_map_prefetched_uses_the_calling_thread_without_threads():
    assert list(map_prefetched(lambda _: threading.get_ident(), [0], 0)) == [threading.get_ident()]


def test_map_prefetched_raises_an_error_at_the_position_of_its_item():
    results = map_prefetched(int, ["1", "x", "3"], 2)
    assert next(results) == 1
    with pytest.raises(ValueError, match="'x'"):
        next(results)


@pytest.mark.parametrize(
    ("on_gpu", "cpu_count", "expected"), [(False, 16, 1), (True, 2, 2), (True, 64, 8)]
)
def test_prefetch_thread_count_depends_on_the_device(on_gpu, cpu_count, expected, monkeypatch):
    monkeypatch.setattr(parallel, "get_cpu_count", lambda: cpu_count)
    assert get_prefetch_thread_count(on_gpu) == expected


def test_track_progress_prints_nothing_without_a_terminal(capsys):
    assert list(track_progress(range(3), "Counting", 3)) == [0, 1, 2]
    assert capsys.readouterr() == ("", "")


def test_track_progress_shows_its_title_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert list(track_progress(range(3), "Counting", 3)) == [0, 1, 2]
    assert "Counting" in capsys.readouterr().err
