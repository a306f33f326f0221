"""Small data sets for the tests, with labels in the format of each labelling tool.

An object is a class name and a box (cx, cy, w, h, angle), with the angle in radians, clockwise.
A formatter takes the objects (of one image, or by stem), the image size and the class names.
"""

import contextlib
import io
import json
import math
from functools import partial

import cv2
import numpy as np

from act.cli import main
from act.datasets.build import build_source
from act.datasets.sources.data_config import read_data_file
from tests.helpers.scenes import to_polygon

NAMES = ["car", "freight car"]
SIZE = (160, 128)
OBJECTS = [("car", (40, 30, 24, 10, 0.5)), ("freight car", (100, 80, 50, 16, 2.0))]
_FIRST_CATEGORY_ID = 7  # COCO's category ids need not be class indices


def _compute_corners(box):
    return np.array(to_polygon(box).exterior.coords[:4]).round(4)


def _format_numbers(values):
    return " ".join(f"{value:.7g}" for value in np.ravel(values))


def _format_elements(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def format_dota_labels(objects, size, names):
    return "".join(
        f"{_format_numbers(_compute_corners(box))} {name.replace(' ', '_')} 0\n"
        for name, box in objects
    )


def _format_yolo_labels(objects, size, names):
    return "".join(
        f"{names.index(name)} {_format_numbers(_compute_corners(box) / size)}\n"
        for name, box in objects
    )


def _format_axis_aligned_yolo_labels(objects, size, names):
    return "".join(
        f"{names.index(name)} {_format_numbers(np.divide(box[:4], [*size, *size]))}\n"
        for name, box in objects
    )


def _format_voc_labels(format_box, objects, size, names):
    header = _format_elements(size=_format_elements(width=size[0], height=size[1]))
    elements = "".join(
        f"<object>{_format_elements(name=name)}{format_box(box)}</object>\n"
        for name, box in objects
    )
    return f"<annotation>{header}\n{elements}</annotation>"


def _format_polygon(box):
    coordinates = {}
    for number, (x, y) in enumerate(_compute_corners(box), 1):
        coordinates |= {f"x{number}": x, f"y{number}": y}
    return _format_elements(polygon=_format_elements(**coordinates))


def _format_bndbox(box):
    x, y, w, h, angle = box
    bounds = _format_elements(xmin=x - w / 2, ymin=y - h / 2, xmax=x + w / 2, ymax=y + h / 2)
    if not angle:
        return _format_elements(bndbox=bounds)
    rotation = _format_elements(name="rotation", value=math.degrees(angle))
    return _format_elements(bndbox=bounds, attributes=_format_elements(attribute=rotation))


def _format_robndbox(convert_angle, box):
    x, y, w, h, angle = box
    fields = _format_elements(cx=x, cy=y, w=w, h=h, angle=convert_angle(angle % math.pi))
    return _format_elements(robndbox=fields)


def _format_labelme_labels(shape_type, objects, size, names):
    step = 2 if shape_type == "rectangle" else 1  # a rectangle has two opposite corners
    shapes = [
        dict(label=name, shape_type=shape_type, points=_compute_corners(box)[::step].tolist())
        for name, box in objects
    ]
    return json.dumps(dict(shapes=shapes, imageWidth=size[0], imageHeight=size[1]), indent=1)


def _make_coco_polygon(box):
    return dict(segmentation=[_compute_corners(box).ravel().tolist()], bbox=[0, 0, 9, 9])


def _make_coco_rotated_box(box):
    x, y, w, h, angle = box
    attributes = dict(rotation=math.degrees(angle) % 360)
    return dict(segmentation=[], bbox=[x - w / 2, y - h / 2, w, h], attributes=attributes)


def _format_coco_labels(make_geometry, objects_by_stem, size, names):
    category_ids = {name: index for index, name in enumerate(names, _FIRST_CATEGORY_ID)}
    images = [
        dict(id=image_id, file_name=f"x/{stem}.jpg", width=size[0], height=size[1])
        for image_id, stem in enumerate(objects_by_stem)
    ]
    categories = [dict(id=category_id, name=name) for name, category_id in category_ids.items()]
    annotations = [
        dict(image_id=image_id, category_id=category_ids[name], iscrowd=0, **make_geometry(box))
        for image_id, objects in enumerate(objects_by_stem.values())
        for name, box in objects
    ]
    return json.dumps(dict(images=images, categories=categories, annotations=annotations), indent=1)


def _format_cvat_labels(objects_by_stem, size, names):
    text = "<annotations><version>1.1</version>\n"
    for stem, objects in objects_by_stem.items():
        text += f'<image name="{stem}.jpg" width="{size[0]}" height="{size[1]}">\n<tag label="x"/>'
        for name, (x, y, w, h, angle) in objects:
            text += (
                f'<box label="{name}" xtl="{x - w / 2}" ytl="{y - h / 2}" xbr="{x + w / 2}" '
                f'ybr="{y + h / 2}" rotation="{math.degrees(angle) % 360}"/>\n'
            )
        text += "</image>\n"
    return text + "</annotations>"


# The name of a format ends in the suffix of its files.
PER_IMAGE_FORMATS = {
    "dota.txt": format_dota_labels,
    "yolo.txt": _format_yolo_labels,
    "polygon.xml": partial(_format_voc_labels, _format_polygon),
    "radians.xml": partial(_format_voc_labels, partial(_format_robndbox, float)),
    "degrees.xml": partial(_format_voc_labels, partial(_format_robndbox, math.degrees)),
    "bndbox.xml": partial(_format_voc_labels, _format_bndbox),
    "labelme.json": partial(_format_labelme_labels, "polygon"),
    "anylabeling.json": partial(_format_labelme_labels, "rotation"),
}
AXIS_ALIGNED_FORMATS = {
    "axis_aligned.txt": _format_axis_aligned_yolo_labels,
    "rectangle.json": partial(_format_labelme_labels, "rectangle"),
}
COMBINED_FORMATS = {
    "coco.json": partial(_format_coco_labels, _make_coco_rotated_box),
    "outlines.json": partial(_format_coco_labels, _make_coco_polygon),
    "cvat.xml": _format_cvat_labels,
}
FORMATS = [*PER_IMAGE_FORMATS, *COMBINED_FORMATS]


def write_file(path, content):
    """Write text, bytes or an image array (BGR) to `path`, and return `path`."""
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix, content)[1].tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_labels(
    directory, format_name, objects_by_stem, size=SIZE, names=NAMES, transform_text=str
):
    """Write label files to `directory`. `transform_text` is applied to the text of each."""
    if format_name in COMBINED_FORMATS:
        text = COMBINED_FORMATS[format_name](objects_by_stem, size, names)
        write_file(directory / format_name, transform_text(text))
        return
    format_labels = (PER_IMAGE_FORMATS | AXIS_ALIGNED_FORMATS)[format_name]
    suffix = format_name.partition(".")[2]
    for stem, objects in objects_by_stem.items():
        write_file(
            directory / f"{stem}.{suffix}", transform_text(format_labels(objects, size, names))
        )


