"""Label Studio's JSON: an array of tasks, with coordinates in percent of the image size."""

import cmath
import math
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qs, quote, unquote

import msgspec
from lxml import etree

from act.errors import InputError, escape_control_characters
from act.formats.annotations.base import (
    AXIS_ALIGNED,
    MODEL_LABEL_TAG,
    AnnotationBuilder,
    ImageAnnotations,
    ImageDetections,
    parse_coordinates,
)
from act.formats.annotations.json_parser import convert_object
from act.formats.images import IMAGE_SUFFIXES
from act.structures.size import Size

# The result types of regions whose class is a further result, of the type "labels".
_SHAPE_TYPES = ("rectangle", "polygon", "ellipse", "keypoint", "brush")
_IMAGE_KEYS = "image", "partner"  # in a task's data, and as names of <Image> tags
_CONTROL_NAME = "label"


class _Polygon(msgspec.Struct):
    points: list[tuple[float, float]]


class _Result(msgspec.Struct):
    type: str
    id: Any = None
    to_name: str = ""
    original_width: Any = None
    original_height: Any = None
    value: dict[str, Any] = {}


class _Annotation(msgspec.Struct):
    result: list[_Result] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation]


def _get_image_path(url: str) -> str:
    """Return the path in an image's URL. That of a local file is the query parameter `d`."""
    path, _, query = url.partition("?")
    return parse_qs(query).get("d", [unquote(path)])[0]


def _find_image_name(task: _Task, regions: list[_Result]) -> str:
    """Return the path of the annotated image. A task may also show the pair's other image."""
    urls = {key: value for key, value in task.data.items() if isinstance(value, str)}
    paths = {
        key: path
        for key, url in urls.items()
        if (path := _get_image_path(url)).lower().endswith(IMAGE_SUFFIXES)
    }
    targets = {region.to_name for region in regions}
    if len(targets) == 1 and targets <= paths.keys():
        return paths[targets.pop()]
    if len(paths) == 1 or (paths and not regions):
        return next(iter(paths.values()))
    raise InputError(
        f"a task with the data keys {list(task.data)} has no single annotated image: draw on one "
        "image, and give its <Image> tag the name of its key"
    )


def _add_region(builder: AnnotationBuilder, region: _Result, name: str | None, size: Size) -> None:
    value = region.value
    x_scale, y_scale = size[0] / 100, size[1] / 100
    if "points" in value:
        points = convert_object(value, _Polygon).points
        coordinates = [number for x, y in points for number in (x * x_scale, y * y_scale)]
        builder.add_polygon(name, parse_coordinates(coordinates))
        return
    if "x" not in value:
        raise ValueError(f"'{region.type}' is not supported: draw a rectangle or a polygon")
    x, y, degrees = parse_coordinates([value["x"], value.get("y"), value.get("rotation") or 0])
    x, y = x * x_scale, y * y_scale
    if "radiusX" in value:
        radius_x, radius_y = parse_coordinates([value["radiusX"], value.get("radiusY")])
        builder.add_box(name, (x, y, 2 * radius_x * x_scale, 2 * radius_y * y_scale, degrees))
    elif "height" in value:  # a rectangle, which is rotated about its first corner
        width, height = parse_coordinates([value.get("width"), value["height"]])
        width, height = width * x_scale, height * y_scale
        offset = complex(width, height) / 2 * cmath.rect(1, math.radians(degrees))
        box = (x + offset.real, y + offset.imag, width, height, degrees)
        builder.add_box(name, box, 0 if degrees else AXIS_ALIGNED)
    else:
        builder.add_polygon(name, [x, y])


def _get_class_name(region: _Result) -> str | None:
    names = region.value.get(region.type)
    if not isinstance(names, list) or not names:
        return None
    if len(names) > 1:
        raise ValueError(f"the region has {len(names)} classes: keep one")
    return str(names[0])


