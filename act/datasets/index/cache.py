"""A cache of per-file results, which are computed in parallel. Source data is never written to.

Every entry can be recomputed, so a cache that cannot be read or written is ignored.
"""

import gc
import hashlib
import multiprocessing
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import cv2
import msgspec
import platformdirs

from act.runtime.filesystem import write_private_file
from act.runtime.parallel import get_cpu_count, track_progress

_SERIAL_TIMEOUT_SECONDS = 0.25  # faster work is neither parallelised nor written to the cache file
_MIN_FILE_AGE_NS = 2 * 10**9  # a newer file could change again within its timestamp's resolution
_MAX_WORKERS = 16
_CAN_FORK = sys.platform == "linux"  # Windows has no fork, and on macOS it is unsafe

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# The packages whose code produces cached results: labels, image probes, offsets and warped images.
_HASHED_PACKAGES = ("calibration", "datasets", "diagnostics", "formats", "structures")


def get_cache_directory() -> Path:
    """Return the directory `ACT_CACHE`, or else ACT's directory in the user's cache."""
    return Path(os.environ.get("ACT_CACHE") or platformdirs.user_cache_path("act"))


@contextmanager
def disable_gc() -> Iterator[None]:
    """Suspend the garbage collector, which would rescan an index's millions of acyclic objects."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compute_digest(*values: object) -> str:
    """Return 32 hexadecimal digits that identify `values`. Names of stored files depend on them."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


def get_file_signature(path: str) -> tuple[int, int, int]:
    """Return a file's size, mtime and ctime in nanoseconds. That of a missing file never repeats.

    The ctime changes even if an edit restores the size and the mtime.
    """
    try:
        status = os.stat(path)
    except OSError:
        return -1, 0, time.time_ns()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def compute_code_signature() -> int:
    """Return a checksum of the source code that produces cached results."""
    paths = [
        path for name in _HASHED_PACKAGES for path in (_PACKAGE_DIRECTORY / name).rglob("*.py")
    ]
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(paths)))


def _create_executor(worker_count: int) -> Executor:
    """Return a pool of forked processes on Linux, and of threads elsewhere.

    The start methods spawn and forkserver import the main module in each worker, which would run a
    user's script again unless it has a `__main__` guard.
    """
    if not _CAN_FORK:
        return ThreadPoolExecutor(worker_count)
    context = multiprocessing.get_context("fork")
    return ProcessPoolExecutor(worker_count, context, initializer=cv2.setNumThreads, initargs=(0,))


def _run_jobs[Result](
    function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], title: str
) -> list[Result]:
    """Return `function(*job)` for each job: serially until a timeout, and then in parallel."""
    results: list[Result] = []
    deadline = time.monotonic() + _SERIAL_TIMEOUT_SECONDS
    while len(results) < len(jobs) and time.monotonic() < deadline:
        results.append(function(*jobs[len(results)]))
    if not (pending := jobs[len(results) :]):
        return results
    worker_count = min(get_cpu_count(), _MAX_WORKERS)
    # A chunk takes at most half the timeout, and each worker receives at least four.
    chunk_size = max(1, min(len(results) // 2, len(pending) // (4 * worker_count)))
    executor = _create_executor(worker_count)
    try:
        remaining = executor.map(function, *zip(*pending, strict=True), chunksize=chunk_size)
        return [*results, *track_progress(remaining, title, len(pending))]
    finally:
        executor.shutdown(cancel_futures=True)


class FileCache[Result]:
    """The results of `function(path, *arguments)`, each valid until its file or the code changes.

    Args:
        root: The directory of the data set.
        title: The label of the progress bar. With `root`, it identifies the cache file.
        function: A module-level function, since worker processes receive it by name.
        result_type: The type of its result, as msgspec decodes it.
    """

    def __init__(
        self, root: Path, title: str, function: Callable[..., Result], result_type: Any
    ) -> None:
        self.path = get_cache_directory() / "index" / compute_digest(str(root.absolute()), title)
        self.title = title
        self.function = function
        self.result_type = result_type

    @cached_property
    def _entries(self) -> dict[bytes, tuple[int, int, int, str, Result]]:
        """For each encoded path: the file's signature, the other arguments, and the result."""
        file_type = tuple[int, dict[bytes, tuple[int, int, int, str, self.result_type]]]  # type: ignore[name-defined]
        with suppress(OSError, msgspec.DecodeError):
            code_signature, entries = msgspec.msgpack.decode(self.path.read_bytes(), type=file_type)
            if code_signature == compute_code_signature():
                return entries
        return {}

    def __call__(self, jobs: Sequence[tuple[Any, ...]]) -> list[Result]:
        """Return the result of each job, which is a path followed by the other arguments."""
        entries = self._entries
        start_ns = time.time_ns()
        keys = [job[0].encode(errors="surrogateescape") for job in jobs]
        signatures = [(*get_file_signature(job[0]), ascii(job[1:])) for job in jobs]
        stale_indices = [
            index for index, key in enumerate(keys) if entries.get(key, ())[:4] != signatures[index]
        ]
        new_results = _run_jobs(self.function, [jobs[index] for index in stale_indices], self.title)
        computed = dict(zip(stale_indices, new_results, strict=True))
        results = [
            computed[index] if index in computed else entries[key][4]
            for index, key in enumerate(keys)
        ]
        for index, result in computed.items():
            ctime_ns = signatures[index][2]
            if abs(start_ns - ctime_ns) > _MIN_FILE_AGE_NS:
                entries[keys[index]] = (*signatures[index], result)

        # Rewriting a large cache file costs more than recomputing a few of its entries.
        was_slow = time.time_ns() - start_ns > _SERIAL_TIMEOUT_SECONDS * 1e9
        if was_slow and len(computed) > len(entries) // 1000:
            with suppress(OSError):
                content = msgspec.msgpack.encode((compute_code_signature(), entries))
                write_private_file(self.path, content)
        return results
