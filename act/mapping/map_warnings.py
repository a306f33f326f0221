"""The frames and the detections that the map lacks, or has with less certainty."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple


class MapWarning(NamedTuple):
    """One kind of warning.

    Attributes:
        noun: What is counted, in the singular.
        problem: The cause, and after a colon any remedy.
        is_on_map: Whether positions are written nevertheless.
    """

    noun: str
    problem: str
    is_on_map: bool = False

    def format_effect(self, count: int) -> str:
        """Return a clause such as "2 stills are not on the map"."""
        effect = "mapped with less certainty" if self.is_on_map else "not on the map"
        return f"{count:,} {self.noun}{' is' if count == 1 else 's are'} {effect}"


class MapWarnings:
    """The count and the first location of each kind of warning."""

    def __init__(self) -> None:
        self._counts: Counter[MapWarning] = Counter()
        self._locations: dict[MapWarning, str] = {}

    @property
    def problems(self) -> set[str]:
        """The problems that occurred."""
        return {warning.problem for warning in self._counts}

    def add_warning(self, warning: MapWarning, location: str, count: int = 1) -> None:
        """Record `count` occurrences in the file `location`, which is empty for a live stream."""
        if count:
            self._counts[warning] += count
            self._locations.setdefault(warning, location)

    def iter_messages(self) -> Iterator[str]:
        """Yield the lines for the terminal."""
        for warning, count in self._counts.items():
            location = self._locations[warning]
            example = f" ({'' if count == 1 else 'first in '}{location})" if location else ""
            yield f"Warning: {warning.format_effect(count)}{example}, as {warning.problem}"

    def iter_limitations(self) -> Iterator[str]:
        """Yield the sentences for the report, which have no paths and no remedies."""
        for warning, count in self._counts.items():
            yield f"{warning.format_effect(count)}, as {warning.problem.partition(': ')[0]}."
