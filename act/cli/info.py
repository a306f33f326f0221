"""`act info`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from act.cli.options import DEFAULT_OPTIONS, ConfigOptions, PositiveInt, UsageError
from act.cli.table import print_table
from act.errors import escape_control_characters

if TYPE_CHECKING:
    from act.calibration.camera_modes import Calibration
    from act.engine.summary import ModelSummary

_MODEL_SUFFIXES = ".safetensors", ".onnx"


def _format_calibration(calibration: "Calibration") -> str:
    matrix = [[float(f"{value:.5g}") for value in row] for row in calibration.matrix]
    scope = f" in {calibration.subdirectory}" if calibration.subdirectory else ""
    lens = ", with lens distortion" if calibration.distortion else ""
    return f"{calibration.mode}{scope}{lens}: {matrix}"


def _print_settings(summary: "ModelSummary") -> None:
    predictor = summary.predictor
    calibrations = map(_format_calibration, predictor.preprocessor.calibrations)
    lines = [
        ("Format", summary.file_format),
        ("Classes", ", ".join(predictor.classes)),
        ("Modalities", ", ".join(summary.modalities)),
        *(("Calibration", text) for text in list(calibrations) or ["none"]),
        ("Threshold", predictor.threshold and f"{predictor.threshold:.3g}"),
        ("Image size", "{}×{}, resized to {}×{}".format(*summary.image_size, *summary.input_size)),
        ("Warning", summary.warning),
    ]
    for label, text in lines:
        if text:
            print(escape_control_characters(f"{label + ':':13}{text}"))


def _print_costs(summary: "ModelSummary") -> None:
    def format_flops(flop_count: int | None) -> str:
        return "-" if flop_count is None else f"{flop_count / 1e9:.3f}"

    costs = [*summary.pair_costs, *summary.other_costs]
    rows = [
        [cost.name, cost.type_name, f"{cost.parameter_count:,}", format_flops(cost.flop_count)]
        for cost in costs
    ]
    parameter_count = sum(cost.parameter_count for cost in costs)
    flop_count = sum(cost.flop_count or 0 for cost in summary.pair_costs)
    rows.append(["total", "", f"{parameter_count:,}", format_flops(flop_count)])
    print_table("component", ("type", "parameters", "GFLOPs"), rows)
    print("FLOPs are those of one pair's convolutions and matrix products: 2 per multiply-add.")
    print("A second stage runs per proposal, so the total omits it. An RoI head's row is one crop.")


def run_command(
    path: Annotated[Path | None, Parameter(name="CONFIG_OR_MODEL")] = None,
    /,
    *,
    size: tuple[PositiveInt, PositiveInt] | None = None,
    options: ConfigOptions = DEFAULT_OPTIONS,
) -> None:
    """Print a detector's parameters and FLOPs, classes, calibration and format version.

    Args:
        path: A config, a shipped config's name, a model, a checkpoint or an ONNX file.
        size: The width and height of the IR images (default: those of training, or 640 512).
    """
    if path and path.suffix.lower() in _MODEL_SUFFIXES:
        if options != DEFAULT_OPTIONS:
            raise UsageError("--data, --data-root and --cfg-options need a config, not a model")
        from act.engine.summary import summarise_model_file

        summary = summarise_model_file(path, size)
    else:
        request = options.build_request(path)
        from act.config.resolve import read_config
        from act.engine.summary import summarise_config

        summary = summarise_config(read_config(request), size)
    _print_settings(summary)
    if summary.pair_costs:
        _print_costs(summary)
