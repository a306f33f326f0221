"""predictions.json, which describes an output directory of `act predict` or `act select`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from act.errors import InputError
from act.formats.annotations.base import MODEL_LABEL_TAG
from act.formats.limits import MAX_TREE_BYTES
from act.formats.text_files import read_text
from act.structures.pair_record import PairRecord
from act.version import __version__

METADATA_NAME = "predictions.json"


class PredictionMetadata(msgspec.Struct):
    """The keys of predictions.json that ACT reads back.

    Attributes:
        drawn_on: The modality in whose pixels the boxes are.
        model_threshold: The default of --score. None before version 0.5.0.
        empty_files: The relative paths of the text files without detections, which cannot hold a
            checksum. None before version 0.5.0.
        classes: The model's class names.
        pair_record: The pairs that the model was trained and validated on.
    """

    drawn_on: Literal["rgb", "ir"]
    model_threshold: float | None = None
    empty_files: frozenset[str] | None = None
    classes: tuple[str, ...] = ()
    pair_record: PairRecord = PairRecord()


class LabelProvenance(NamedTuple):
    """What predictions.json records of a model's run. See `PredictionMetadata` for other keys.

    Attributes:
        model: The model's name.
        threshold: The minimum score of the written boxes.
        pairs: The number of pairs.
        adapted: The number of pairs with each adaptation to a changed camera.
    """

    model: str
    threshold: float
    model_threshold: float
    pairs: int
    adapted: Mapping[str, int]
    classes: Sequence[str]
    drawn_on: str


def format_prediction_metadata(
    provenance: LabelProvenance, empty_files: Sequence[str], pair_record: PairRecord
) -> bytes:
    """Return the file's contents, which are indented except for `pair_record` on the last line."""
    metadata = dict(version=1, act=__version__, labels=MODEL_LABEL_TAG, **provenance._asdict())
    metadata.update(empty_files=empty_files, pair_record=None)
    text = json.dumps(metadata, indent=1).removesuffix("null\n}")
    return text.encode() + msgspec.json.encode(pair_record) + b"\n}\n"


def read_prediction_metadata(path: Path) -> PredictionMetadata:
    """Read the file `path`, or raise an `InputError` if it has another schema."""
    try:
        return msgspec.json.decode(read_text(path, MAX_TREE_BYTES), type=PredictionMetadata)
    except (InputError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is invalid ({error}): remove it, and give --drawn-on") from None
