"""COCO: one JSON file for all images, in pixels."""

from typing import Any

import msgspec

from act.errors import InputError
from act.formats.annotations.base import (
    CROWD,
    NO_GEOMETRY_MESSAGE,
    AnnotationBuilder,
    ImageAnnotations,
    parse_coordinates,
    parse_difficult_flag,
)
from act.formats.annotations.json_parser import convert_object, decode_document, decode_object
from act.formats.annotations.masks import compute_mask_box, decompress_run_lengths


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: Any = None
    height: Any = None


class _Category(msgspec.Struct):
    id: int | str
    name: str | int


class _Mask(msgspec.Struct):
    size: tuple[int, int]  # height and width
    counts: list[int] | str


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str
    bbox: list[float] | None = None
    segmentation: list[list[float] | float] | dict[str, Any] | None = None
    attributes: dict[str, Any] | None = None
    iscrowd: Any = 0


class _Document(msgspec.Struct):
    images: list[_Image] | None = None
    categories: list[_Category] = []
    annotations: list[msgspec.Raw] = []


def _flatten_segmentation(annotation: _Annotation) -> list[float]:
    """Return the coordinates of all polygons, which are none for a run-length encoded mask."""
    if not isinstance(annotation.segmentation, list):
        return []
    return [
        value
        for entry in annotation.segmentation
        for value in (entry if isinstance(entry, list) else [entry])
    ]


def _add_mask(builder: AnnotationBuilder, name: str, segmentation: dict[str, Any]) -> None:
    mask = convert_object(segmentation, _Mask)
    counts = decompress_run_lengths(mask.counts) if isinstance(mask.counts, str) else mask.counts
    builder.add_box(name, compute_mask_box(counts, mask.size[0], column_major=True))


def _add_object(builder: AnnotationBuilder, name: str, annotation: _Annotation) -> None:
    # CVAT gives every shape the attribute "occluded". It exports masks and ellipses as run lengths
    # and sets `iscrowd` for that reason alone. An ellipse's rotation is already in its mask.
    if isinstance(annotation.segmentation, dict) and "occluded" in (annotation.attributes or {}):
        _add_mask(builder, name, annotation.segmentation)
        return
    (degrees,) = parse_coordinates([(annotation.attributes or {}).get("rotation") or 0])
    flags = CROWD if parse_difficult_flag(annotation.iscrowd) else 0
    box = parse_coordinates(annotation.bbox or [])
    polygon = _flatten_segmentation(annotation)
    is_rotated_box = degrees != 0 and len(box) == 4
    if polygon and not is_rotated_box:
        builder.add_polygon(name, parse_coordinates(polygon), flags)
    elif len(box) == 4:
        left, top, width, height = box
        if width < 0 or height < 0:
            raise ValueError(
                f"bbox has a negative size, {width:g}×{height:g}: write [left, top, width, height]"
            )
        builder.add_xyxy_box(name, [left, top, left + width, top + height], degrees, flags)
    elif len(box) == 8:
        builder.add_polygon(name, box, flags)
    elif box:
        raise ValueError(
            f"tools disagree on the origin and angle of a bbox of {len(box)} values: write the "
            "corners as 'segmentation', or [left, top, width, height] with 'attributes.rotation'"
        )
    else:
        raise ValueError(NO_GEOMETRY_MESSAGE)


def parse_coco(text: str) -> list[ImageAnnotations]:
    """Parse each image of a file's text.

    The errors that belong to no image, if there are any, are in one further, unnamed entry.
    """
    if (document := decode_document(text, _Document)) is None:
        return []
    images = document.images or []
    builders = {
        str(image.id): AnnotationBuilder("annotation", image.file_name, [image.width, image.height])
        for image in images
    }
    names = {str(category.id): str(category.name) for category in document.categories}
    if len(builders) < len(images) or len(names) < len(document.categories):
        raise InputError("two images or two categories have the same id: make the ids unique")
    unassigned = AnnotationBuilder("annotation")
    for number, raw in enumerate(document.annotations, 1):
        with unassigned.record_errors(number):
            annotation = decode_object(raw, _Annotation)
            if (builder := builders.get(str(annotation.image_id))) is None:
                raise ValueError(f"no image has the id {annotation.image_id}: add it to 'images'")
            if (name := names.get(str(annotation.category_id))) is None:
                raise ValueError(
                    f"no category has the id {annotation.category_id}: add it to 'categories'"
                )
            with builder.record_errors(number):
                _add_object(builder, name, annotation)
    annotations = [builder.build_annotations() for builder in builders.values()]
    if unassigned.annotations.errors:
        annotations.append(unassigned.build_annotations())
    return annotations
