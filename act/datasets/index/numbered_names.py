"""Telling a class name that ends in a number, such as "type 1", from DOTA's difficult flag."""

from collections.abc import Callable, Mapping
from functools import cached_property

from act.datasets.index.annotation_index import AnnotationIndex
from act.datasets.index.class_map import ClassMap
from act.datasets.index.conventions import has_difficult_column
from act.formats.annotations.base import ImageAnnotations, is_difficult_flag, normalise_class_name


class NumberedNameResolver:
    """The meaning of the `name_suffixes` of one label set.

    Args:
        get_annotations: Returns the whole set by stem. It is called only if a name is ambiguous.
    """

    def __init__(self, get_annotations: Callable[[], Mapping[str, ImageAnnotations]]) -> None:
        self.get_annotations = get_annotations

    @cached_property
    def _has_difficult_column(self) -> bool:
        return has_difficult_column(self.get_annotations().values())

    def report_merged_names(self, index: AnnotationIndex) -> None:
        """Report the names, such as "type 1" and "type 2", that reading a flag would merge."""
        if self._has_difficult_column:
            return
        first_suffixes: dict[str, str] = {}
        for stem, annotations in self.get_annotations().items():
            for name, suffix in zip(annotations.names, annotations.name_suffixes, strict=True):
                key = normalise_class_name(name)
                if suffix.isdecimal() and first_suffixes.setdefault(key, suffix) != suffix:
                    index.issues.add_error_once(
                        index.entries[stem].path,
                        f"'{name} {first_suffixes[key]}' and '{name} {suffix}' may be two classes, "
                        f"or '{name}' with a difficult flag: list the class names as 'classes'",
                    )

    def is_suffix_in_name(self, name: str, suffix: str, class_map: ClassMap) -> bool:
        """Return whether the `suffix` of a DOTA line is the last word of its class, not its flag.

        Raises:
            ValueError: If it may be both, or can be neither.
        """
        full_name = f"{name} {suffix}"
        if not (suffix and class_map.has_name(full_name)):
            if not is_difficult_flag(suffix):
                raise ValueError(
                    f"difficult must be 0 or 1, got '{suffix:.40}': correct it, or add "
                    f"'{full_name:.80}' to 'classes'"
                )
            return False
        if not (class_map.has_name(name) and is_difficult_flag(suffix)):
            return True
        if self._has_difficult_column:
            return False
        raise ValueError(
            f"'{full_name}' may be that class, or '{name}' with a difficult flag: end every line "
            "with its flag, 0 or 1"
        )
