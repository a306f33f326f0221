"""The JSON Lines file that `act predict` writes for a video: a line for each frame, in pixels."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from act.errors import InputError
from act.formats.annotations.base import (
    AnnotationBuilder,
    ImageAnnotations,
    ImageDetections,
    parse_coordinates,
)
from act.formats.annotations.checksums import CHECKSUM_KEY, compute_polygon_checksum
from act.formats.limits import MAX_TREE_BYTES
from act.formats.text_files import read_text
from act.runtime.filesystem import write_atomically


class _Detection(msgspec.Struct, rename={"class_name": "class"}):
    class_name: str
    score: float
    corners: list[tuple[float, float]]


class _FrameRecord(msgspec.Struct):
    image: str
    size: tuple[int, int]
    detections: list[_Detection]
    checksum: str | None = msgspec.field(default=None, name=CHECKSUM_KEY)  # None in ACT 0.4.0


def _convert_record(record: _FrameRecord) -> ImageAnnotations:
    builder = AnnotationBuilder("detection", record.image, record.size)
    for number, detection in enumerate(record.detections, 1):
        with builder.record_errors(number):
            builder.set_score(detection.score)
            corners = parse_coordinates([value for corner in detection.corners for value in corner])
            builder.add_polygon(detection.class_name, corners)
    polygons = ((detection.class_name, detection.corners) for detection in record.detections)
    builder.annotations.is_pre_label = record.checksum in (None, compute_polygon_checksum(polygons))
    return builder.build_annotations()


def read_json_lines(path: str) -> list[ImageAnnotations]:
    """Read the detections of each frame. A JSON Lines file of another schema has no frames."""
    text = read_text(path, MAX_TREE_BYTES)
    if '"detections"' not in text:
        return []
    decoder = msgspec.json.Decoder(_FrameRecord, strict=False)
    annotations = []
    for number, line in enumerate(filter(str.strip, text.splitlines()), 1):
        try:
            record = decoder.decode(line)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"frame {number} is corrupt ({error}): remove its line") from None
        annotations.append(_convert_record(record))
    return annotations


def _compute_checksum(objects: list[dict[str, Any]]) -> str:
    return compute_polygon_checksum((entry["class"], entry["corners"]) for entry in objects)


def format_json_line(
    detections: ImageDetections, track_ids: Sequence[int] | None = None, **metadata: Any
) -> str:
    """Return one frame's line. `metadata` gives its first keys, among them `image`.

    Each detection gets its element of `track_ids`, in which 0 means no track.
    """
    objects: list[dict[str, Any]] = [
        {"class": name, "score": score, "corners": corners}
        for _, corners, name, score in detections.iter_rows()
    ]
    for entry, track_id in zip(objects, track_ids or (), strict=False):
        entry["track_id"] = track_id or None
    record = dict(metadata, size=detections.size, detections=objects)
    return json.dumps(record | {CHECKSUM_KEY: _compute_checksum(objects)}) + "\n"


def _apply_classes_to_line(line: bytes, get_class: Callable[[int], str | None]) -> bytes:
    # msgspec is much faster than json, but rejects the surrogates of an undecodable file name.
    metadata, key, tail = line.partition(b'"detections"')
    record = msgspec.json.decode(b"{" + key + tail)
    has_changed = False
    for entry in record["detections"]:
        if entry["track_id"] and (name := get_class(entry["track_id"])) != entry["class"]:
            entry.update({"track_id": None} if name is None else {"class": name})
            has_changed = True
    if not has_changed:
        return line
    record[CHECKSUM_KEY] = _compute_checksum(record["detections"])
    return metadata + msgspec.json.format(msgspec.json.encode(record), indent=0)[1:] + b"\n"


def apply_track_classes(path: Path, get_class: Callable[[int], str | None]) -> None:
    """Rewrite a file of `format_json_line` with the class that `get_class` gives each track id.

    If that is None, the detection keeps its class and loses its track id.
    """
    with (
        write_atomically(path) as temporary_path,
        path.open("rb") as source,
        temporary_path.open("wb") as target,
    ):
        target.writelines(_apply_classes_to_line(line, get_class) for line in source)
