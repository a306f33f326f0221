"""Finding and importing users' own modules. This module does not import torch."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from act.errors import InputError

IMPORTS_VARIABLE = "ACT_IMPORTS"


def list_config_directories(path: Path) -> list[Path]:
    """Return the directory of the config file `path`, and those of all its `_base_` files."""
    directories = [path.absolute().parent]
    for node in ast.parse(path.read_bytes()).body if path.suffix == ".py" else ():
        match node:
            case ast.Assign(targets=[ast.Name("_base_")]):
                names = (item.value for item in ast.walk(node) if isinstance(item, ast.Constant))
                for base_path in filter(Path.is_file, (path.parent / str(name) for name in names)):
                    directories += list_config_directories(base_path.resolve())
    return directories


def _get_import_root(module_name: str) -> str | None:
    """Return the directory from which a loaded module was imported, or None if it has no file."""
    module = sys.modules.get(module_name.partition(".")[0])
    locations = [*getattr(module, "__path__", ()), getattr(module, "__file__", None)]
    return os.path.dirname(os.path.abspath(locations[0])) if locations[0] else None


def list_import_roots(module_names: Iterable[str]) -> list[str]:
    """Return the directories of those loaded modules that are neither ACT's nor installed."""
    roots = (_get_import_root(name) for name in module_names if name.partition(".")[0] != "act")
    return sorted(
        {
            root
            for root in roots
            if root and not {"site-packages", "dist-packages"} & set(Path(root).parts)
        }
    )


@contextmanager
def extend_import_path(directories: Iterable[Path]) -> Iterator[None]:
    """Make the modules in `directories` importable, after all installed ones.

    After the block, a directory stays on the path only if a module was imported from it. That
    module may import its siblings later, and a spawned data loader imports it again.
    """
    entries = [entry for entry in dict.fromkeys(map(str, directories)) if entry not in sys.path]
    known_names = set(sys.modules)
    sys.path += entries
    try:
        yield
    finally:
        used_entries = list_import_roots(sys.modules.keys() - known_names)
        sys.path[:] = [entry for entry in sys.path if entry in used_entries or entry not in entries]


def import_requested_modules() -> None:
    """Import the files or modules that the environment variable ACT_IMPORTS lists, as PATH does.

    This is how a command that takes no config loads a model with custom components.
    """
    for entry in filter(None, os.environ.get(IMPORTS_VARIABLE, "").split(os.pathsep)):
        path = Path(entry).absolute()
        is_file = path.suffix == ".py"
        try:
            with extend_import_path([path.parent if is_file else Path.cwd()]):
                import_module(path.stem if is_file else entry)
        except Exception as error:  # a user's module can raise anything
            raise InputError(
                f"cannot import {entry}, from {IMPORTS_VARIABLE} ({error!r:.200}): "
                "give the path of a Python file"
            ) from None
