"""detections.geojson: a point for each vehicle, in WGS 84 (RFC 7946)."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from act.errors import escape_control_characters
from act.mapping.sites import Site, Vehicle
from act.runtime.filesystem import RecordFile

GEOJSON_FILE_NAME = "detections.geojson"
_HEADER = b'{"type": "FeatureCollection", "features": ['
_FOOTER = b"\n]}\n"


class GeoJsonWriter:
    """Streams vehicles to a file that is valid after every call."""

    def __init__(self, output_directory: Path, class_names: Sequence[str]) -> None:
        self.class_names = class_names
        self.feature_count = 0
        self._file = RecordFile(output_directory / GEOJSON_FILE_NAME, _HEADER, _FOOTER)

    def _format_feature(self, vehicle: Vehicle, latitude: float, longitude: float) -> str:
        properties: dict[str, object] = {
            "class": self.class_names[vehicle.class_index],
            "score": round(vehicle.score, 4),
            "length": round(abs(vehicle.axis), 2),
            "width": round(vehicle.width, 2),
            "heading": vehicle.heading,
            "error": round(vehicle.error, 1),
            "source": escape_control_characters(vehicle.source),
            "detections": vehicle.detection_count,
        }
        if vehicle.time is not None:  # GDAL would read a field that is always null as text
            speed = None if vehicle.speed is None else round(vehicle.speed, 2)
            properties |= dict(track_id=vehicle.track_id, time=round(vehicle.time, 2), speed=speed)
        geometry = dict(type="Point", coordinates=[round(longitude, 7), round(latitude, 7)])
        return json.dumps(dict(type="Feature", geometry=geometry, properties=properties))

    def write_vehicles(self, site: Site, vehicles: Sequence[Vehicle]) -> None:
        """Append `vehicles`. The first call creates the file, even if it has none."""
        centres = np.array([vehicle.centre for vehicle in vehicles])
        positions = site.to_geodetic(centres) if vehicles else []
        lines = (
            ("," if index else "") + "\n" + self._format_feature(vehicle, *position)
            for index, (vehicle, position) in enumerate(
                zip(vehicles, positions, strict=True), self.feature_count
            )
        )
        self._file.append_record("".join(lines).encode())
        self.feature_count += len(vehicles)
