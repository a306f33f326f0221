"""Resolving the names in `tail`. This imports no torch, so that a data file is checked quickly."""

from collections.abc import Sequence

from act.errors import InputError
from act.formats.annotations.base import normalise_class_name


def find_tail_indices(tail_names: Sequence[str], class_names: Sequence[str]) -> list[int]:
    """Return the class index of each of `tail_names`, which match as the names in labels do."""
    indices = {normalise_class_name(name): index for index, name in enumerate(class_names)}
    if unknown_names := {name for name in tail_names if normalise_class_name(name) not in indices}:
        raise InputError(
            f"'tail' has the unknown classes {sorted(unknown_names)}: "
            f"choose from {', '.join(class_names)}"
        )
    return [indices[normalise_class_name(name)] for name in tail_names]