def write_images(root, stems, rgb=SIZE, ir=SIZE):
    """Write a uniformly grey pair for each stem. `rgb` and `ir` are the (width, height)."""
    for modality, (width, height) in (("rgb", rgb), ("ir", ir)):
        for stem in stems:
            write_file(root / modality / f"{stem}.jpg", np.full((height, width, 3), 90, np.uint8))


def write_data_file(root, **keys):
    """Write `root`/dataset.yaml, and return its path. A key whose value is None is omitted."""
    keys = dict(rgb="rgb", ir="ir", labels="labels", classes=NAMES) | keys
    lines = (
        f"{key}: {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in keys.items()
        if value is not None
    )
    return write_file(root / "dataset.yaml", "".join(lines))


def write_small_dataset(
    root, format_name="dota.txt", count=5, objects=OBJECTS, transform_text=str, **keys
):
    """Write `count` pairs from "000" that each have `objects`, and return the data file's path."""
    stems = [f"{number:03}" for number in range(count)]
    write_images(root, stems)
    write_labels(
        root / "labels", format_name, dict.fromkeys(stems, objects), transform_text=transform_text
    )
    return write_data_file(root, **keys)


def load_source(path):
    """Build the source of the data file `path`."""
    return build_source(read_data_file(path))


def run_check(path, *arguments, quick=True):
    """Return the report of `act check --json`. The exit status must say whether it has errors."""
    argv = ["check", path, "--json", *(["--quick"] if quick else []), *arguments]
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main([str(argument) for argument in argv])
    report = json.loads(output.getvalue())
    assert status == bool(report["problems"])
    return report


def get_first_error(path, *arguments):
    """Return the first error that `act check` reports."""
    return run_check(path, *arguments)["problems"][0]


def count_warnings(report):
    """Return the count of each warning category that occurs in a report of `run_check`."""
    return {
        category: warning["count"]
        for category, warning in report["notes"].items()
        if warning["count"]
    }
