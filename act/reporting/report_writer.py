"""The consumer of a flight's records that writes report.html."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from act.errors import escape_control_characters
from act.mapping import projection
from act.mapping.flight_map import FlightMap
from act.reporting.gallery import Crop, Gallery, encode_crop
from act.reporting.plan import PLAN_WIDTH, Mark, Plan, build_plan
from act.runtime.filesystem import write_file
from act.structures.flight_records import CountRow, FlightSummary, FrameRecord, TrackRecord
from act.version import __version__
from act.visualization.boxes import format_class_colour

REPORT_FILE_NAME = "report.html"
_FIGURE_COUNT = 12  # for each class
_MAX_PLAN_COUNT = 20
_MEASURE_TITLES = dict.fromkeys(("max_occupancy", "max_total_occupancy"), "most at one time")


class _Figure(NamedTuple):
    """A crop as a data URL, and the mark of its vehicle if that is on a plan."""

    crop: Crop
    url: str
    score: float
    mark: Mark | None


class _ClassSection(NamedTuple):
    """The totals and the figures of one class.

    Attributes:
        counts: Its tracks, its distinct vehicles in stills, and its detections in stills that
            have no position.
    """

    name: str
    colour: str
    counts: tuple[int, int, int]
    figures: list[_Figure]


def _pivot_counts(rows: Sequence[CountRow]) -> dict[tuple[str, str, str], dict[str, float]]:
    """Return the counts of lines and zones, by source, region and measure, and then by class.

    The class "" has the value for all classes, where that is not their sum.
    """
    table: defaultdict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for row in rows:
        if row.region:
            measure = _MEASURE_TITLES.get(row.measure, row.measure.replace("_", " "))
            table[row.source, row.region, measure][row.class_name] = row.value
    return table


def _render_template(**context: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("act.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = escape_control_characters
    return environment.get_template("report.html").render(context)


class ReportWriter:
    """Collects crops, and writes the report when it is closed.

    Args:
        output_directory: Receives the file.
        class_names: The model's classes.
        flight_map: The result of a `MapWriter` that is closed before this writer.
    """

    def __init__(
        self, output_directory: Path, class_names: Sequence[str], flight_map: FlightMap
    ) -> None:
        self.path = output_directory / REPORT_FILE_NAME
        self.class_names = class_names
        self.flight_map = flight_map
        self._gallery = Gallery(len(class_names))
        self._camera_names: list[str] = []

    def write_frame(self, record: FrameRecord) -> None:
        """Offer the detections of one frame to the gallery."""
        usable_names = [name for name, camera in record.cameras.items() if camera.is_usable]
        self._camera_names = max(self._camera_names, usable_names, key=len)
        self._gallery.add_frame(record)

    def write_tracks(self, source: str, tracks: Sequence[TrackRecord]) -> None:
        """Update the crops of finished tracks."""
        self._gallery.finish_tracks(source, tracks)

    def _select_figures(self, plans: Sequence[Plan]) -> dict[int, list[_Figure]]:
        """Return the best crops of distinct vehicles, by class index."""
        # A track is identified by its id, and a vehicle in stills by its value.
        marks = {
            mark.vehicle.track_id or mark.vehicle: mark for plan in plans for mark in plan.marks
        }
        figures: defaultdict[int, list[_Figure]] = defaultdict(list)
        shown_vehicles = set()
        for crop in self._gallery.iter_crops():
            class_index, score, mark = crop.class_index, crop.score, None
            if crop.timestamp is not None:
                mark = marks.get(crop.object_id)
            elif vehicle := self.flight_map.still_vehicles.get(crop.source, {}).get(crop.object_id):
                if vehicle in shown_vehicles:
                    continue
                shown_vehicles.add(vehicle)
                class_index, score, mark = vehicle.class_index, vehicle.score, marks.get(vehicle)
            if len(figures[class_index]) < _FIGURE_COUNT:
                figures[class_index].append(
                    _Figure(crop, encode_crop(crop, class_index), score, mark)
                )
        for class_figures in figures.values():
            class_figures.sort(key=lambda figure: -figure.score)
        return figures

    def close(self, summary: FlightSummary) -> None:
        """Write the report, unless no frame was processed."""
        if not self._camera_names:
            return
        flight_map = self.flight_map
        sites = sorted(flight_map.sites, key=lambda site: -site.vehicles.total_count)
        plans = [build_plan(site) for site in sites[:_MAX_PLAN_COUNT]]
        figures = self._select_figures(plans)
        counters = (
            summary.track_counts,
            flight_map.still_vehicle_counts,
            flight_map.unlocated_counts,
        )
        sections = [
            _ClassSection(
                name,
                format_class_colour(index),
                (counters[0][index], counters[1][index], counters[2][index]),
                figures[index],
            )
            for index, name in enumerate(self.class_names)
        ]
        page = _render_template(
            summary=summary,
            flight_map=flight_map,
            classes=sections,
            totals=[counter.total() for counter in counters],
            region_counts=_pivot_counts(summary.counts),
            plans=plans,
            plan_width=PLAN_WIDTH,
            camera_names=self._camera_names,
            assumed=projection,
            version=__version__,
        )
        write_file(self.path, page.encode())
