"""Reading the validation splits that ACT 0.4.0 stored in the user's state directory."""

import json
import os
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path

import platformdirs

from act.datasets.index.cache import compute_digest
from act.errors import InputError

FORMAT_VERSION = 1


def _iter_spellings(root: Path, location: str) -> Iterator[tuple[str, str]]:
    """Yield the (root, location) values that name the same images, with the canonical one first."""
    path = root / os.path.expanduser(location.replace("\\", "/"))
    for absolute_path in (path.resolve(), Path(os.path.abspath(path))):
        for base in (*absolute_path.parents, root.resolve()):
            if base.drive != absolute_path.drive:
                continue
            relative = Path(os.path.relpath(absolute_path, base)).as_posix()
            for spelling in (relative, f"./{relative}", absolute_path.as_posix()):
                for variant in (spelling, f"{spelling}/"):
                    yield str(base), variant
                    yield str(base), variant.replace("/", "\\")


def _read_assignments(path: Path) -> dict[str, bool]:
    try:
        content = json.loads(path.read_bytes())
        if content["version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer ACT: upgrade ACT")
        return {stem: split == "val" for split in ("train", "val") for stem in content[split]}
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path}, which stores the validation split, is corrupt: "
            "set 'val' to a run's val.txt, or delete the file to assign the pairs again"
        ) from None


def read_stored_assignments(root: Path, location: str) -> dict[str, bool]:
    """Return whether each pair of a data set's stored split, if it has one, is held out.

    Args:
        root: The directory that `location` is relative to.
        location: The directory or pattern of the images, in any spelling.
    """
    directory = platformdirs.user_state_path("act")
    # ACT 0.4.0 named the file by the literal spelling, so that file takes precedence.
    paths = (
        directory / f"set_aside_{compute_digest(*spelling)}.json"
        for spelling in [(str(root.resolve()), location), *_iter_spellings(root, location)]
    )
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        return {}
    return _read_assignments(path)


def find_stored_training_stems(stems: Set[str]) -> set[str]:
    """Return the training pairs of each stored split, of any path, that has only `stems`."""
    training_stems: set[str] = set()
    for path in platformdirs.user_state_path("act").glob("set_aside_*.json"):
        with suppress(InputError, OSError):  # the file may be of unrelated data
            if (assignments := _read_assignments(path)).keys() <= stems:
                training_stems.update(stem for stem in assignments if not assignments[stem])
    return training_stems
