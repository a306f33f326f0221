"""Ordered, bounded work in background threads, and progress bars."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_MAX_PREFETCH_THREADS = 8


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    import psutil

    process = psutil.Process()
    # macOS has no CPU affinity. `os.process_cpu_count` does the same from Python 3.13.
    if hasattr(process, "cpu_affinity"):
        return len(process.cpu_affinity())
    return psutil.cpu_count() or 1


def get_compute_thread_count() -> int:
    """Return the number of threads for a network: torch's, without importing it."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    if (count := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(count):
        return int(count)
    import psutil

    return min(get_cpu_count(), psutil.cpu_count(logical=False) or get_cpu_count())


def get_prefetch_thread_count(on_gpu: bool) -> int:
    """Return the number of decoding threads. On a CPU, a second one would slow the network down."""
    return min(get_cpu_count(), _MAX_PREFETCH_THREADS) if on_gpu else 1


def map_prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each item in order, at most `thread_count` items ahead.

    With a `thread_count` of 0, the calls run in the consumer's thread.
    """
    if not thread_count:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def track_progress[Item](items: Iterable[Item], title: str, total: int | None) -> Iterable[Item]:
    """Return `items`, wrapped in a progress bar if stderr is a terminal."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    return track(items, title, total, console=console, transient=True, refresh_per_second=2)
