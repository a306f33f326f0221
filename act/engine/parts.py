"""The allowlist for the configs in a model file.

Building a model from a config that passes runs only allowed code, and reads no other file.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from act.errors import InputError
from act.registry import COMPONENTS, Component

_FORBIDDEN_KEYS = "init_cfg", "pretrained", "checkpoint", "_scope_"
_PLAIN_NAME = re.compile(r"[\w.-]*", re.ASCII)  # this excludes paths and URLs
_REQUIRED_DETECTOR_KEYS = {"classes", "backbone", "neck", "head"}
_OPTIONAL_DETECTOR_KEYS = {"closeups", "spares"}


def storable[ComponentType: type](component_type: ComponentType) -> ComponentType:
    """Decorate a registered detector component, so that model files may name it.

    Such a model loads once the component's module has been imported.
    """
    COMPONENTS[component_type.__name__] = Component(None, "detector")
    return component_type


def _iter_config_items(config: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield every key with its value, at any depth. A list's items come with the list's key."""
    for key, root_value in config.items():
        pending = [root_value]
        while pending:
            value = pending.pop()
            yield key, value
            if isinstance(value, dict):
                yield from _iter_config_items(value)
            elif isinstance(value, list):
                pending += value


def _is_item_allowed(key: str, value: Any, section: str) -> bool:
    if key == "type":
        component = COMPONENTS.get(value) if isinstance(value, str) else None
        return component is not None and component.stored_as == section
    if key in _FORBIDDEN_KEYS:
        return False
    return not isinstance(value, str) or bool(_PLAIN_NAME.fullmatch(value))


def _validate_component_configs(configs: Sequence[Any], section: str, path: Path) -> None:
    if not all(isinstance(config, dict) and "type" in config for config in configs):
        raise InputError(
            f"{path} is corrupt, as a {section} component has no type: give a file from `act train`"
        )
    for key, value in _iter_config_items({section: list(configs)}):
        if not _is_item_allowed(key, value, section):
            raise InputError(
                f"{path} names code or files outside ACT ({key}={value!r:.80}). If that is your "
                "own component, mark it @storable, and import its module first or set "
                "ACT_IMPORTS=MODULE.py. `act test CONFIG` needs neither"
            )


def validate_geometry_config(geometry: Sequence[Any], path: Path) -> None:
    """Raise unless `geometry`, from the model file `path`, names only allowed transforms."""
    _validate_component_configs(geometry, "geometry", path)


def validate_detector_config(config: dict[str, Any], path: Path) -> None:
    """Raise unless `config`, from the model file `path`, names only allowed components."""
    component_keys = config.keys() & (_REQUIRED_DETECTOR_KEYS | _OPTIONAL_DETECTOR_KEYS)
    # Only a subclass of `PairDetector` has further keys: its type, and its own arguments.
    subclass_config = {key: config[key] for key in config.keys() - component_keys}
    if not component_keys >= _REQUIRED_DETECTOR_KEYS or (subclass_config and "type" not in config):
        raise InputError(
            f"{path} is corrupt, as its detector has the keys {list(config)!r:.80}: give a file "
            "from `act train`"
        )
    components = [config[key] for key in component_keys - {"classes"}]
    components += [subclass_config] if subclass_config else []
    _validate_component_configs(components, "detector", path)
