"""The consumer of a flight's records that writes detections.geojson."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from act.mapping.flight_map import FlightMap
from act.mapping.geojson import GEOJSON_FILE_NAME, GeoJsonWriter
from act.mapping.ground_tracks import INTERVAL_SECONDS, GroundTracks
from act.mapping.map_warnings import MapWarning, MapWarnings
from act.mapping.options import MapOptions
from act.mapping.poses import NO_TELEMETRY_PROBLEM, PoseReader, PoseResult
from act.mapping.projection import (
    MIN_DEPRESSION,
    compute_view_matrix,
    project_to_ground,
)
from act.mapping.registration import GroundStill
from act.mapping.sites import Site, Vehicle, locate_camera
from act.mapping.still_merging import StillDetections, StillMerger
from act.structures.flight_records import (
    FlightSummary,
    FrameRecord,
    TrackRecord,
    format_class_counts,
)

_MAX_POSITION_STEP = 2  # in metres. With coarser GPS values, a parked vehicle seems to move.
_HORIZON_PROBLEM = f"the ray is less than {MIN_DEPRESSION}° below the horizon"
_ZOOM_PROBLEM = (
    "the digital zoom is assumed to be in addition to the recorded focal length: if lengths are "
    "wrong, give --fov"
)
_ROUNDING_PROBLEM = (
    f"the GPS position is rounded to more than {_MAX_POSITION_STEP} m, so no speed is measured"
)


def _extend_range(value_range: tuple[Any, Any] | None, value: Any) -> tuple[Any, Any] | None:
    if value is None:
        return value_range
    low, high = value_range or (value, value)
    return min(low, value), max(high, value)


class MapWriter:
    """Projects detections on to the ground, and writes each vehicle once.

    A track is written soon after it ends, and the vehicles of stills when the writer is closed.

    Attributes:
        flight_map: The result, for the report.
    """

    def __init__(
        self, output_directory: Path, class_names: Sequence[str], options: MapOptions
    ) -> None:
        self.class_names = class_names
        self.flight_map = FlightMap()
        self._poses = PoseReader(options)
        self._geojson = GeoJsonWriter(output_directory, class_names)
        self._mergers: defaultdict[Site, StillMerger] = defaultdict(StillMerger)
        self._tracks: defaultdict[Site, GroundTracks] = defaultdict(GroundTracks)
        self._finished_tracks: list[TrackRecord] = []
        self._video = ""
        self._interval = 0
        self._warnings = MapWarnings()

    def _write_vehicles(self, site: Site, vehicles: Sequence[Vehicle]) -> None:
        self._geojson.write_vehicles(site, vehicles)
        self.flight_map.vehicle_count += len(vehicles)
        for vehicle in vehicles:
            self.flight_map.error_sum += vehicle.error
            site.vehicles.append(vehicle)

    def _end_interval(self) -> None:
        """Write the tracks that finished in the current interval of the video."""
        for site, tracks in self._tracks.items():
            tracks.end_interval()
            vehicles = [
                vehicle
                for track in self._finished_tracks
                if (vehicle := tracks.pop_vehicle(self._video, track)) and track.is_confirmed
            ]
            if vehicles:
                self._write_vehicles(site, vehicles)
        self._finished_tracks.clear()

    def _advance_video(self, video: str, timestamp: float) -> None:
        interval = int(timestamp // INTERVAL_SECONDS)
        if (video, interval) != (self._video, self._interval):
            self._end_interval()
        if video != self._video:
            self._tracks.clear()
            self._poses.close_files()
        self._video, self._interval = video, interval

    def _add_still(
        self,
        record: FrameRecord,
        site: Site,
        still: GroundStill,
        indices: np.ndarray,
        time: datetime | None,
    ) -> None:
        seconds = (time - datetime.min).total_seconds() if time else math.nan
        detections = StillDetections(
            record.source, indices, record.classes[indices], record.scores[indices], seconds
        )
        self._mergers[site].add_still(still, detections)

    def _map_detections(self, record: FrameRecord, result: PoseResult) -> np.ndarray:
        """Extend the flight path, and return the indices of the detections that get a position."""
        is_still = record.timestamp is None
        noun = "still" if is_still else "video frame"
        pose, camera, flight_map = result.pose, result.camera, self.flight_map
        if result.position:
            site, nadir = locate_camera(flight_map.sites, result.position)
            site.flight_paths["" if is_still else record.source].append(nadir)
        if not (pose and camera):
            self._warnings.add_warning(MapWarning(noun, result.problem), result.location)
            return np.zeros(0, int)
        flight_map.height_range = _extend_range(flight_map.height_range, pose.height)
        flight_map.time_range = _extend_range(flight_map.time_range, result.capture_time)
        boxes, indices = project_to_ground(
            camera.to_camera(record.boxes), pose, nadir, camera.undistort
        )
        is_coarse = not is_still and pose.position_step > _MAX_POSITION_STEP
        for warning, count in (
            (MapWarning("detection", _HORIZON_PROBLEM), len(record.boxes) - len(indices)),
            (MapWarning(noun, _ZOOM_PROBLEM, is_on_map=True), result.is_zoomed),
            (MapWarning(noun, _ROUNDING_PROBLEM, is_on_map=True), is_coarse),
        ):
            self._warnings.add_warning(warning, result.location, count)
        if record.timestamp is not None and record.track_ids is not None:
            track_ids = record.track_ids[indices]
            self._tracks[site].add_frame(track_ids, boxes, record.timestamp, not is_coarse)
        elif len(indices):
            still = GroundStill(boxes, compute_view_matrix(pose, nadir))
            self._add_still(record, site, still, indices, result.capture_time)
        return indices

    def write_frame(self, record: FrameRecord) -> None:
        """Project the detections of one frame."""
        if record.timestamp is not None:
            self._advance_video(record.source, record.timestamp)
        indices = self._map_detections(record, self._poses.read_pose(record.cameras))
        if record.timestamp is None:
            self.flight_map.unlocated_counts.update(np.delete(record.classes, indices).tolist())

    def write_tracks(self, source: str, tracks: Sequence[TrackRecord]) -> None:
        """Queue finished tracks, until the interval that has their last frames ends."""
        self._finished_tracks += tracks

    def _iter_totals(self) -> Iterator[str]:
        flight_map = self.flight_map
        for title, counts in (
            ("Distinct vehicles in stills", flight_map.still_vehicle_counts),
            ("Detections in stills without a position", flight_map.unlocated_counts),
        ):
            if counts:
                named_counts = {name: counts[index] for index, name in enumerate(self.class_names)}
                yield f"{title}: {format_class_counts(named_counts)}"
        if count := flight_map.vehicle_count:
            yield (
                f"Vehicles in {GEOJSON_FILE_NAME}: {count:,}, with an expected position error of "
                f"{flight_map.error_sum / count:.0f} m"
            )

    def close(self, summary: FlightSummary) -> None:
        """Write the remaining vehicles, and complete `flight_map` and `summary.messages`."""
        flight_map = self.flight_map
        self._poses.close_files()
        self._end_interval()
        for site, merger in self._mergers.items():
            vehicles, vehicles_by_source = merger.build_vehicles()
            flight_map.still_vehicles |= vehicles_by_source
            flight_map.still_vehicle_counts.update(vehicle.class_index for vehicle in vehicles)
            self._write_vehicles(site, vehicles)
        if flight_map.height_range:  # a flight without vehicles has an empty map
            self._write_vehicles(flight_map.sites[0], [])
        summary.messages += self._iter_totals()
        if self._warnings.problems == {NO_TELEMETRY_PROBLEM} and not flight_map.sites:
            summary.messages.append(f"There is no map, as {NO_TELEMETRY_PROBLEM}")
        else:
            summary.messages += self._warnings.iter_messages()
            flight_map.limitations += self._warnings.iter_limitations()
