"""Run records: what a table needs of a finished run, without its paths, stems or weights."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from act.config.comparison import extract_settings
from act.config.loading import read_config_file
from act.datasets.index.cache import compute_digest
from act.errors import InputError
from act.formats.text_files import read_list, read_text
from act.runtime.filesystem import create_parent_directory

RECORD_VERSION = 1


class ClassMetrics(msgspec.Struct):
    """The metrics of one class. `AP` is None if it has no objects."""

    AP: float | None
    object_count: int = msgspec.field(name="objects")
    precision: float
    recall: float


class BestEpoch(msgspec.Struct):
    """The epoch with the highest validation mAP."""

    mAP: float
    epoch: int


class SplitMetrics(msgspec.Struct):
    """The metrics on one split, as in the metrics.json of `act test`."""

    mAP: float
    classes: dict[str, ClassMetrics]
    pair_count: int = msgspec.field(name="pairs")


class RunMetrics(SplitMetrics):
    """A run's metrics.json: the last epoch's validation metrics, and a summary of the run."""

    best: BestEpoch
    is_finished: bool = msgspec.field(name="finished")
    labelled_count: int = msgspec.field(name="labelled")
    seed: int
    seconds: int
    mAP_by_epoch: list[float]
    commit: str | None = None


class PrecisionRecall(msgspec.Struct):
    """Precision, recall and F1 over all classes together."""

    precision: float
    recall: float
    F1: float


class PseudoLabelMetrics(msgspec.Struct):
    """A run's pseudo_labels.json, which `act pseudo-labels` writes."""

    split: str
    pair_count: int = msgspec.field(name="pairs")
    threshold: float
    branches: dict[str, PrecisionRecall] = msgspec.field(name="paths")


class RunSummary(msgspec.Struct):
    """The record of a finished run.

    Attributes:
        name: The name of the run directory.
        subset: The digest of the labelled pairs' stems.
        validation: The digest of the validation pairs' stems. Empty if the run has no val.txt.
        test: The metrics on the test split, if it was evaluated.
        settings: The result of `extract_settings`.
    """

    format: Literal["run record"]
    version: int
    name: str
    subset: str
    validation: str
    metrics: RunMetrics
    test: SplitMetrics | None
    pseudo_labels: PseudoLabelMetrics | None
    settings: dict[str, Any]


def write_record(path: Path, record: RunSummary) -> None:
    """Write `record` as JSON, with one top-level key on each line."""
    fields = msgspec.to_builtins(record)
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in fields.items())
    create_parent_directory(path).write_text(f"{{\n{lines}\n}}\n", "utf-8")


def _read_json[Value](path: Path, value_type: type[Value]) -> Value:
    try:
        return msgspec.json.decode(read_text(path), type=value_type)
    except (msgspec.DecodeError, InputError, RecursionError) as error:
        raise InputError(f"{path} is corrupt, or is not ACT's ({error}): omit it") from None


def _read_optional_json[Value](path: Path, value_type: type[Value]) -> Value | None:
    return _read_json(path, value_type) if path.is_file() else None


def _compute_list_digest(path: Path) -> str:
    return compute_digest(sorted(read_list(path).values()))


def _read_run_directory(directory: Path) -> RunSummary:
    validation_list = directory / "val.txt"
    return RunSummary(
        format="run record",
        version=RECORD_VERSION,
        name=directory.resolve().name,
        subset=_compute_list_digest(directory / "labelled.txt"),
        validation=_compute_list_digest(validation_list) if validation_list.exists() else "",
        metrics=_read_json(directory / "metrics.json", RunMetrics),
        test=_read_optional_json(directory / "test" / "metrics.json", SplitMetrics),
        pseudo_labels=_read_optional_json(directory / "pseudo_labels.json", PseudoLabelMetrics),
        settings=extract_settings(read_config_file(directory / "config.py", custom_imports=False)),
    )


def _read_record_file(path: Path) -> RunSummary:
    record = _read_json(path, RunSummary)
    if record.version > RECORD_VERSION:
        raise InputError(
            f"{path} has the record version {record.version}, from a newer ACT: upgrade ACT"
        )
    return record


def _is_run_directory(path: Path) -> bool:
    return (path / "config.py").is_file()


def is_finished_run(path: Path) -> bool:
    """Return whether `path` is the directory of a run that has completed its last epoch."""
    if not _is_run_directory(path):
        return False
    metrics = _read_optional_json(path / "metrics.json", RunMetrics)
    return metrics is not None and metrics.is_finished


def read_records(path: Path, unfinished_runs: list[Path]) -> Iterator[RunSummary]:
    """Yield the records of the finished runs at `path`.

    Args:
        path: A run directory, a record file, or a directory of either.
        unfinished_runs: The list to which the other run directories are appended.
    """
    if path.is_file():
        yield _read_record_file(path)
    elif is_finished_run(path):
        yield _read_run_directory(path)
    elif _is_run_directory(path):
        unfinished_runs.append(path)
    else:
        run_directories = sorted(filter(_is_run_directory, path.glob("*")))
        if not (children := run_directories or sorted(path.glob("*.json"))):
            raise InputError(
                f"{path} contains no runs: give run directories of `act train`, or their records"
            )
        for child in children:
            yield from read_records(child, unfinished_runs)
