"""`act test`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from act.cli.options import (
    DEFAULT_OPTIONS,
    ConfigOptions,
    DrawnOn,
    Modality,
    NoAdapt,
    OutputDirectory,
)
from act.cli.table import print_breakdown, print_comparison, print_counts, print_scores
from act.errors import escape_control_characters

if TYPE_CHECKING:
    from mmengine.config import Config

    from act.config.resolve import ConfigRequest
    from act.evaluation.predictions import SplitPredictions

_SPLIT_KEY = "val_dataloader.dataset.split"


def _load_predictions(
    path: Path,
    request: "ConfigRequest",
    config: "Config",
    drawn_on: str | None,
    adapt: bool,
    compared_stems: Sequence[str] | None = None,
) -> tuple["SplitPredictions", list[str]]:
    """Return the detections of a model or a directory, and messages about the evaluated pairs.

    `config` is completed in place. With `compared_stems`, `path` is the model of --compare. On a
    user's data, that need not be the detector of `config`.
    """
    from act.datasets.run_history import infer_legacy_record
    from act.datasets.seen_pairs import select_test_pairs
    from act.engine.model_setup import (
        build_prediction_source,
        load_model_and_source,
        reject_overrides,
    )
    from act.evaluation.external_predictions import select_predicted_pairs
    from act.evaluation.predictions import predict_split, read_split_predictions

    split = config.val_dataloader.dataset.get("split", "val")
    is_explicit = _SPLIT_KEY in request.overrides
    data_only, overrides = request.config_path is None, dict(request.overrides)
    if compared_stems is not None and config.data.type == "PairFolders":
        data_only = True
        config.pop("modality", None)
        overrides = {key: overrides[key] for key in overrides if key.startswith("data.")}
    if path.is_dir():
        reject_overrides(overrides, ("modality", "model", "val_dataloader.geometry"), path)
        source = build_prediction_source(path, config, data_only)
        messages = select_predicted_pairs(path, source, split, is_explicit, compared_stems)
        predictions = read_split_predictions(config, path, source, drawn_on)
    else:
        predictor, source = load_model_and_source(path, config, overrides, data_only)
        record = predictor.pair_record
        if not record.training:
            record = infer_legacy_record(path, source)
        messages = select_test_pairs(source, record, split, is_explicit, None, compared_stems)
        predictions = predict_split(config, predictor, source, adapt)
    if missing_count := predictions.missing_file_count:
        messages.insert(
            0,
            f"Warning: {missing_count} of {len(predictions.dataset)} pairs have no file, and count "
            "as having no detections.",
        )
    return predictions, messages


def run_command(
    first_path: Annotated[Path, Parameter(name="[CONFIG] MODEL")],
    second_path: Annotated[Path | None, Parameter(show=False)] = None,
    /,
    *,
    options: ConfigOptions = DEFAULT_OPTIONS,
    split: str | None = None,
    reference_modality: Annotated[Modality | None, Parameter(name="--reference")] = None,
    compare: Path | None = None,
    out: OutputDirectory = None,
    drawn_on: DrawnOn = None,
    no_adapt: NoAdapt = False,
) -> None:
    """Evaluate a model, or a directory of any detector's predictions, and analyse its errors.

    Args:
        first_path: CONFIG is a config or a data file, and is optional with --data.
            MODEL is a model, a checkpoint, an ONNX file, or a directory of predictions.
        split: The split to evaluate (default: val, or without its list, all unseen labelled pairs).
        reference_modality: The modality whose labels are the ground truth (default: ir).
        compare: Another model, or directory of predictions, to compare with on the same pairs.
    """
    config_path, model_path = (first_path, second_path) if second_path else (None, first_path)
    paths = [model_path, *filter(None, [compare])]
    if drawn_on and all(path.is_file() for path in paths):
        print("Warning: --drawn-on has no effect without a directory of predictions.")
    if no_adapt and all(path.is_dir() for path in paths):
        print("Warning: --no-adapt has no effect on a directory of predictions.")
    flags = {_SPLIT_KEY: split, "val_evaluator.reference": reference_modality}
    request = options.build_request(config_path, flags=flags)
    options.warn_of_unused_keys(
        "modality", "model.detector", "model.precision", "val_dataloader", "val_evaluator"
    )

    from act.config.resolve import read_config

    config = read_config(request)

    from act.evaluation.report import write_report
    from act.inference.flights.adaptation import format_changes
    from act.runtime.device import select_device
    from act.runtime.distributed import destroy_distributed, init_distributed

    init_distributed(select_device())
    predictions, messages = _load_predictions(model_path, request, config, drawn_on, not no_adapt)
    baseline = None
    if compare:
        baseline, baseline_messages = _load_predictions(
            compare,
            request,
            read_config(request),
            drawn_on,
            not no_adapt,
            predictions.dataset.stems,
        )
        messages += [f"--compare: {message}" for message in baseline_messages]
    report = write_report(config, predictions, out, baseline)
    destroy_distributed()
    if report is None:
        return
    for message in (*messages, *format_changes(report.metrics.get("adapted", {}))):
        print(message)
    print_breakdown(report.metrics)
    print_counts(report.metrics["counts"])
    if compare:
        print_comparison(report.metrics["comparison"], str(compare))
    directory = escape_control_characters(str(report.directory))
    print(f"Curves, the confusion matrix and the worst pairs: {directory}")
    print_scores(report.metrics)
