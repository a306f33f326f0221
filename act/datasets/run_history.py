"""What a run's checkpoint and its initial model say about its pairs.

Only headers are read, without torch. The engine validates the files, and reports corrupt ones.
"""

import json
import os
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from posixpath import basename
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open

from act.calibration.camera_modes import Calibration
from act.calibration.preprocessing import PairPreprocessor
from act.datasets.file_source import FilePairSource
from act.datasets.index.pairing import PairPaths
from act.datasets.source import PairSource
from act.datasets.stored_splits import find_stored_training_stems
from act.errors import InputError
from act.formats.text_files import read_list
from act.runtime.filesystem import CHECKPOINT_NAME
from act.structures.pair_record import PairRecord

_READ_ERRORS = OSError, SafetensorError, KeyError, TypeError, ValueError, RecursionError


def _read_metadata(path: Path) -> Any:
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["act"])


def _read_record(path: Path, key: str) -> PairRecord:
    with suppress(*_READ_ERRORS):
        return msgspec.convert(_read_metadata(path)[key], PairRecord)
    return PairRecord()


def _find_checkpoint(config: Mapping[str, Any]) -> Path | None:
    """Return the checkpoint that `config` resumes from, if there is one."""
    if not (config.get("resume") and config.get("work_dir")):
        return None
    path = Path(config["work_dir"], CHECKPOINT_NAME)
    return path if path.exists() else None


def _read_initial_metadata(config: Mapping[str, Any]) -> Any:
    """Return the metadata of the model of `--init`, or of the checkpoint of its resumed run."""
    return _read_metadata(_find_checkpoint(config) or Path(config["load_from"]))


def read_initial_calibrations(config: Mapping[str, Any]) -> tuple[Calibration, ...]:
    """Return the calibrations of the model of `--init`, or those that a resumed run has kept."""
    if config.get("load_from"):
        with suppress(*_READ_ERRORS):
            preprocessor = _read_initial_metadata(config)["preparation"]
            return msgspec.convert(preprocessor, PairPreprocessor).calibrations
    return ()


def read_initial_detector_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the detector's config in the model of `--init`. It is empty if there is none."""
    if config.get("load_from"):
        with suppress(*_READ_ERRORS):
            return _read_initial_metadata(config)["detector"]
    return {}


def read_checkpoint_lists(config: Mapping[str, Any]) -> list[list[str]] | None:
    """Return the labelled, unlabelled and evaluation stems of the run that `config` resumes."""
    if path := _find_checkpoint(config):
        with suppress(*_READ_ERRORS):
            run = dict(val_list=[]) | _read_metadata(path)["run"]
            return [run["labelled_list"], run["unlabelled_list"], run["val_list"]]
    return None


def _find_by_file_sizes(
    paths: Mapping[str, PairPaths], sizes: Mapping[str, list[int]], stems: Collection[str]
) -> list[str]:
    """Return the pairs of `paths` that are among the `stems` of a run whose file `sizes` are known.

    A renamed pair is found if its two files have sizes that no other pair of the run has.
    """
    size_counts = Counter(map(tuple, sizes.values()))
    sizes_by_stem = {stem: tuple(sizes[stem]) for stem in stems}
    distinctive_sizes = {
        (rgb_size, ir_size)
        for rgb_size, ir_size in sizes_by_stem.values()
        if rgb_size != ir_size and size_counts[rgb_size, ir_size] == 1
    }
    return [
        stem
        for stem, pair_paths in paths.items()
        if (pair_sizes := tuple(map(os.path.getsize, pair_paths))) in distinctive_sizes
        or pair_sizes == sizes_by_stem.get(stem)
    ]


def _find_by_stems(model_path: Path, files: FilePairSource) -> list[str]:
    """Return the pairs that its run's list, or else a stored split, gives a model for training.

    Other data may have the same stems, so they affect only an automatic split.
    """
    if not files.has_automatic_split:
        return []
    stems = files.image_index.paths.keys()
    with suppress(InputError):
        listed_stems = set(read_list(model_path.with_name("labelled.txt")).values())
        return sorted(listed_stems) if listed_stems <= stems else []
    return [] if files.has_stored_split else sorted(find_stored_training_stems(stems))


def infer_legacy_record(model_path: Path, source: PairSource) -> PairRecord:
    """Return the record, as far as it concerns `source`, of a model that stores none.

    A checkpoint of format 4 in the model's directory has the stem and the file sizes of each pair.
    The record is complete only if the run had no `--init`, and `source` shares no name and no file
    with it, as a new flight does: a pair that was saved again has other sizes. Without a
    checkpoint, only stems are known.
    """
    if (files := source.file_source) is None:
        return PairRecord()
    for path in (model_path, model_path.with_name(CHECKPOINT_NAME)):
        with suppress(*_READ_ERRORS):
            metadata = _read_metadata(path)
            run, sizes, paths = metadata["run"], metadata["data"]["images"], files.image_index.paths
            stems = _find_by_file_sizes(paths, sizes, run["labelled_list"])
            has_shared_name = set(map(basename, paths)) & set(map(basename, run["labelled_list"]))
            return PairRecord(
                training=tuple(source.read_signatures(stems)),
                is_complete=not (stems or has_shared_name or run.get("load_from")),
            )
    return PairRecord(training=tuple(source.read_signatures(_find_by_stems(model_path, files))))


def read_initial_record(config: Mapping[str, Any], source: PairSource) -> PairRecord:
    """Return the record of the model that the run of `config` starts, or once started, from."""
    if checkpoint_path := _find_checkpoint(config):
        return _read_record(checkpoint_path, "initial_pair_record")
    if not config.get("load_from"):
        return PairRecord(is_complete=True)
    path = Path(config["load_from"])
    record = _read_record(path, "pair_record")
    return record if record.training else PairRecord(infer_legacy_record(path, source).training)
