"""Reading config files, overriding their values, and writing them as Python source.

This module does not import torch.
"""

import keyword
import math
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from mmengine.config import Config

from act.config.custom_modules import extend_import_path, list_config_directories, list_import_roots
from act.errors import InputError, suggest_key

_MAX_INLINE_WIDTH = 80  # of a value and its indentation, which leaves 20 columns for its key


def _find_config_directory() -> Path:
    """Return the shipped configs: inside the package in a wheel, and beside it in a checkout."""
    package_directory = Path(str(resources.files("act")))
    if (package_directory / "configs").is_dir():
        return package_directory / "configs"
    return package_directory.parent / "configs"


CONFIG_DIRECTORY = _find_config_directory()


def _is_keyword_argument(key: object) -> bool:
    return (
        isinstance(key, str) and key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
    )


def _format_value(value: Any, indent: int = 0) -> str:
    """Return the Python source of a config value whose line is indented by `indent` columns."""
    if isinstance(value, str):
        # MMEngine expands "{{" as a template. The second pass covers three or more braces.
        return repr(value).replace("{{", r"{\x7b").replace("{{", r"{\x7b")
    if isinstance(value, Mapping):
        if all(map(_is_keyword_argument, value)):
            opening, closing = "dict(", ")"
            prefixes = [f"{key}=" for key in value]
        else:
            opening, closing = "{", "}"
            prefixes = [f"{_format_value(key)}: " for key in value]
        items = [
            prefix + _format_value(item, indent + 4)
            for prefix, item in zip(prefixes, value.values(), strict=True)
        ]
    elif isinstance(value, list | tuple):
        opening, closing = ("[", "]") if isinstance(value, list) else ("(", ")")
        items = [_format_value(item, indent + 4) for item in value]
    elif isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    else:
        return repr(value)

    trailing_comma = "," if isinstance(value, tuple) and len(value) == 1 else ""
    inline = f"{opening}{', '.join(items)}{trailing_comma}{closing}"
    if indent + len(inline) <= _MAX_INLINE_WIDTH:
        return inline
    lines = "".join(f"{' ' * (indent + 4)}{item},\n" for item in items)
    return f"{opening}\n{lines}{' ' * indent}{closing}"


def _list_custom_imports(config: Config) -> list[str]:
    names = (config.get("custom_imports") or {}).get("imports") or []
    return [names] if isinstance(names, str) else list(names)


class ActConfig(Config):
    """A `Config` whose source text escapes every string.

    MMEngine writes a dict's keys unescaped, and here they may be class or directory names.
    """

    @property
    def pretty_text(self) -> str:
        """Python source that evaluates to this config, and finds its `custom_imports` anywhere."""
        lines = [f"{key} = {_format_value(value)}\n" for key, value in self.to_dict().items()]
        if roots := list_import_roots(_list_custom_imports(self)):
            lines.insert(0, f"import sys\n\nsys.path.extend({_format_value(roots)})\n")
        return "".join(lines)


def _find_shipped_config(path: Path) -> Path:
    shipped_paths = {
        f"{shipped_path.parent.name}/{shipped_path.stem}": shipped_path
        for shipped_path in CONFIG_DIRECTORY.glob("[a-z]*/*.py")
    }
    name = path.as_posix().removeprefix("configs/").removesuffix(".py")
    if name not in shipped_paths:
        raise InputError(f"the config {path} does not exist: {suggest_key(name, shipped_paths)}")
    return shipped_paths[name]


def read_config_file(path: Path, custom_imports: bool = True) -> ActConfig:
    """Read a config without validating it.

    Args:
        path: A config file, or a shipped config's name, such as `demo/act_compact`.
        custom_imports: Whether to import the modules that the config lists under that key. They
            may be in the directory of the config, or of one of its bases.
    """
    if not path.is_file():
        path = _find_shipped_config(path)
    try:
        with extend_import_path(list_config_directories(path)):
            config = Config.fromfile(path, import_custom_modules=custom_imports, lazy_import=False)
    except Exception as error:  # a config is a user's Python code, which can raise anything
        raise InputError(
            f"cannot read the config {path}: {type(error).__name__}: {error}"
        ) from None
    return ActConfig(config.to_dict(), config.text, path)


def apply_overrides(config: Config, overrides: Mapping[str, Any]) -> None:
    """Set `overrides`, which are values by dotted key, in `config`."""
    try:
        config.merge_from_dict(dict(overrides))
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise InputError(
            f"an override does not match the config's structure ({error}): check its key"
        ) from None
