"""The outputs that `FlightSink` feeds in addition to its CSV files."""

from collections.abc import Sequence
from pathlib import Path

from act.inference.flights.options import FlightOptions
from act.mapping.map_writer import MapWriter
from act.reporting.report_writer import ReportWriter
from act.structures.flight_records import RecordConsumer


def build_consumers(
    output_directory: Path, class_names: Sequence[str], options: FlightOptions
) -> list[RecordConsumer]:
    """Return the consumers, in the order in which they are called and closed."""
    map_writer = MapWriter(output_directory, class_names, options.mapping)
    if options.no_report:
        return [map_writer]
    return [map_writer, ReportWriter(output_directory, class_names, map_writer.flight_map)]
