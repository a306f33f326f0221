import os
import shutil
import threading

import pytest

from act.datasets.index import cache
from act.datasets.index.cache import (
    FileCache,
    compute_code_signature,
    compute_digest,
    get_cache_directory,
)
from tests.helpers.datasets import run_check, write_file, write_small_dataset
from tests.helpers.runs import ROOT


@pytest.fixture(autouse=True)
def eager_cache(tmp_path_factory, monkeypatch):
    """Every job runs in a worker, and every result is stored, in an empty cache directory."""
    monkeypatch.setattr(cache, "_SERIAL_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(cache, "_MIN_FILE_AGE_NS", 0)
    monkeypatch.setenv("ACT_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def computed_jobs(monkeypatch):
    """The list to which every cache miss is appended."""
    recorded_jobs = []
    run_jobs = cache._run_jobs

    def record_jobs(function, jobs, title):
        recorded_jobs.extend(jobs)
        return run_jobs(function, jobs, title)

    monkeypatch.setattr(cache, "_run_jobs", record_jobs)
    return recorded_jobs


@pytest.fixture
def package_copy(tmp_path, monkeypatch):
    """A copy of the package, from which the code signature is computed."""
    assert cache._PACKAGE_DIRECTORY.samefile(ROOT / "act")
    directory = shutil.copytree(
        ROOT / "act", tmp_path / "act", ignore=shutil.ignore_patterns("__pycache__", "configs")
    )
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", directory)
    yield directory
    compute_code_signature.cache_clear()


def edit_module(path):
    """Change a module, and forget the code signature, as a new process would."""
    path.write_bytes(path.read_bytes() + b"# edited\n")
    compute_code_signature.cache_clear()


def query_file_size(path):
    """Look up the size of `path` in a new instance of one cache."""
    return FileCache(path.parent, "Reading sizes", os.path.getsize, int)([(str(path),)])


def identify_worker(path, number):
    return number, os.getpid(), threading.get_ident()


def test_compute_digest_is_stable():
    assert compute_digest("/data/é", "ir") == "2eedb2482a6691a0a1fd3406e1f3b242"


def test_cache_skips_unchanged_files(tmp_path, computed_jobs):
    path = write_small_dataset(tmp_path)
    expected = run_check(path)
    assert {os.path.splitext(job[0])[1] for job in computed_jobs} == {".jpg", ".txt"}
    computed_jobs.clear()
    assert run_check(path) == expected
    assert not computed_jobs


def test_cache_detects_edit_that_keeps_size_and_mtime(tmp_path):
    path = write_small_dataset(tmp_path)
    run_check(path)
    label_path = tmp_path / "labels" / "000.txt"
    status = label_path.stat()
    write_file(label_path, label_path.read_text().replace("freight_car", "car        "))
    os.utime(label_path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_check(path)["boxes"] == {"car": 6, "freight car": 4}


def test_cache_ignores_corrupt_cache_files(tmp_path):
    path = write_small_dataset(tmp_path)
    expected = run_check(path)
    cache_paths = list((get_cache_directory() / "index").iterdir())
    assert cache_paths
    for cache_path in cache_paths:
        cache_path.write_bytes(b"\xc1 corrupt")
    assert run_check(path) == expected


def test_cache_tolerates_unwritable_directory(tmp_path, monkeypatch):
    path = write_small_dataset(tmp_path)
    monkeypatch.setenv("ACT_CACHE", str(path))  # a file, in which no directory can be created
    assert run_check(path)["boxes"] == {"car": 5, "freight car": 5}


@pytest.mark.parametrize(
    ("module_path", "is_invalidated"),
    [
        ("calibration/preprocessing.py", True),
        ("datasets/index/image_index.py", True),
        ("diagnostics/alignment.py", True),
        ("formats/annotations/base.py", True),
        ("structures/size.py", True),
        ("models/head.py", False),
    ],
)
def test_cache_is_invalidated_only_by_code_that_produces_results(
    tmp_path, package_copy, computed_jobs, module_path, is_invalidated
):
    path = write_file(tmp_path / "data.txt", "abc")
    assert query_file_size(path) == [3]
    computed_jobs.clear()
    edit_module(package_copy / module_path)
    assert query_file_size(path) == [3]
    assert bool(computed_jobs) == is_invalidated


@pytest.mark.parametrize("can_fork", [True, False])
def test_cache_runs_jobs_in_processes_or_else_in_threads(tmp_path, monkeypatch, can_fork):
    if can_fork and not cache._CAN_FORK:
        pytest.skip("needs Linux")
    monkeypatch.setattr(cache, "_CAN_FORK", can_fork)
    jobs = [(str(write_file(tmp_path / f"{number}.txt", "")), number) for number in range(20)]
    results = FileCache(tmp_path, "Testing", identify_worker, tuple[int, int, int])(jobs)
    numbers, process_ids, thread_ids = zip(*results, strict=True)
    assert numbers == tuple(range(20))
    if can_fork:
        assert os.getpid() not in process_ids
    else:
        assert set(process_ids) == {os.getpid()}
        assert threading.get_ident() not in thread_ids


def test_cache_gives_same_report_with_threads(tmp_path, monkeypatch):
    path = write_small_dataset(tmp_path / "data")
    expected = run_check(path)
    monkeypatch.setattr(cache, "_CAN_FORK", False)
    monkeypatch.setenv("ACT_CACHE", str(tmp_path / "empty_cache"))
    assert run_check(path) == expected
