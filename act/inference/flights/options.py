"""The options of `act predict` for tracks, counts, the map and the report."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated

from cyclopts import Parameter, validators

from act.errors import InputError
from act.mapping.options import MapOptions
from act.tracking.regions import Region, RegionKind, parse_region


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FlightOptions:
    """The options for a flight. Each attribute is a command-line option.

    Attributes:
        line: Count the vehicles that cross NAME=X1,Y1,X2,Y2, in pixels of the first video frame.
            It stays on the ground when the camera moves. Repeat the option for more lines.
        zone: Count the vehicles in the polygon NAME=X1,Y1,X2,Y2,X3,Y3,..., likewise.
        no_report: Do not write report.html.
        duration: Stop a live stream after this many seconds (default: at Ctrl-C).
        print_json: Print the JSON line of each video frame as it comes, and all else to stderr.
    """

    line: tuple[str, ...] = ()
    zone: tuple[str, ...] = ()
    no_report: bool = False
    mapping: MapOptions = field(default_factory=MapOptions)
    duration: Annotated[float | None, Parameter(validator=validators.Number(gt=0))] = None
    print_json: bool = False

    def parse_regions(self) -> list[Region]:
        """Return the lines and then the zones, or raise an `InputError`."""
        texts: dict[RegionKind, tuple[str, ...]] = {"line": self.line, "zone": self.zone}
        regions = [
            parse_region(kind, text, f"{kind}_{number}")
            for kind in texts
            for number, text in enumerate(texts[kind], 1)
        ]
        for name, count in Counter(region.name for region in regions).items():
            if count > 1:
                raise InputError(f"{count} lines or zones are named '{name}': rename one")
        return regions


DEFAULT_FLIGHT_OPTIONS = FlightOptions()
