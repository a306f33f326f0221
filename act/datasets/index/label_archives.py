"""Label files in ZIP archives, as labelling tools export them. They are unpacked into the cache."""

import os
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from lzma import LZMAError
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from filelock import FileLock

from act.datasets.index.cache import compute_digest, get_cache_directory, get_file_signature
from act.datasets.index.file_search import FileList, find_files
from act.errors import InputError
from act.formats.annotations.reader import LABEL_SUFFIXES
from act.formats.limits import MAX_ARCHIVE_BYTES
from act.runtime.filesystem import write_atomically, write_file

ARCHIVE_SUFFIX = ".zip"
_MEMBER_SUFFIXES = (*LABEL_SUFFIXES, ".yaml", ".yml", ".names", ".labels", ".data")  # class lists
_SOURCE_NAME = ".source"  # the file, beside an unpacked archive, that holds the archive's path
# A `RuntimeError` is a password, or an unknown compression method.
_UNPACK_ERRORS: tuple[type[Exception], ...] = (
    *(BadZipFile, EOFError, UnicodeDecodeError, zlib.error, LZMAError, RuntimeError, OSError),
)
if sys.version_info >= (3, 14):  # GPU images have 3.12, which cannot read Zstandard members
    from compression.zstd import ZstdError

    _UNPACK_ERRORS += (ZstdError,)


def _list_members(archive: ZipFile) -> list[ZipInfo]:
    members = [
        member
        for member in archive.infolist()
        if member.filename.lower().endswith(_MEMBER_SUFFIXES)
    ]
    if sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
        raise InputError(
            f"{archive.filename} has over {MAX_ARCHIVE_BYTES // 2**20} MB of labels: unpack it"
        )
    return members


def _unpack_archive(path: str) -> Path:
    """Return the directory, named as the archive `path`, that holds its label files."""
    parent = get_cache_directory() / "archives" / compute_digest(os.path.realpath(path))
    directory = parent / compute_digest(get_file_signature(path)) / os.path.basename(path)
    try:
        parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(parent / ".lock"):
            if not directory.is_dir():
                for stale_directory in parent.glob("[!.]*"):
                    shutil.rmtree(stale_directory, ignore_errors=True)
                with ZipFile(path) as archive, write_atomically(directory, True) as destination:
                    destination.mkdir()
                    archive.extractall(destination, _list_members(archive))
            write_file(directory.with_name(_SOURCE_NAME), os.fsencode(os.path.abspath(path)))
    except _UNPACK_ERRORS as error:
        raise InputError(
            f"{path} cannot be unpacked into {get_cache_directory()} ({error}): export it again, "
            "or unpack it"
        ) from None
    return directory


def iter_source_ancestors(directory: Path) -> Iterator[Path]:
    """Yield `directory` and its parents. Those of an unpacked archive are the archive file's."""
    yield directory
    source = (
        directory.with_name(_SOURCE_NAME) if directory.suffix.lower() == ARCHIVE_SUFFIX else None
    )
    if source and source.is_file():
        yield from Path(os.fsdecode(source.read_bytes())).parents
    elif directory != directory.parent:
        yield from iter_source_ancestors(directory.parent)


def _is_unpacked(members: FileList, paths: Sequence[str]) -> bool:
    """Return whether each of an archive's `members` has an identical file among `paths`."""
    names = {os.path.basename(path) for _, path in members}
    contents = {
        (name, Path(path).read_bytes())
        for path in paths
        if (name := os.path.basename(path)) in names
    }
    return all((os.path.basename(path), Path(path).read_bytes()) in contents for _, path in members)


def find_label_files(root: Path, location: str) -> list[tuple[str, str]]:
    """Return the result of `find_files` for labels, with each archive replaced by its members.

    An archive that the user has also unpacked is skipped.
    """
    entries = find_files(root, location, (*LABEL_SUFFIXES, ARCHIVE_SUFFIX))
    archives = [entry for entry in entries if entry[1].lower().endswith(ARCHIVE_SUFFIX)]
    files = [entry for entry in entries if not entry[1].lower().endswith(ARCHIVE_SUFFIX)]
    paths = [path for _, path in files]
    for stem, path in archives:
        members = find_files(_unpack_archive(path), ".", LABEL_SUFFIXES)
        if not _is_unpacked(members, paths):
            prefix = stem[: stem.rfind("/") + 1]
            files += [(prefix + member_stem, member_path) for member_stem, member_path in members]
    return files
