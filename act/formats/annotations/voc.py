"""Pascal VOC and its variants (LabelImg, roLabelImg, DroneVehicle): an XML file for each image."""

from functools import lru_cache

from act.formats.annotations.base import (
    NO_GEOMETRY_MESSAGE,
    UNITLESS,
    AnnotationBuilder,
    ImageAnnotations,
    parse_coordinates,
    parse_difficult_flag,
)
from act.formats.annotations.xml_parser import (
    Element,
    get_child_texts,
    get_children,
    parse_named_coordinates,
)


@lru_cache(maxsize=64)
def _list_corner_tags(corner_count: int) -> str:
    return " ".join(f"x{number} y{number}" for number in range(1, corner_count + 1))


def _parse_children(element: Element, tags: str) -> list[float]:
    return parse_named_coordinates(get_child_texts(element), tags)


def _parse_rotation(attributes: Element) -> float:
    """Return the degrees by which a `<bndbox>` is rotated. CVAT exports them as an attribute."""
    values = {texts.get("name"): texts.get("value") for texts in map(get_child_texts, attributes)}
    return parse_coordinates([values.get("rotation") or 0])[0]


def _add_object(builder: AnnotationBuilder, element: Element) -> None:
    children = get_children(element)
    name = children["name"].text if "name" in children else None
    flags = parse_difficult_flag(children["difficult"].text) if "difficult" in children else 0
    if len(polygon := children.get("polygon", ())):
        corners = _parse_children(polygon, _list_corner_tags((len(polygon) + 1) // 2))
        builder.add_polygon(name, corners, flags)
    elif "robndbox" in children:
        box = _parse_children(children["robndbox"], "cx cy w h angle")
        builder.add_box(name, box, flags | UNITLESS)
    elif "bndbox" in children:
        degrees = _parse_rotation(children.get("attributes", ()))
        corners = _parse_children(children["bndbox"], "xmin ymin xmax ymax")
        builder.add_xyxy_box(name, corners, degrees, flags)
    elif "point" in children:
        builder.add_polygon(name, _parse_children(children["point"], "x y"), flags)
    else:
        raise ValueError(NO_GEOMETRY_MESSAGE)


def parse_voc(root: Element) -> ImageAnnotations:
    """Parse an `<annotation>` element."""
    size = get_child_texts(get_children(root).get("size", ()))
    builder = AnnotationBuilder("line", size=[size.get("width"), size.get("height")])
    for element in root.iter("{*}object", "{*}Object", "{*}OBJECT"):
        with builder.record_errors(element.sourceline):
            _add_object(builder, element)
    return builder.build_annotations()
