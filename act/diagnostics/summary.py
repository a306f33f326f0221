"""The report of `act check` as text."""

import shlex
from collections.abc import Iterator

from act.datasets.index.issues import IssueCollector
from act.datasets.sources.calibration_file import format_homography
from act.diagnostics.report import Report
from act.errors import escape_control_characters
from act.structures.size import format_size

_COLUMN_WIDTH = 12
_WARNING_EXAMPLE_COUNT = 3
_MAX_PRINTED_MODES = 6


def _format_count_table(report: Report) -> Iterator[str]:
    """Yield a table of pair and box counts, with a column for each split."""
    columns = {"all": report, **report["splits"]}
    if training := report["training"]:
        columns["trained on"] = dict(training, pairs=training["labelled"] + training["unlabelled"])
    rows = [["", *columns]]
    for key in ("pairs", "labelled"):
        rows.append([key, *(f"{column[key]:,}" for column in columns.values())])
    for name in report["boxes"]:
        counts = (f"{column['boxes'][name]:,}" for column in columns.values())
        rows.append([f"  {escape_control_characters(name)}", *counts])
    heading_width = max(len(row[0]) for row in rows)
    for heading, *cells in rows:
        yield heading.ljust(heading_width) + "".join(cell.rjust(_COLUMN_WIDTH) for cell in cells)


def _format_label_statistics(report: Report) -> Iterator[str]:
    yield f"Ignored regions: {report['ignored']:,}. Empty label sets: {report['empty']:,}."
    if training := report["training"]:
        for name, count in training["boxes"].items():
            if not count:
                yield f"Warning: no labelled training pair shows '{name}', so it cannot be learnt"
    for dimension, sizes in report["box_sizes"].items():
        if sizes:
            yield (
                f"Box {dimension}: {sizes['p50']} px at the median, and {sizes['p5']} to "
                f"{sizes['p95']} px from the 5th to the 95th percentile."
            )


def _format_modes(report: Report) -> Iterator[str]:
    """Yield the image sizes of each camera mode, or of the most frequent ones."""
    modes = sorted(report["modes"], key=lambda mode: -mode["pairs"] - mode["videos"])
    for mode in modes[:_MAX_PRINTED_MODES]:
        sizes = (
            f"{name.upper()} {format_size(mode[f'{name}_size'])}" for name in report["modalities"]
        )
        counts = (
            f"{mode[key]:,} {unit}{'s' * (mode[key] > 1)}"
            for key, unit in (("pairs", "still pair"), ("videos", "video pair"))
            if mode[key]
        )
        yield f"{' with '.join(sizes)}: {' and '.join(counts)}."
    if omitted_count := len(modes[_MAX_PRINTED_MODES:]):
        yield f"... and {omitted_count:,} more image sizes."


def _format_videos(report: Report) -> Iterator[str]:
    if videos := report.get("videos"):
        yield (
            f"{videos['seconds']:,} s of video, sampled at {videos['frame_rate']:g} frames/s "
            f"('frame_rate'): {videos['frames']:,} frames, without {videos['near_duplicates']:,} "
            "near-duplicates."
        )


def _format_offsets(report: Report) -> Iterator[str]:
    if (offsets := report.get("offsets")) and offsets["measured"]:
        yield (
            f"RGB to IR: {offsets['p50']} px at the median and {offsets['p90']} px at the 90th "
            f"percentile, in {offsets['measured']} of {offsets['pairs']} sampled pairs."
        )


def _format_estimates(report: Report) -> Iterator[str]:
    """Yield the estimated homographies as YAML, merged with those that the data file has."""
    if calibration := report.get("calibration"):
        yield ""
        yield (
            f"A calibration was estimated from the images, and leaves {calibration['offset']} px "
            f"at the median: {calibration['file']}"
        )
        if "data_file" not in report:
            yield "If its preview is aligned, put this in the data file:"
            yield from ("", *format_homography(calibration["homography"]), "")
    for subdirectory, value in report.get("estimates", {}).items():
        if not value:
            yield (
                f"No homography could be estimated for '{subdirectory}'. Give four or more points "
                "seen in both images, as homography: [[x_rgb, y_rgb, x_ir, y_ir], ...]"
            )


def _format_next_steps(report: Report) -> Iterator[str]:
    """Yield the data file of a card, and what to do with data that has no labels."""
    path = "DATA_FILE"
    if data_file := report.get("data_file"):
        path = shlex.quote(data_file["path"] or path)
        yield ""
        yield (
            f"A data file to start from: {path}" if data_file["path"] else "Save this as DATA_FILE:"
        )
        yield from ("", *data_file["lines"])
    if not (report["labelled"] or report["problems"]):
        yield ""
        if "estimates" not in report and len(report["modalities"]) == 2:
            yield "Run this check without --quick, which estimates a calibration if one is needed."
        yield (
            f"Next: `act select --data {path} --count 50` chooses pairs to label. Then set "
            f"'labels' in the data file, and run `act train --data {path}`."
        )
        yield f"With a trained model, `act predict MODEL --data {path}` needs no labels."


def format_summary(report: Report, issues: IssueCollector) -> str:
    """Return the statistics, the warnings and the previews' paths, escaped for a terminal."""
    if report["labelled"]:
        lines = [*_format_count_table(report), "", *_format_label_statistics(report)]
    else:
        lines = (
            [f"{report['pairs']:,} pairs, of which none is labelled."] if report["pairs"] else []
        )
    lines += [
        *_format_modes(report),
        *_format_videos(report),
        *_format_offsets(report),
        *_format_estimates(report),
        *(f"Warning: {line}" for line in issues.format_warnings(_WARNING_EXAMPLE_COUNT)),
        *(f"Preview: {path}" for path in report.get("pictures", ())),
        *_format_next_steps(report),
    ]
    return "\n".join(map(escape_control_characters, lines))