def _parse_task(task: _Task, annotations: list[_Annotation]) -> ImageAnnotations:
    results = annotations[0].result
    regions = [result for result in results if result.type.endswith("labels")]
    labelled_ids = [region.id for region in regions]
    regions += [
        result
        for result in results
        if result.type in _SHAPE_TYPES and result.id not in labelled_ids
    ]
    size = [regions[0].original_width, regions[0].original_height] if regions else []
    builder = AnnotationBuilder("region", _find_image_name(task, regions), size)
    builder.annotations.is_submitted = True
    if len(annotations) > 1:
        with builder.record_errors(0):
            raise ValueError(f"the task has {len(annotations)} annotations: delete all but one")
    for number, region in enumerate(regions, 1):
        with builder.record_errors(number):
            if builder.annotations.size is None:
                raise ValueError("'original_width' or 'original_height' is missing: add the size")
            _add_region(builder, region, _get_class_name(region), builder.annotations.size)
    return builder.build_annotations()


def parse_label_studio(text: str) -> list[ImageAnnotations]:
    """Parse each task of a file's text that has a submitted annotation. Other JSON has no tasks.

    Skipped tasks, drafts and a model's predictions are not annotations.
    """
    try:
        entries = msgspec.json.decode(text, type=list[dict[str, msgspec.Raw]])
    except msgspec.ValidationError:
        return []
    if any("annotation_id" in entry for entry in entries):
        raise InputError("the file is Label Studio's JSON-MIN: export the project as JSON")
    if not any({"data", "annotations"} <= entry.keys() for entry in entries):
        return []
    try:
        tasks = msgspec.json.decode(text, type=list[_Task], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(
            f"the file is not valid Label Studio JSON ({error}): export it again"
        ) from None
    images = []
    for task in tasks:
        submitted = [annotation for annotation in task.annotations if not annotation.was_cancelled]
        accepted = [annotation for annotation in submitted if annotation.ground_truth]
        if submitted:
            images.append(_parse_task(task, accepted or submitted))
    return images


def format_interface(classes: Sequence[str], colours: Sequence[str], has_partner: bool) -> bytes:
    """Return the labelling interface of a project whose tasks are from `build_task`."""
    view = etree.Element("View")
    control = etree.SubElement(
        view, "RectangleLabels", name=_CONTROL_NAME, toName=_IMAGE_KEYS[0], canRotate="true"
    )
    for name, colour in zip(classes, colours, strict=True):
        etree.SubElement(control, "Label", value=escape_control_characters(name), background=colour)
    row = etree.SubElement(view, "View", style="display: flex; gap: 8px")
    for key in _IMAGE_KEYS[: 1 + has_partner]:
        cell = etree.SubElement(row, "View", style="flex: 1")
        etree.SubElement(cell, "Image", name=key, value=f"${key}", zoom="true", zoomControl="true")
    return etree.tostring(view, encoding="utf-8", pretty_print=True)


def _build_results(detections: ImageDetections) -> list[dict[str, Any]]:
    image_width, image_height = detections.size
    results = []
    for index, (box, _, name, score) in enumerate(detections.iter_rows()):
        x, y, width, height, angle = box
        corner = complex(x, y) - complex(width, height) / 2 * cmath.rect(1, angle)
        value = dict(
            x=100 * corner.real / image_width,
            y=100 * corner.imag / image_height,
            width=100 * width / image_width,
            height=100 * height / image_height,
            rotation=math.degrees(angle) % 360,
            rectanglelabels=[escape_control_characters(name)],
        )
        results.append(
            dict(
                id=f"box{index}",
                type="rectanglelabels",
                from_name=_CONTROL_NAME,
                to_name=_IMAGE_KEYS[0],
                original_width=image_width,
                original_height=image_height,
                image_rotation=0,
                score=score,
                value=value,
            )
        )
    return results


def build_task(paths: Sequence[str], detections: ImageDetections | None) -> dict[str, Any]:
    """Build a task to import.

    Args:
        paths: The image to label, and any partner, relative to the document root of local files.
        detections: The pre-labels. They are a prediction, which is no annotation until submitted.
    """
    urls = (f"/data/local-files/?d={quote(path, errors='surrogateescape')}" for path in paths)
    task: dict[str, Any] = dict(data=dict(zip(_IMAGE_KEYS, urls, strict=False)))
    if detections is not None:
        task["predictions"] = [
            dict(model_version=MODEL_LABEL_TAG, result=_build_results(detections))
        ]
    return task
