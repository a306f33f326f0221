"""`act select`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, Token

from act.cli.options import (
    DEFAULT_OPTIONS,
    LABEL_FORMATS,
    ConfigOptions,
    ConfigPath,
    Modality,
    OutputDirectory,
    PositiveInt,
    UsageError,
    warn_of_unused_option,
)
from act.errors import escape_control_characters

_FORMATS = (*LABEL_FORMATS, "labelstudio")


def _parse_formats(_: object, tokens: Sequence[Token]) -> tuple[str, ...]:
    formats = tuple(token.value.lower().replace("-", "").replace("_", "") for token in tokens)
    if unknown := set(formats) - set(_FORMATS):
        raise UsageError(f"--format must be among {', '.join(_FORMATS)}, got '{min(unknown)}'")
    return formats


def run_command(
    config_path: ConfigPath = None,
    /,
    *,
    options: ConfigOptions = DEFAULT_OPTIONS,
    count: PositiveInt,
    model: Path | None = None,
    out: OutputDirectory = None,
    labelled_list: Annotated[Path | None, Parameter(name="--labelled")] = None,
    from_scratch: bool = False,
    max_candidates: Annotated[PositiveInt, Parameter(name="--candidates")] = 3000,
    label_formats: Annotated[
        tuple[str, ...], Parameter(name="--format", converter=_parse_formats)
    ] = _FORMATS,
    drawn_on: Modality | None = None,
    pretrained: Path | None = None,
) -> None:
    """Select the pairs to label next, and write them for a labelling tool.

    Args:
        count: The number of pairs to select.
        model: Also rank by this model's uncertainty and rare classes, and write pre-labels.
        labelled_list: Count only the pairs in this file as labelled.
        from_scratch: Count no pair as labelled.
        max_candidates: The maximum number of pairs that are compared (default: 3000).
        label_formats: Any of xanylabeling, cvat, labelstudio and yolo (default: all).
        drawn_on: The camera whose images are labelled (default: the data's, or ir).
        pretrained: The embedding network's timm weights, for use offline.
    """
    if labelled_list and from_scratch:
        raise UsageError("--labelled and --from-scratch are mutually exclusive")
    config_request = options.build_request(config_path)
    options.warn_of_unused_keys()
    if "yolo" in label_formats and label_formats != _FORMATS and not model:
        warn_of_unused_option("--format yolo", "without --model")

    from act.active_learning.selection import SelectionRequest, run_selection
    from act.config.resolve import read_config
    from act.engine.storage import load_for_inference
    from act.runtime.filesystem import get_default_output_directory

    predictor = load_for_inference(model) if model else None
    request = SelectionRequest(
        output_directory=out or get_default_output_directory("select", resume=False),
        data_config=read_config(config_request, data_only=True).data,
        count=count,
        labelled_list=labelled_list,
        from_scratch=from_scratch,
        max_candidates=max_candidates,
        embedder_weights=pretrained,
        model_name=model.name if model else "",
        label_formats=label_formats,
        label_modality=drawn_on,
    )
    summary = run_selection(request, predictor)

    for warning in (*summary.issues.format_warnings(), *summary.warnings):
        print(f"Warning: {escape_control_characters(warning)}")
    first_montage, *other_montages = summary.montage_paths
    suffix = f" and {len(other_montages)} more" if other_montages else ""
    lines = [
        f"Selected {summary.selected_count} of {summary.candidate_count:,} pairs: "
        f"{summary.list_path}",
        f"Montages: {first_montage}{suffix}",
        f"{summary.modality.upper()} images to label: {request.output_directory / 'images'}",
        "docs/selection.md says how to open them in X-AnyLabeling, CVAT or Label Studio.",
    ]
    if model:
        lines.append("The pre-labels are model-labelled: correct them before use.")
    for line in lines:
        print(escape_control_characters(line))
    summary.issues.raise_if_errors("")
