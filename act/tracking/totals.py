"""The totals that `act predict` prints."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from act.structures.flight_records import CountRow, format_class_counts


def format_totals(rows: Iterable[CountRow]) -> Iterator[str]:
    """Yield a line for the vehicles of all videos, and for each measure of each region."""
    totals: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in rows:
        counts = totals[row.region, row.measure]
        if row.measure == "max_total_occupancy":
            counts[""] = max(counts[""], int(row.value))
        else:
            counts[row.class_name] += int(row.value)
    for (region, measure), counts in totals.items():
        if not region:
            yield f"Vehicles in video: {format_class_counts(counts)}"
        elif measure == "max_total_occupancy":
            yield f"{region}, most at one time: {counts['']:,}"
        elif measure != "max_occupancy":
            yield f"{region}, {measure.replace('_', ' ')}: {format_class_counts(counts)}"
