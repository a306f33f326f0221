"""The mapping from the raw class names of label files to class indices."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Self

from act.datasets.index.issues import IssueCollector
from act.errors import InputError
from act.formats.annotations.base import normalise_class_name
from act.structures import IGNORED

BACKGROUND = -3  # the class index of a box that the label loader omits
DEFAULT_IGNORED_NAMES = (
    "dontcare",
    "dont_care",
    "ignore",
    "ignored",
    "ignored_region",
    "ignored_regions",
)
_MAX_COMPARED_NAMES = 100  # the search for typos takes quadratic time


def is_class_number(name: str) -> bool:
    """Return whether `name` is a non-negative integer that is short enough to be a class index."""
    return name.isdecimal() and len(name) < 9


class ClassMap:
    """The class index, if any, of each raw name.

    Args:
        classes: The class names, in the order of their indices.
        merge: For a class, the other names that map to it.
        ignore: The names of ignored regions. "*" matches every name that is in no class.
        corrections: For each known misspelling, the correct name. Both are normalised.
        background: The names whose boxes are omitted. "*" is as in `ignore`.
    """

    def __init__(
        self,
        classes: Sequence[str],
        merge: Mapping[str, Sequence[str]] | None = None,
        ignore: Sequence[str] = (),
        corrections: Mapping[str, str] | None = None,
        background: Sequence[str] = (),
    ) -> None:
        self.classes = list(classes)
        self.ignore = list(ignore)
        self.corrections = corrections or {}
        merge = merge or {}
        if unknown_classes := set(merge) - set(classes):
            raise InputError(f"'merge' names '{min(unknown_classes)}': add it to 'classes'")
        self._indices: dict[str, int] = {}
        name_groups = [[name, *merge.get(name, ())] for name in classes]
        for index, names in [*enumerate(name_groups), (IGNORED, ignore), (BACKGROUND, background)]:
            for name in names:
                if self._indices.setdefault(normalise_class_name(name), index) != index:
                    raise InputError(
                        f"'classes', 'ignore' and 'background' give '{name}' two meanings: "
                        "list it once"
                    )
        self._numbers_are_indices = not self._has_explicit_numbering()

    def _has_explicit_numbering(self) -> bool:
        """Return whether numeric names cover all classes, or contradict the order of `classes`."""
        indices = {
            int(name): index
            for name, index in self._indices.items()
            if is_class_number(name) and index >= 0
        }
        return len(set(indices.values())) == len(self.classes) or any(
            number < len(self.classes) and number != index for number, index in indices.items()
        )

    @classmethod
    def from_names(
        cls,
        counts: Counter[str],
        ignore: Sequence[str],
        background: Sequence[str],
        issues: IssueCollector,
    ) -> Self:
        """Create a class for each name, in alphabetical order and in its most frequent raw form.

        Args:
            counts: The frequency of each raw name.
            ignore: The names of ignored regions, in addition to `DEFAULT_IGNORED_NAMES`.
            background: The names whose boxes are omitted.
            issues: Receives a warning for each name that resembles a more frequent one.
        """
        ignore = [*ignore, *DEFAULT_IGNORED_NAMES]
        excluded_keys = set(map(normalise_class_name, [*ignore, *background]))
        raw_names: dict[str, Counter[str]] = defaultdict(Counter)
        for name in sorted(counts):
            if (key := normalise_class_name(name)) not in excluded_keys:
                raw_names[key][name] = counts[name]
        keys_by_frequency = sorted(raw_names, key=lambda key: -raw_names[key].total())
        for rank, key in enumerate(keys_by_frequency[:_MAX_COMPARED_NAMES]):
            for match in difflib.get_close_matches(key, keys_by_frequency[:rank], n=1, cutoff=0.8):
                issues.add_warning("similar_names", [f"'{key}' and '{match}'"])
        classes = [raw_names[key].most_common(1)[0][0] for key in sorted(raw_names)]
        return cls(classes, ignore=ignore, background=background)

    def has_name(self, name: str) -> bool:
        """Return whether `name` itself is listed under any key."""
        return normalise_class_name(name) in self._indices

    def get_index(self, name: str) -> int | None:
        """Return the class index of a raw name, `IGNORED`, `BACKGROUND`, or None if it is unknown.

        A number that is not itself a name is an index into `classes`, unless the classes have
        their own numbers: two numberings at once would merge different classes.
        """
        key = normalise_class_name(name)
        key = self.corrections.get(key, key)
        if key in self._indices:
            return self._indices[key]
        if self._numbers_are_indices and is_class_number(key) and int(key) < len(self.classes):
            return int(key)
        return self._indices.get("*")

    def suggest_remedy(self, name: str) -> str:
        """Return the remedy for a raw name that `get_index` does not know."""
        numbers = [int(key) for key in self._indices if is_class_number(key)]
        if is_class_number(name) and numbers and not self._numbers_are_indices:
            return (
                f"'classes' is numbered from {min(numbers)}, and the labels may be "
                "numbered differently: give each class the number that it has in the label files"
            )
        return "add it to 'classes' or 'ignore'" + (", or set 'names'" * name[-1].isdigit())
