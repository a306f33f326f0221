"""The result of mapping, from which the report and the command's messages are made."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from act.mapping.sites import Site, Vehicle


@dataclass
class FlightMap:
    """Everything that `MapWriter` found. It is complete once the writer is closed.

    Attributes:
        sites: The areas that were flown over.
        still_vehicles: The vehicle of each detection in a still, by source and index. A detection
            without a position has none.
        still_vehicle_counts: The distinct vehicles in stills, by class index.
        unlocated_counts: The detections in stills that have no position, by class index.
        vehicle_count: The vehicles that have a position, in stills and in videos.
        error_sum: The sum of their `Vehicle.error`.
        height_range: The lowest and the highest camera height in metres, if there is a pose.
        time_range: The first and the last capture time, if any is known.
        limitations: Sentences about what the map lacks, without paths or options.
    """

    sites: list[Site] = field(default_factory=list)
    still_vehicles: dict[str, dict[int, Vehicle]] = field(default_factory=dict)
    still_vehicle_counts: Counter[int] = field(default_factory=Counter)
    unlocated_counts: Counter[int] = field(default_factory=Counter)
    vehicle_count: int = 0
    error_sum: float = 0
    height_range: tuple[float, float] | None = None
    time_range: tuple[datetime, datetime] | None = None
    limitations: list[str] = field(default_factory=list)
