"""The issues of a data set: errors, which stop a run, and warnings, which do not."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from act.errors import AggregateInputError, InputError, escape_control_characters

# The text that follows the count of each category. The keys appear in `act check --json`.
WARNING_MESSAGES = {
    "unpaired": "images have no counterpart in the other modality, and are skipped",
    "damaged": "images are corrupt, and their training pairs are skipped",
    "damaged_videos": "videos are corrupt, and their lost frames are skipped",
    "uncalibrated_videos": "videos need a 'homography' for their frame sizes, and are skipped",
    "other_lenses": "files are of a lens or a format that is not used, and are skipped",
    "other_videos": "videos are outside 'rgb' and 'ir': check their directory separately",
    "unlisted": "pairs are in no split, and are skipped",
    "held_out": "unlabelled pairs are in an evaluation flight or segment, and are not trained on",
    "leaking_frames": "video frames are next to an evaluation frame, and are not trained on",
    "copies": "training pairs are copies of an evaluation pair, and are not trained on",
    "seen": "validation pairs are trained on by this run or its --init, and are not evaluated",
    "resumed": "pairs stay in this resumed run's training split, but a new run would omit them",
    "unmatched_labels": "label files or entries match no pair",
    "unmatched_boxes": "boxes are in those entries, and are not used",
    "unfinished": "pairs have labels but are not on the 'labelled' list, and count as unlabelled",
    "similar_names": "class names resemble a more frequent one: if they are typos, set 'classes'",
    "misspelt": "objects have a misspelt class, which is corrected",
    "no_geometry": "objects have no outline, and are skipped",
    "incomplete": "pairs have objects without corners, and count as unlabelled",
    "degenerate": "boxes have no area, and become ignored regions",
    "upright": "boxes are axis-aligned, because their file gives no angle",
    "outside": "boxes have their centre outside the overlap of the cameras, and are ignored",
    "near_duplicates": "evaluation pairs are near-duplicates of a pair in another split",
    "lone_frames": "IR frames have no RGB frame at their timestamp, and are skipped",
    "unpredicted": "pairs have no predictions, and count as having no detections",
    "bad_fit": "pairs are misaligned: `act check` shows them, and looks for a homography",
    "varying_offsets": "pairs have offsets that vary by pair, as from shutter lag or parallax, "
    "which no homography can remove",
    "lens_distortion": "pairs have lens distortion, which the estimated homography corrects",
}
_MAX_PRINTED_MESSAGES = 200
_MAX_PRINTED_LOCATIONS = 25  # for each message


class IssueCollector:
    """A collection of errors and warnings, so that all of them can be reported together.

    A location is a path, a path with a line number, or a stem.

    Attributes:
        errors: For each error message, the ordered set of its locations.
        warnings: For each key of `WARNING_MESSAGES`, the ordered set of its locations.
        counts: For each key of `WARNING_MESSAGES`, the number of occurrences.
    """

    def __init__(self) -> None:
        self.errors: dict[str, dict[str, None]] = defaultdict(dict)
        self.warnings: dict[str, dict[str, None]] = defaultdict(dict)
        self.counts: Counter[str] = Counter()

    def add_error(self, location: str, message: str) -> None:
        """Record an error at `location`."""
        self.errors[message][location] = None

    def add_error_once(self, location: str, message: str) -> None:
        """Record only the first location of an error that one setting resolves for all files."""
        self.errors.setdefault(message, {location: None})

    def add_warning(
        self, category: str, locations: Iterable[str], count: int | None = None
    ) -> None:
        """Record occurrences of a warning.

        Args:
            category: A key of `WARNING_MESSAGES`.
            locations: Where it occurs. A repeated location counts once.
            count: The number of occurrences, if `locations` are only examples.
        """
        recorded = self.warnings[category]
        previous_count = len(recorded)
        recorded.update(dict.fromkeys(locations))
        self.counts[category] += len(recorded) - previous_count if count is None else count

    def remove_warning(self, category: str) -> None:
        """Discard all occurrences of a warning."""
        self.warnings.pop(category, None)
        self.counts.pop(category, None)

    def format_warnings(self, examples: int = 2) -> Iterator[str]:
        """Yield a line for each category that occurred, with up to `examples` locations."""
        for category, message in WARNING_MESSAGES.items():
            if count := self.counts[category]:
                line = f"{count:,} {message}"
                if locations := list(self.warnings[category])[:examples]:
                    ellipsis = "; ..." if count > len(locations) else ""
                    line += f" ({'; '.join(locations)}{ellipsis})"
                yield escape_control_characters(line)

    def format_errors(self) -> Iterator[str]:
        """Yield a line for each error, up to a limit of messages and of locations for each."""
        for message, locations in list(self.errors.items())[:_MAX_PRINTED_MESSAGES]:
            for location in list(locations)[:_MAX_PRINTED_LOCATIONS]:
                yield escape_control_characters(f"{location}: {message}")
            if len(locations) > _MAX_PRINTED_LOCATIONS:
                yield f"... and {len(locations) - _MAX_PRINTED_LOCATIONS:,} more with this error"

    def raise_if_errors(
        self, truncation_hint: str = " (`act check --json` lists them all)"
    ) -> None:
        """Raise the errors as one `InputError`, with `truncation_hint` if it omits some."""
        error_count = sum(map(len, self.errors.values()))
        lines = list(self.format_errors())
        if error_count == 1:
            raise InputError(lines[0])
        if error_count:
            hint = truncation_hint if error_count > len(lines) else ""
            heading = f"{error_count:,} errors in the data{hint}:"
            raise AggregateInputError("\n  ".join([heading, *lines]))
