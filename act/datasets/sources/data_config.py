"""The keys that describe a user's data, in a config or in a YAML data file. See `docs/data.md`."""

import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml

from act.calibration.preprocessing import ThermalScaling
from act.datasets.index.class_map import is_class_number
from act.errors import InputError, prefix_errors, suggest_key
from act.formats.limits import MAX_DATA_FILE_BYTES
from act.formats.text_files import read_text
from act.structures.size import Size
from act.transforms.tail_names import find_tail_indices

Modality = Literal["rgb", "ir"]
Matrix = list[list[float] | float]
FrameRate = Annotated[float, msgspec.Meta(ge=0, le=1000)]
Seconds = Annotated[float, msgspec.Meta(ge=-86_400, le=86_400)]


class CalibrationEntry(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The long form of a homography. A list of these has one for each camera mode.

    Attributes:
        matrix: The homography, or point correspondences.
        distortion: The `Lens.coefficients` of the IR image.
        rgb_size: The (width, height) of the RGB images (default: that of the pairs).
        ir_size: The same for IR.
    """

    matrix: Matrix
    distortion: list[float] = []
    rgb_size: Size | None = None
    ir_size: Size | None = None


Homography = list[list[float] | float | CalibrationEntry]


class DataConfig(msgspec.Struct):
    """The arguments of `PairFolders`, with a config's defaults. A data file has no default paths.

    Attributes:
        rgb: The directory or glob pattern of the RGB images and videos.
        ir: The directory or glob pattern of the IR images and videos.
        labels: The directory, pattern or file of the labels, or one for each modality.
        train: A list file, a subdirectory or a list of names. None selects all remaining pairs.
        val: As `train`. None holds out some of the training pairs.
        test: As `train`. None defines no test split.
        labelled: The pairs whose annotation is complete, as `train`, or "all".
        classes: The class names. By default, the names that occur in the labels.
        merge: For a class, the other names that map to it.
        ignore: The names of ignored regions.
        background: The names of objects that count as background.
        names: The name of each class number in text files.
        tail: The rare classes.
        aligned: Whether the cameras are exactly aligned, so that every offset is zero.
        nadir: Whether the camera looks straight down. None infers it from the labelled boxes.
        ignore_difficult: Whether objects that are flagged as difficult become ignored regions.
        drawn_on: The modality whose pixels the boxes are in.
        format: The format of text label files.
        angle: The unit of `<robndbox>` angles.
        thermal: The conversion of 16-bit and floating-point IR images to 8 bits.
        homography: The mapping from RGB to IR pixels, as a matrix, point correspondences or
            `CalibrationEntry` values, for all pairs or for each subdirectory.
        frame_rate: The number of frames that are sampled per second of video. 0 ignores videos.
        video_offset: The time in the RGB video, in seconds, at which the IR video starts, for all
            videos or by stem.
    """

    rgb: str | None = "rgb"
    ir: str | None = "ir"
    labels: str | dict[Modality, str] | None = "labels"
    train: str | list[str] | None = "train.txt"
    val: str | list[str] | None = "val.txt"
    test: str | list[str] | None = None
    labelled: str | list[str] | None = None
    classes: list[str | int] | None = None
    merge: dict[str, list[str | int]] | None = None
    ignore: list[str | int] = []
    background: list[str | int] = []
    names: list[str] | None = None
    tail: list[str] | None = None
    aligned: bool = False
    nadir: bool | None = None
    ignore_difficult: bool = False
    drawn_on: Modality | None = None
    format: Literal["dota", "yolo"] | None = None
    angle: Literal["radians", "degrees"] | None = None
    thermal: ThermalScaling | None = None
    homography: Homography | dict[str, Homography | CalibrationEntry] | None = None
    frame_rate: FrameRate = 1.0
    video_offset: Seconds | dict[str, Seconds] = 0.0


_KEYS = DataConfig.__struct_fields__
_LIST_KEYS = ("classes", "ignore", "background", "names", "tail")
_BOOLEAN_KEYS = ("aligned", "nadir", "ignore_difficult")
_CHOICE_KEYS = ("drawn_on", "format", "angle")
_SHORT_DECIMAL = re.compile(r"[+-]?(\.\d+|\d+\.)(e[+-]?\d+)?", re.IGNORECASE)
_NULL_VALUES = ("", "~", "null", "None")
_EXPECTED_VALUES = {
    **dict.fromkeys(("rgb", "ir"), "a directory or a pattern"),
    **dict.fromkeys(("train", "val", "test", "labelled"), "a file, or a list of names"),
    **dict.fromkeys(_LIST_KEYS, "a list of names"),
    **dict.fromkeys(_BOOLEAN_KEYS, "true or false"),
    "labels": "a directory, a pattern or a file, or one for each of rgb and ir",
    "merge": "a list of names for each class",
    "frame_rate": "a number of frames per second from 0 to 1000, such as 0.5",
    "video_offset": "a number of seconds, or one for each video as {STEM: SECONDS}",
    "drawn_on": "rgb or ir",
    "format": "dota or yolo (other formats are detected automatically)",
    "angle": "radians or degrees",
    "thermal": "{range: [LOW, HIGH]} or {percentiles: [LOW, HIGH]}",
    "homography": "three rows of three numbers, rows of [x_rgb, y_rgb, x_ir, y_ir], or a list of "
    "{matrix: ROWS, distortion: [K1, K2], rgb_size: [W, H], ir_size: [W, H]}",
}


def parse_data_config(values: Mapping[str, Any], location: str = "the config's data") -> DataConfig:
    """Validate and convert `values`. An error message starts with `location`."""
    for key, value in values.items():
        if key not in _KEYS:
            raise InputError(f"{location}: unknown key '{key}': {suggest_key(key, _KEYS)}")
        try:
            msgspec.convert({key: value}, DataConfig, strict=False)
        except msgspec.ValidationError:
            actual = reprlib.Repr(maxlevel=2).repr(value)  # YAML aliases can make it huge
            raise InputError(
                f"{location}: '{key}' must be {_EXPECTED_VALUES[key]}, got {actual}"
            ) from None
    return msgspec.convert(dict(values), DataConfig, strict=False)


class _StringLoader(yaml.BaseLoader):
    """A YAML loader whose scalars stay strings, such as a class "no" or a stem "007"."""

    def construct_scalar(self, node: Any) -> Any:
        """Construct a string. A number such as .5 or 1. gets the spelling that msgspec reads."""
        value = super().construct_scalar(node)
        return str(float(value)) if not node.style and _SHORT_DECIMAL.fullmatch(value) else value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Construct a mapping, and reject duplicate keys."""
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise InputError(
                f"a key occurs twice in the mapping at line {node.start_mark.line + 1}: remove one"
            )
        return mapping


def _read_yaml(path: Path) -> Any:
    try:
        with prefix_errors(path):
            return yaml.load(read_text(path, MAX_DATA_FILE_BYTES), _StringLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(
            f"{location}: the file is not valid YAML ({getattr(error, 'problem', error)}): indent "
            "with spaces, and put single quotes around a value that starts with * or contains a "
            "backslash"
        ) from None


def _split_names(value: Any) -> Any:
    """Split a string at its commas. Any other value is returned unchanged."""
    if isinstance(value, str):
        return [name.strip() for name in value.split(",") if name.strip()]
    return value


def _convert_value(key: str, value: Any) -> Any:
    """Convert the notations that only a data file allows to those of a config."""
    if key in _CHOICE_KEYS and isinstance(value, str):
        return value.lower()
    if key in _BOOLEAN_KEYS and isinstance(value, str):
        return {"yes": True, "no": False}.get(value.lower(), value)
    if key in _LIST_KEYS:
        if isinstance(value, dict) and set(value) == set(map(str, range(len(value)))):
            return [value[str(number)] for number in range(len(value))]  # YOLO's notation
        return _split_names(value)
    return value


def _convert_class_mapping(classes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the other names of each class, given `{class: names}` or `{number: class}`."""
    merge = {key: _split_names(value) for key, value in classes.items()}
    is_numbered = all(
        is_class_number(key) and isinstance(value, str) and len(merge[key]) == 1
        for key, value in classes.items()
    )
    if not is_numbered:
        return merge
    numbers_by_class: dict[str, list[str]] = {}
    for number in sorted(classes, key=int):
        numbers_by_class.setdefault(merge[number][0], []).append(str(int(number)))
    return numbers_by_class


def _convert_document(document: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the content of a data file to the keys and values of a config."""
    values = dict.fromkeys(("rgb", "ir", "labels", "train", "val"))
    spellings: dict[str, str] = {}
    for key, value in document.items():
        if (first_key := spellings.setdefault(key.lower(), key)) != key:
            raise InputError(f"a key occurs twice, as '{first_key}' and '{key}': remove one")
        if value not in _NULL_VALUES:
            values[key.lower()] = _convert_value(key.lower(), value)
    if isinstance(classes := values.get("classes"), dict):
        if "merge" in values:
            raise InputError("'classes' is a mapping, which replaces 'merge': remove one")
        merge = _convert_class_mapping(classes)
        values.update(classes=list(merge), merge=merge)
    return values


def read_data_file(path: Path) -> dict[str, Any]:
    """Read a YAML data file, and return the equivalent `data` section of a config."""
    if not path.is_file():
        raise InputError(
            f"the data file {path} does not exist: docs/data.md shows how to write one"
        )
    if not isinstance(document := _read_yaml(path), dict):
        raise InputError(f"{path} describes no data: write lines such as 'rgb: images/rgb'")
    with prefix_errors(path):
        values = _convert_document(document)
    typed_values = msgspec.to_builtins(parse_data_config(values, str(path)))
    if typed_values["tail"] and typed_values["classes"]:
        with prefix_errors(path):
            find_tail_indices(typed_values["tail"], list(map(str, typed_values["classes"])))
    arguments = {key: typed_values[key] for key in values}
    return dict(type="PairFolders", root=str(path.absolute().parent), **arguments)
