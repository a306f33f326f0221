"""Atomic writes, directory locks, and output directories that never overwrite earlier results."""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from act.errors import InputError

CHECKPOINT_NAME, LOG_NAME, LOCK_NAME = "checkpoint.safetensors", "train.log", ".lock"
_locks: dict[Path, FileLock] = {}


def get_default_output_directory(name: str, resume: bool, parent: Path = Path("work_dirs")) -> Path:
    """Return the first unused one of `parent`/NAME, NAME_2, ...; with `resume`, the last used."""
    candidates = (parent / (name if n == 1 else f"{name}_{n}") for n in itertools.count(1))
    last_used = parent / name
    while (candidate := next(candidates)).exists():
        last_used = candidate
    return last_used if resume else candidate


def create_parent_directory(path: Path) -> Path:
    """Create the directory that contains `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _sync_to_disk(path: Path) -> None:
    if os.name == "nt" and path.is_dir():  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _name_file_in_errors(path: Path) -> Iterator[None]:
    """Add `path` to the error of a failed write, which names no file."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def write_file(path: Path, content: bytes) -> None:
    """Write a file completely or not at all, and create its directory.

    It is not synced to disk, which makes this much faster than `write_atomically`.
    """
    temporary_path = create_parent_directory(path).with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with _name_file_in_errors(path):
            temporary_path.write_bytes(content)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


class RecordFile:
    """A new file that has only complete records between `header` and `footer`, even after an error.

    The file is created with the first record.
    """

    def __init__(self, path: Path, header: bytes = b"", footer: bytes = b"") -> None:
        self.path = path
        self.header = header
        self.footer = footer
        self._footer_offset: int | None = None

    def _replace_tail(self, offset: int, content: bytes) -> None:
        with _name_file_in_errors(self.path), self.path.open("r+b") as file:
            file.seek(offset)
            file.write(content)
            file.truncate()

    def append_record(self, record: bytes) -> None:
        """Append `record`, or leave the file as it was."""
        if (offset := self._footer_offset) is None:
            write_file(self.path, self.header + record + self.footer)
            offset = len(self.header)
        else:
            try:
                self._replace_tail(offset, record + self.footer)
            except BaseException:
                self._replace_tail(offset, self.footer)  # which needs no new disk space
                raise
        self._footer_offset = offset + len(record)


@contextmanager
def write_atomically(path: Path, is_cache: bool = False) -> Iterator[Path]:
    """Yield a temporary path, whose file or directory replaces `path` if the block succeeds.

    Args:
        path: The destination. Its parent directory is created.
        is_cache: Whether `path` can be regenerated, and may have concurrent writers. It is then
            not synced to disk. Otherwise the next write removes what a killed writer left.
    """
    writer_id = f".{os.urandom(8).hex()}" if is_cache else ""
    staging_directory = create_parent_directory(path).with_name(f".{path.name}{writer_id}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        with _name_file_in_errors(path):
            yield (temporary_path := staging_directory / path.name)
            if not is_cache:
                _sync_to_disk(temporary_path)
        temporary_path.replace(path)
        if not is_cache:
            _sync_to_disk(path.parent)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def write_text_atomically(path: Path, text: str) -> None:
    """Replace `path` by a UTF-8 file that contains `text`."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, "utf-8")


def write_private_file(path: Path, content: bytes) -> None:
    """Replace a cache or state file by `content`, readable by its owner only."""
    with write_atomically(path, is_cache=True) as temporary_path:
        temporary_path.touch(0o600)
        temporary_path.write_bytes(content)


def _list_contents(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if path.name != LOCK_NAME]


def _validate_output_directory(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or _list_contents(directory)):
        raise InputError(f"{directory} is not empty: choose another --out, or remove it")


@contextmanager
def create_output_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory` for a command's results, and remove it if it stays empty.

    A non-empty directory is rejected, because its labels may have been corrected since.
    """
    existed = directory.exists()
    _validate_output_directory(directory)  # before the lock file is written into it
    directory.mkdir(parents=True, exist_ok=True)
    try:
        with lock_directory(directory, "--out"):
            _validate_output_directory(directory)  # another command may have finished meanwhile
            yield
    finally:
        if not existed:
            with suppress(OSError):  # it is not empty
                directory.rmdir()


def is_locked(directory: Path) -> bool:
    """Return whether this process holds the lock of `directory`."""
    return directory.resolve() in _locks


@contextmanager
def lock_directory(directory: Path, option: str = "--work-dir") -> Iterator[None]:
    """Hold the exclusive lock of `directory`, or raise an error that names its command `option`."""
    lock = FileLock(directory / LOCK_NAME, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another run is using {directory}: choose another {option}") from None
    _locks[key := directory.resolve()] = lock
    try:
        yield
    finally:
        # Deleted while it is held, so that it is never the lock file of another process.
        with suppress(OSError):  # Windows cannot delete an open file; there, `release` does
            (directory / LOCK_NAME).unlink()
        _locks.pop(key).release()


def _validate_run_directory(directory: Path, resume: bool) -> None:
    if not _list_contents(directory):
        return
    if not resume:
        raise InputError(f"{directory} is not empty: choose another --work-dir, or add --resume")
    if not any((directory / name).exists() for name in (LOG_NAME, CHECKPOINT_NAME)):
        raise InputError(
            f"{directory} has no checkpoint, and is not a run directory: check --work-dir"
        )


@contextmanager
def reserve_run_directory(directory: Path, resume: bool) -> Iterator[None]:
    """Create and lock the directory of one run.

    If a new run fails before its first step, the directory is restored to its initial state, so
    that the corrected command can use it.
    """
    existed = directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / LOCK_NAME).exists():  # leave no lock file in an unrelated directory
        _validate_run_directory(directory, resume)
    is_discarded = False
    try:
        with lock_directory(directory):
            _validate_run_directory(directory, resume)
            was_empty = not _list_contents(directory)
            (directory / LOG_NAME).touch()
            try:
                yield
            except BaseException:
                is_discarded = was_empty and not (directory / "config.py").exists()
                raise
    finally:
        if is_discarded:
            with suppress(OSError):  # Windows cannot delete the open log file
                for path in directory.iterdir():
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)
                if not existed:
                    directory.rmdir()
