"""LabelMe and its extension X-AnyLabeling: a JSON file for each image, in pixels."""

import json
import math
from typing import Any

import msgspec

from act.formats.annotations.base import (
    MODEL_LABEL_TAG,
    AnnotationBuilder,
    ImageAnnotations,
    ImageDetections,
    parse_coordinates,
    parse_difficult_flag,
)
from act.formats.annotations.checksums import CHECKSUM_KEY, compute_polygon_checksum
from act.formats.annotations.json_parser import decode_document, decode_object

_FORMAT_VERSION = "2.4.0"  # X-AnyLabeling replaces it by its own when it saves a file


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    difficult: Any = None
    score: Any = None


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[msgspec.Raw] | None = None
    image_width: Any = None
    image_height: Any = None
    image_path: Any = None
    version: Any = None
    flags: Any = None
    checked: Any = None
    checksum: Any = msgspec.field(default=None, name=CHECKSUM_KEY)  # the tools keep unknown keys


def _add_shape(builder: AnnotationBuilder, shape: _Shape) -> None:
    name = str(shape.label)
    flags = parse_difficult_flag(shape.difficult)
    if isinstance(shape.score, int | float) and 0 <= shape.score <= 1:
        builder.set_score(shape.score)
    shape_type = (shape.shape_type or "polygon").lower()
    coordinates = parse_coordinates([value for point in shape.points for value in point])
    if shape_type in ("rectangle", "mask") and len(shape.points) == 2:
        builder.add_xyxy_box(name, coordinates, flags=flags)
    elif shape_type == "circle" and len(shape.points) == 2:  # the centre, and a point on the circle
        diameter = 2 * math.dist(*shape.points)
        builder.add_box(name, (*coordinates[:2], diameter, diameter, 0), flags)
    else:  # also X-AnyLabeling's "rotation", whose points are the rotated corners
        builder.add_polygon(name, coordinates, flags)


def _is_pre_label(document: _Document, shapes: list[_Shape]) -> bool:
    """Return whether ACT wrote `shapes`, and nobody has marked the image as reviewed."""
    flags = document.flags if isinstance(document.flags, dict) else {}
    if document.checked is True or flags.get(MODEL_LABEL_TAG) is False:
        return False
    if document.checksum is not None:
        polygons = ((shape.label, shape.points) for shape in shapes)
        return document.checksum == compute_polygon_checksum(polygons)
    # ACT 0.4.0 wrote no checksum.
    has_only_scored_shapes = all(shape.score is not None for shape in shapes)
    is_unsaved = document.version == _FORMAT_VERSION
    return MODEL_LABEL_TAG in flags and is_unsaved and has_only_scored_shapes


def parse_labelme(text: str) -> ImageAnnotations | None:
    """Parse a file's text. Return None if it is JSON without the key "shapes"."""
    document = decode_document(text, _Document)
    if document is None or document.shapes is None:
        return None
    builder = AnnotationBuilder("shape", size=[document.image_width, document.image_height])
    builder.annotations.image_path = str(document.image_path or "")
    shapes = []
    for number, raw in enumerate(document.shapes, 1):
        with builder.record_errors(number):
            shapes.append(decode_object(raw, _Shape))
            _add_shape(builder, shapes[-1])
    builder.annotations.is_pre_label = _is_pre_label(document, shapes)
    return builder.build_annotations()


def format_xanylabeling(detections: ImageDetections, image_path: str) -> str:
    """Return the text of one image's file. `image_path` is relative to that file's directory."""
    shapes: list[dict[str, Any]] = [
        dict(
            label=name,
            score=score,
            points=corners,
            group_id=None,
            description=MODEL_LABEL_TAG,
            difficult=False,
            shape_type="rotation",
            direction=box[4] % math.tau,
            flags={},
            attributes={},
        )
        for box, corners, name, score in detections.iter_rows()
    ]
    width, height = detections.size
    document = dict(
        version=_FORMAT_VERSION,
        flags={MODEL_LABEL_TAG: True},
        shapes=shapes,
        imagePath=image_path,
        imageData=None,
        imageHeight=height,
        imageWidth=width,
    )
    checksum = compute_polygon_checksum((shape["label"], shape["points"]) for shape in shapes)
    return json.dumps(document | {CHECKSUM_KEY: checksum}, indent=1)
