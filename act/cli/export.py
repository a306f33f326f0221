"""`act export`."""

from functools import partial
from pathlib import Path
from typing import Literal

from act.cli.options import DEFAULT_OPTIONS, ConfigOptions, Modality, PositiveInt, UsageError
from act.errors import escape_control_characters

_CONFIG_SECTIONS = "data", "val_evaluator", "custom_imports"  # those that the export reads


def run_command(
    model: Path,
    /,
    *,
    out: Path | None = None,
    modality: Modality | None = None,
    size: tuple[PositiveInt, PositiveInt] | None = None,
    precision: Literal["float32", "float16", "int8"] = "float32",
    options: ConfigOptions = DEFAULT_OPTIONS,
) -> None:
    """Write a model as an ONNX file, checked against PyTorch.

    Args:
        model: A run's model or checkpoint.
        out: FILE.onnx (default: beside the model).
        modality: Export a graph that takes only this camera's image.
        size: The width and height of the camera's IR images (default: those of training).
        precision: The precision of the convolutions. int8 is calibrated on the training pairs of
            --data. With labels in --data, a loss of over 0.01 in validation mAP is an error.
    """
    if not options.data and (options.data_root or options.cfg_options):
        raise UsageError(f"{'--data-root' if options.data_root else '--cfg-options'} needs --data")
    if precision == "int8" and not options.data:
        raise UsageError("--precision int8 needs --data, with pairs to calibrate on")
    if precision == "float32" and options.data:
        raise UsageError("--data needs --precision int8 or float16")
    request = options.build_request() if options.data else None
    for key in request.overrides if request else ():
        if key.split(".")[0] not in _CONFIG_SECTIONS:
            raise UsageError(f"--cfg-options {key} has no effect on an export: remove it")

    from act.engine.storage import load_for_inference
    from act.inference.export import export_model
    from act.structures.size import format_size

    predictor = load_for_inference(model, "cpu")
    load_data = None
    if request:
        from act.config.resolve import read_config
        from act.engine.export_data import load_export_data

        load_data = partial(load_export_data, read_config(request), predictor, model)
    path = out or model.with_suffix(".onnx")
    result = export_model(predictor, path, modality, size, precision, load_data)
    print(
        f"Wrote {escape_control_characters(str(path))}, in opset {result.opset}. It takes "
        f"{' and '.join(result.modalities)} of {format_size(result.image_size)}, resized to "
        f"{format_size(result.input_size)}.\nIn float32, ONNX Runtime agrees with PyTorch within "
        f"{result.score_error:.1e} in scores and {result.box_error:.1e} in IoU."
    )
    if result.mean_aps:
        float32_map, reduced_map = result.mean_aps
        print(f"Validation mAP: {float32_map:.4f} in float32, {reduced_map:.4f} in {precision}.")
    elif precision != "float32":
        print(f"Warning: the mAP in {precision} is unchecked, without validation labels in --data.")
