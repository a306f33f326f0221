"""Detection of an annotation file's format, and dispatch to that format's reader."""

import itertools
from collections.abc import Sequence

from act.errors import InputError
from act.formats.annotations.base import ImageAnnotations
from act.formats.annotations.coco import parse_coco
from act.formats.annotations.cvat import parse_cvat
from act.formats.annotations.dota import parse_dota
from act.formats.annotations.jsonl import read_json_lines
from act.formats.annotations.label_studio import parse_label_studio
from act.formats.annotations.labelme import parse_labelme
from act.formats.annotations.text_parser import Line, is_number, iter_lines
from act.formats.annotations.vedai import read_vedai
from act.formats.annotations.voc import parse_voc
from act.formats.annotations.xml_parser import normalise_tag, read_xml
from act.formats.annotations.yolo import has_normalised_coordinates, is_class_index, parse_yolo
from act.formats.limits import MAX_BOXES_PER_IMAGE, MAX_TREE_BYTES
from act.formats.text_files import format_open_error, read_text
from act.structures.size import Size

LABEL_SUFFIXES = (".txt", ".xml", ".json", ".jsonl")


def _detect_dialect(lines: Sequence[Line]) -> str:
    """Return "dota" or "yolo" by majority, so that a malformed line gets its format's error."""
    rows = [fields for _, fields in lines]
    dota_count = sum(len(row) > 8 and not is_number(row[8]) for row in rows)
    if 2 * dota_count >= len(rows):
        return "dota"
    yolo_count = sum(len(row) < 9 or has_normalised_coordinates(row) for row in rows)
    if 2 * yolo_count >= len(rows):
        return "yolo"
    # The lines have only numbers, in pixels, so the class is the first or the ninth field.
    may_be_yolo = all(is_class_index(row[0]) and len(row) % 2 == 1 for row in rows)
    if may_be_yolo and all(len(row) == 9 and is_class_index(row[8]) for row in rows):
        raise InputError(
            "the class may be the first number of a line or the last: "
            "set 'format' to yolo (first) or dota (last)"
        )
    return "yolo" if may_be_yolo else "dota"


def read_text_labels(path: str, size: Size, dialect: str | None) -> list[ImageAnnotations]:
    """Read a DOTA, YOLO or VEDAI file. The arguments are those of `read_annotations`."""
    if dialect == "vedai":
        return read_vedai(path)
    # One line over the limit is enough for the builder to reject the file.
    lines = list(itertools.islice(iter_lines(path), MAX_BOXES_PER_IMAGE + 1))
    is_yolo = (dialect or _detect_dialect(lines)) == "yolo"
    return [parse_yolo(lines, size) if is_yolo else parse_dota(lines)]


def read_xml_labels(path: str) -> list[ImageAnnotations]:
    """Read a VOC or CVAT file, as its root element indicates."""
    root = read_xml(path)
    match normalise_tag(root.tag):
        case "annotation":
            return [parse_voc(root)]
        case "annotations":
            return parse_cvat(root)
    return []


def read_json_labels(path: str) -> list[ImageAnnotations]:
    """Read a LabelMe, COCO or Label Studio file, as its keys indicate."""
    text = read_text(path, MAX_TREE_BYTES)
    annotations = parse_labelme(text)
    if annotations is not None:
        return [annotations]
    return parse_coco(text) or parse_label_studio(text)


def read_annotations(path: str, size: Size, dialect: str | None) -> list[ImageAnnotations]:
    """Read an annotation file of any supported format.

    Args:
        path: The file.
        size: The image's (width, height), by which normalised coordinates are multiplied.
        dialect: The format of a text file: "dota", "yolo" or "vedai". None detects DOTA or YOLO.

    Returns:
        The annotations of each image in the file, or an empty list if its format is unknown.
        Errors are returned in their `errors`, not raised, so that all can be reported at once.
    """
    try:
        if path.lower().endswith(".xml"):
            return read_xml_labels(path)
        if path.lower().endswith(".json"):
            return read_json_labels(path)
        if path.lower().endswith(".jsonl"):
            return read_json_lines(path)
        return read_text_labels(path, size, dialect)
    except InputError as error:
        return [ImageAnnotations(errors=[(0, str(error))])]
    except OSError as error:
        return [ImageAnnotations(errors=[(0, format_open_error(error))])]
