"""detections.csv, tracks.csv, events.csv and counts.csv, which are written as results arrive."""

import csv
from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from act.formats.csv_files import build_csv_file, escape_csv_text, format_csv_rows
from act.runtime.filesystem import write_atomically
from act.structures.flight_records import CountRow, FrameRecord, TrackRecord

if TYPE_CHECKING:
    from act.tracking.counting import RegionEvent

_DETECTION_COLUMNS = (
    *("source", "frame", "time", "track_id", "class", "score"),
    *("x", "y", "length", "width", "angle"),
)
_TRACK_COLUMNS = (
    *("source", "track_id", "class", "score", "detections"),
    *("first_frame", "last_frame", "first_time", "last_time"),
)
_EVENT_COLUMNS = "source", "region", "event", "time", "track_id", "class"
_COUNT_COLUMNS = "source", "region", "measure", "class", "count"
_DIGIT_COUNT = 4  # of times and scores


def _format_cells(*cells: object) -> str:
    """Return `cells` as the start of a CSV row, with a final comma."""
    return format_csv_rows([(*cells, None)]).decode().removesuffix("\n")


class FlightTables:
    """The CSV files in `output_directory`, for a model with the classes `class_names`."""

    def __init__(self, output_directory: Path, class_names: Sequence[str]) -> None:
        self.class_names = class_names
        self._class_cells = [_format_cells(name) for name in class_names]
        self._detections = build_csv_file(output_directory / "detections.csv", _DETECTION_COLUMNS)
        self._tracks = build_csv_file(output_directory / "tracks.csv", _TRACK_COLUMNS)
        self._events = build_csv_file(output_directory / "events.csv", _EVENT_COLUMNS)
        self._counts = build_csv_file(output_directory / "counts.csv", _COUNT_COLUMNS)
        self._final_classes = array("h")  # by track id; -1 unless the track is confirmed

    def get_final_class(self, track_id: int) -> str | None:
        """Return the class of a finished track, or None unless it is confirmed."""
        if track_id < len(self._final_classes) and self._final_classes[track_id] >= 0:
            return self.class_names[self._final_classes[track_id]]
        return None

    def write_detections(self, record: FrameRecord, modality: str) -> None:
        """Append the detections of `record`, in the pixels of the camera `modality`."""
        boxes = record.cameras[modality].to_camera(record.boxes) * (1, 1, 1, 1, 180 / np.pi)
        time = record.timestamp and round(record.timestamp, _DIGIT_COUNT)
        prefix = _format_cells(record.source, record.frame_index, time)
        track_ids = [0] * len(boxes) if record.track_ids is None else record.track_ids.tolist()
        columns = track_ids, record.classes.tolist(), record.scores.tolist(), *boxes.T.tolist()
        lines = [  # this is faster than the csv module
            f"{prefix}{track_id or ''},{self._class_cells[class_index]}{score:.4f},"
            f"{x:.1f},{y:.1f},{length:.1f},{width:.1f},{degrees:.1f}\n"
            for track_id, class_index, score, x, y, length, width, degrees in zip(
                *columns, strict=True
            )
        ]
        self._detections.append_record("".join(lines).encode())

    def write_tracks(self, source: str, tracks: Iterable[TrackRecord]) -> None:
        """Append the confirmed ones of the finished `tracks`."""
        rows = []
        for track in tracks:
            if track.is_confirmed:
                self._final_classes.extend([-1] * (track.track_id + 1 - len(self._final_classes)))
                self._final_classes[track.track_id] = track.class_index
                numbers = (round(number, _DIGIT_COUNT) for number in track[2:-1])
                rows.append((source, track.track_id, self.class_names[track.class_index], *numbers))
        self._tracks.append_record(format_csv_rows(rows))

    def write_events(self, source: str, events: Iterable["RegionEvent"]) -> None:
        """Append the events of finished tracks."""
        rows = (
            (source, region, event, round(time, _DIGIT_COUNT), track.track_id, class_name)
            for region, event, time, track in events
            for class_name in [self.class_names[track.class_index]]
        )
        self._events.append_record(format_csv_rows(rows))

    def write_counts(self, rows: Iterable[CountRow]) -> None:
        """Append the counts of a video."""
        self._counts.append_record(format_csv_rows(rows))

    def apply_final_classes(self) -> None:
        """Rewrite detections.csv with each track's final class, and without unconfirmed ids."""
        path = self._detections.path
        id_index, class_index = map(_DETECTION_COLUMNS.index, ("track_id", "class"))
        with (
            write_atomically(path) as temporary_path,
            path.open(encoding="utf-8", newline="") as source,
            temporary_path.open("w", encoding="utf-8", newline="") as target,
        ):
            target.write(next(source))
            writer = csv.writer(target, lineterminator="\n")
            for row in csv.reader(source):
                if row[id_index]:
                    if (class_name := self.get_final_class(int(row[id_index]))) is None:
                        row[id_index] = ""
                    else:
                        row[class_index] = escape_csv_text(class_name)
                writer.writerow(row)
