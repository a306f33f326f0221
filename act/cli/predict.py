"""`act predict`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from act.cli.options import (
    DEFAULT_OPTIONS,
    ConfigOptions,
    DrawnOn,
    LabelFormats,
    NoAdapt,
    OutputDirectory,
    PositiveInt,
    UsageError,
)
from act.errors import escape_control_characters
from act.formats.live.locations import is_live_location
from act.inference.flights.options import DEFAULT_FLIGHT_OPTIONS, FlightOptions

if TYPE_CHECKING:
    from act.inference.file_prediction import PredictionRequest, PredictionSummary


def _read_data_config(options: ConfigOptions) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the config's `data`, and the overridden keys. A plain data file needs no MMEngine."""
    if not options.data:
        return None, []
    if options.data.suffix.lower() != ".py" and not (options.data_root or options.cfg_options):
        from act.datasets.sources.data_config import read_data_file

        return read_data_file(options.data), []
    request = options.build_request()

    from act.config.resolve import read_config

    return read_config(request, data_only=True).data, list(request.overrides)


def _print_summary(
    summary: "PredictionSummary", request: "PredictionRequest", has_threshold: bool
) -> None:
    from act.inference.flights.adaptation import format_changes

    if request.score is None and not has_threshold:
        print(
            f"Warning: this model stores no threshold, so {summary.min_score} is used. "
            "`act test` finds the best."
        )
    for message in summary.calibration_messages:
        print(escape_control_characters(message))
    for warning in summary.option_warnings:
        print(f"Warning: {escape_control_characters(warning)}")
    for warning in summary.issues.format_warnings():
        print(f"Warning: {warning}")
    for line in format_changes(summary.change_counts):
        print(line)
    for message in summary.flight_messages:
        print(escape_control_characters(message))
    unit = "pairs" if len(summary.modalities) == 2 else f"{summary.modalities[0].upper()} images"
    print(
        f"{summary.detection_count:,} detections from score {summary.min_score:.3f} in "
        f"{summary.pair_count:,} {unit}, model-labelled: "
        f"{escape_control_characters(str(request.output_directory))}"
    )


def run_command(
    model: Path,
    /,
    *,
    rgb: str | None = None,
    ir: str | None = None,
    options: ConfigOptions = DEFAULT_OPTIONS,
    split: str | None = None,
    out: OutputDirectory = None,
    score: float | None = None,
    label_formats: LabelFormats = (),
    drawn_on: DrawnOn = None,
    no_visualization: Annotated[bool, Parameter(name="--no-pictures")] = False,
    subdirectory: Annotated[str | None, Parameter(name="--folder")] = None,
    calibration: Path | None = None,
    offset: float = 0.0,
    frame_stride: Annotated[PositiveInt, Parameter(name="--every")] = 1,
    no_adapt: NoAdapt = False,
    flight_options: FlightOptions = DEFAULT_FLIGHT_OPTIONS,
) -> None:
    """Detect, track and count vehicles in images, videos or live streams.

    Args:
        model: A run's model, or a file from `act export`.
        rgb: An image, a video, a directory, a pattern, a stream's URL or a camera device.
        ir: The same for the thermal camera.
        split: With --data, only this split (default: every pair).
        score: The minimum score (default: the model's best threshold).
        label_formats: Also write labels for these tools: yolo, xanylabeling, cvat.
        no_visualization: Write no annotated images or videos.
        subdirectory: The subdirectory whose homography is used (default: chosen by the footage).
        calibration: A data file, or the calibration.yaml of `act check` or `act predict` (default:
            the model's calibration, or else one that is estimated from the footage).
        offset: The time in the RGB video, in seconds, of the first IR frame.
        frame_stride: Process only every Nth video frame.
    """
    if bool(options.data) == bool(rgb or ir):
        raise UsageError("give --rgb and --ir, or --data")
    if split and not options.data:
        raise UsageError("--split needs --data")
    if not options.data and (options.data_root or options.cfg_options):
        raise UsageError(f"{'--data-root' if options.data_root else '--cfg-options'} needs --data")
    is_live = any(map(is_live_location, filter(None, (rgb, ir))))
    if flight_options.duration and not is_live:
        raise UsageError("--duration needs a live stream")
    flight_options.parse_regions()  # an invalid one is reported before the model is loaded
    data_config, overridden_keys = _read_data_config(options)

    from act.api import load_predictor
    from act.inference.file_prediction import PredictionRequest, predict_files
    from act.inference.live_prediction import predict_streams
    from act.runtime.filesystem import get_default_output_directory

    predictor = load_predictor(model)
    request = PredictionRequest(
        output_directory=out or get_default_output_directory("predict", resume=False),
        model_name=model.name,
        rgb=rgb,
        ir=ir,
        data_config=data_config,
        overridden_keys=overridden_keys,
        split=split,
        score=score,
        label_formats=label_formats,
        label_modality=drawn_on,
        visualize=not no_visualization,
        subdirectory=subdirectory,
        calibration_file=calibration,
        offset=offset,
        frame_stride=frame_stride,
        adapt=not no_adapt,
        flight_options=flight_options,
    )
    summary = (predict_streams if is_live else predict_files)(predictor, request)
    with redirect_stdout(sys.stderr if flight_options.print_json else sys.stdout):
        _print_summary(summary, request, has_threshold=predictor.threshold is not None)
    summary.issues.raise_if_errors("")
