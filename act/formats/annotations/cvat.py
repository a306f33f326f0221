"""CVAT for images 1.1: one XML file for all images of a task, in pixels and degrees."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from lxml import etree

from act.errors import InputError, escape_control_characters
from act.formats.annotations.base import (
    MODEL_LABEL_TAG,
    AnnotationBuilder,
    ImageAnnotations,
    ImageDetections,
    format_score,
    parse_coordinates,
)
from act.formats.annotations.checksums import CHECKSUM_KEY, compute_checksum
from act.formats.annotations.masks import compute_mask_box
from act.formats.annotations.xml_parser import (
    Element,
    get_attributes,
    get_children,
    normalise_tag,
    parse_named_coordinates,
)

CVAT_FOOTER = b"</annotations>\n"

# A user-defined attribute named "score" may hold anything. Only a number from 0 to 1 is a score.
_SCORE = re.compile(r"0(\.\d*)?|1(\.0*)?")


def _add_shape(builder: AnnotationBuilder, shape: Element) -> None:
    for child in shape:
        if child.get("name") == "score" and _SCORE.fullmatch(child.text or ""):
            builder.set_score(child.text)
    shape_type = normalise_tag(shape.tag)
    attributes = get_attributes(shape)
    name = attributes.get("label")
    (degrees,) = parse_coordinates([attributes.get("rotation", 0)])
    if shape_type == "box":
        builder.add_xyxy_box(name, parse_named_coordinates(attributes, "xtl ytl xbr ybr"), degrees)
    elif shape_type == "ellipse":
        x, y, radius_x, radius_y = parse_named_coordinates(attributes, "cx cy rx ry")
        builder.add_box(name, (x, y, 2 * radius_x, 2 * radius_y, degrees))
    elif shape_type == "mask":
        left, top, width = parse_named_coordinates(attributes, "left top width")
        run_lengths = parse_coordinates(attributes.get("rle", "").split(","))
        x, y, *size_and_angle = compute_mask_box(run_lengths, width)
        builder.add_box(name, (left + x, top + y, *size_and_angle))
    elif shape_type in ("polygon", "polyline", "points"):
        builder.add_polygon(name, parse_coordinates(re.split("[,;]", attributes.get("points", ""))))
    elif shape_type != "tag":
        raise ValueError(
            f"<{shape_type}> is not supported: convert it to a polygon or a box in CVAT"
        )


def _compute_image_checksum(image: Element) -> str:
    keys = "label", "xtl", "ytl", "xbr", "ybr", "rotation"
    return compute_checksum(map(shape.get, keys) for shape in image)


def _is_model_shape(shape: Element) -> bool:
    """Return whether `shape` is an unedited detection. CVAT changes `source` with each edit."""
    has_score = any(child.get("name") == "score" and child.text for child in shape)
    return shape.get("source") == "auto" or (shape.get("source") == "file" and has_score)


def _is_pre_label(image: Element) -> bool:
    if (checksum := image.get(CHECKSUM_KEY)) is not None:
        return checksum == _compute_image_checksum(image)
    return len(image) > 0 and all(map(_is_model_shape, image))  # CVAT's export, or ACT 0.4.0


def _parse_image(image: Element) -> ImageAnnotations:
    attributes = get_attributes(image)
    if not attributes.get("name"):
        raise InputError(f"the image in line {image.sourceline} has no name: export it again")
    size = [attributes.get("width"), attributes.get("height")]
    builder = AnnotationBuilder("line", attributes["name"], size)
    builder.annotations.is_pre_label = _is_pre_label(image)
    for shape in image:
        with builder.record_errors(shape.sourceline):
            _add_shape(builder, shape)
    return builder.build_annotations()


def parse_cvat(root: Element) -> list[ImageAnnotations]:
    """Parse each image of an `<annotations>` element."""
    if "track" in get_children(root):
        raise InputError("the file has video tracks: export the task as 'CVAT for images'")
    return [_parse_image(child) for child in root if normalise_tag(child.tag) == "image"]


def build_cvat_meta(classes: Sequence[str], colours: Sequence[str] = ()) -> Element:
    """Build the `<meta>` element, which lists class names and #rrggbb colours."""
    meta = etree.Element("meta")
    task = etree.SubElement(meta, "task")
    labels = etree.SubElement(task, "labels")
    etree.SubElement(task, "name").text = MODEL_LABEL_TAG
    for name, colour in itertools.zip_longest(classes, colours):
        label = etree.SubElement(labels, "label")
        etree.SubElement(label, "name").text = escape_control_characters(name)
        if colour:
            etree.SubElement(label, "color").text = colour
    return meta


def build_cvat_labels(classes: Sequence[str], colours: Sequence[str]) -> list[dict[str, Any]]:
    """Build the JSON for a task's raw label editor.

    CVAT drops an attribute that the labels lack, and an export shows pre-labels by their score.
    """
    score = dict(name="score", input_type="text", mutable=False, values=[""], default_value="")
    return [
        dict(name=escape_control_characters(name), color=colour, type="any", attributes=[score])
        for name, colour in zip(classes, colours, strict=True)
    ]


def format_cvat_header(meta: Element) -> bytes:
    """Return the start of a file, which the images and then `CVAT_FOOTER` follow."""
    return (
        b"<?xml version='1.0' encoding='utf-8'?>\n<annotations>\n<version>1.1</version>\n"
        + format_cvat_element(meta)
    )


def format_cvat_element(element: Element) -> bytes:
    """Return `element` as UTF-8."""
    return etree.tostring(element, encoding="utf-8", pretty_print=True)


def build_cvat_image(detections: ImageDetections, image_name: str, image_index: int) -> Element:
    """Build an `<image>` element, with a rotated `<box>` for each detection.

    If no image of the task has `image_name`, CVAT takes the required `id` as a frame number. The
    `id` is therefore negative, so that the import fails instead of annotating another image.
    """
    image = etree.Element(
        "image",
        id=str(-1 - image_index),
        name=escape_control_characters(image_name),
        width=str(detections.size[0]),
        height=str(detections.size[1]),
    )
    for (x, y, width, height, angle), _, name, score in detections.iter_rows():
        box = etree.SubElement(
            image,
            "box",
            label=escape_control_characters(name),
            source="auto",
            occluded="0",
            xtl=f"{x - width / 2:.2f}",
            ytl=f"{y - height / 2:.2f}",
            xbr=f"{x + width / 2:.2f}",
            ybr=f"{y + height / 2:.2f}",
            rotation=f"{round(np.degrees(angle), 2) % 360:.2f}",
        )
        etree.SubElement(box, "attribute", name="score").text = format_score(score)
    image.set(CHECKSUM_KEY, _compute_image_checksum(image))
    return image
