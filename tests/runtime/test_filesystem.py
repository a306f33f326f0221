import os
import stat
from contextlib import contextmanager

import pytest

from act.errors import InputError
from act.runtime.filesystem import (
    CHECKPOINT_NAME,
    LOCK_NAME,
    LOG_NAME,
    RecordFile,
    create_output_directory,
    get_default_output_directory,
    is_locked,
    lock_directory,
    reserve_run_directory,
    write_atomically,
    write_file,
    write_private_file,
    write_text_atomically,
)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def run_until_failure(run_directory, file_name, resume=False):
    """Reserve `run_directory`, write one file and one subdirectory into it, and fail."""
    with pytest.raises(RuntimeError, match="failed"), reserve_run_directory(run_directory, resume):
        (run_directory / file_name).touch()
        (run_directory / "subdirectory").mkdir()
        raise RuntimeError("failed")


def test_write_atomically_replaces_the_file_when_the_block_ends(tmp_path):
    path = tmp_path / "new" / "file.txt"
    write_text_atomically(path, "old")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list_names(path.parent) == ["file.txt"]


def test_write_atomically_keeps_the_old_file_after_an_error(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(RuntimeError), write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise RuntimeError
    assert path.read_text() == "old"
    assert list_names(tmp_path) == ["file.txt"]


def test_write_atomically_removes_the_files_of_a_killed_writer(tmp_path):
    (tmp_path / ".file.txt.partial").mkdir()
    (tmp_path / ".file.txt.partial" / "file.txt").write_text("incomplete")
    write_text_atomically(tmp_path / "file.txt", "new")
    assert list_names(tmp_path) == ["file.txt"]


def test_write_atomically_allows_concurrent_writers_of_a_cache(tmp_path):
    path = tmp_path / "cache"
    with write_atomically(path, is_cache=True) as temporary_path:
        temporary_path.write_bytes(b"outer")
        write_private_file(path, b"inner")
    assert path.read_bytes() == b"outer"


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_write_private_file_excludes_other_users(tmp_path):
    write_private_file(tmp_path / "state", b"content")
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o600


@pytest.mark.parametrize(("resume", "expected"), [(False, "run_3"), (True, "run_2")])
def test_default_output_directory_is_numbered(tmp_path, resume, expected):
    for name in ("run", "run_2"):
        (tmp_path / name).mkdir()
    assert get_default_output_directory("run", resume, tmp_path) == tmp_path / expected


def test_create_output_directory_rejects_a_non_empty_directory(tmp_path):
    (tmp_path / "labels.txt").touch()
    with pytest.raises(InputError, match="is not empty"), create_output_directory(tmp_path):
        pass


def test_create_output_directory_removes_a_new_directory_that_stays_empty(tmp_path):
    with create_output_directory(tmp_path / "output"):
        assert list_names(tmp_path) == ["output"]
    assert list_names(tmp_path) == []


def test_create_output_directory_rejects_concurrent_commands(tmp_path):
    directory = tmp_path / "output"
    with create_output_directory(directory):
        for _ in range(2):  # a rejected command must not remove the lock
            with (
                pytest.raises(InputError, match="another --out"),
                create_output_directory(directory),
            ):
                pass
        with pytest.raises(InputError, match="is using"), reserve_run_directory(directory, False):
            pass
        (directory / "labels.txt").touch()
    assert list_names(directory) == ["labels.txt"]


def test_create_output_directory_accepts_the_lock_file_of_a_killed_command(tmp_path):
    (tmp_path / LOCK_NAME).touch()
    with create_output_directory(tmp_path):
        pass
    assert list_names(tmp_path) == []


def test_lock_directory_rejects_a_second_holder(tmp_path):
    with lock_directory(tmp_path):
        with pytest.raises(InputError, match="another run is using"), lock_directory(tmp_path):
            pass
        assert is_locked(tmp_path)


def test_lock_directory_releases_the_lock_after_an_error(tmp_path):
    with pytest.raises(RuntimeError), lock_directory(tmp_path):
        raise RuntimeError
    assert not is_locked(tmp_path)
    with lock_directory(tmp_path):
        assert is_locked(tmp_path)


def test_reserve_run_directory_removes_a_new_directory_after_an_early_failure(tmp_path):
    run_until_failure(tmp_path / "run", "labelled.txt")
    assert list_names(tmp_path) == []


def test_reserve_run_directory_empties_an_existing_directory_after_an_early_failure(tmp_path):
    run_until_failure(tmp_path, "labelled.txt")
    assert list_names(tmp_path) == []


def test_reserve_run_directory_keeps_a_run_that_has_written_its_config(tmp_path):
    run_until_failure(tmp_path, "config.py")
    assert {"config.py", LOG_NAME} <= set(list_names(tmp_path))


def test_reserve_run_directory_keeps_a_resumed_run_after_a_failure(tmp_path):
    (tmp_path / CHECKPOINT_NAME).write_text("weights")
    run_until_failure(tmp_path, "labelled.txt", resume=True)
    assert (tmp_path / CHECKPOINT_NAME).read_text() == "weights"


@pytest.mark.parametrize(
    ("resume", "message"), [(False, "is not empty"), (True, "is not a run directory")]
)
def test_reserve_run_directory_leaves_an_unrelated_directory_unchanged(tmp_path, resume, message):
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(InputError, match=message), reserve_run_directory(tmp_path, resume):
        pass
    assert list_names(tmp_path) == ["thesis.txt"]


@contextmanager
def expect_full_disk(path):
    """Fail every write beyond 100 bytes of a file, and expect an error that names `path`."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError) as error:
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert error.value.filename == str(path)


def test_write_file_leaves_nothing_on_full_disk(tmp_path):
    with expect_full_disk(tmp_path / "a.txt"):
        write_file(tmp_path / "a.txt", bytes(200))
    assert list_names(tmp_path) == []


def test_record_file_keeps_complete_records_on_full_disk(tmp_path):
    file = RecordFile(tmp_path / "a.xml", b"<a>", b"</a>")
    file.append_record(b"1")
    file.append_record(b"2")
    with expect_full_disk(file.path):
        file.append_record(bytes(200))
    assert file.path.read_bytes() == b"<a>12</a>"
