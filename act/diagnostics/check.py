"""The entry points of `act check`: from a config, or from a directory without one, to a report."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from act.config.resolve import ConfigRequest, read_config
from act.datasets.build import build_source, get_budget_and_split
from act.datasets.index.cache import get_cache_directory
from act.datasets.index.file_search import MODALITIES
from act.datasets.index.issues import IssueCollector
from act.diagnostics.cards import (
    find_card_locations,
    find_other_videos,
    format_data_file,
    write_data_file,
)
from act.diagnostics.report import Report, build_report


class CheckSettings(NamedTuple):
    """The options of a check.

    Attributes:
        quick: Whether to check only files and labels, without offsets and previews.
        output_directory: The directory for the previews. None selects one in work_dirs/check/, or
            in the cache if the working directory is read-only.
        sample_count: The maximum number of pairs whose RGB-to-IR offsets are measured.
        force_estimation: Whether to estimate homographies even if the images are aligned.
    """

    quick: bool = False
    output_directory: Path | None = None
    sample_count: int = 100
    force_estimation: bool = False

    def get_output_directory(self, name: str) -> Path | None:
        """Return the directory for the data set `name`, or None if the check writes no files."""
        parent = Path("work_dirs") if os.access(".", os.W_OK) else get_cache_directory()
        return None if self.quick else self.output_directory or parent / "check" / name


def _check_config(
    config: Mapping[str, Any], name: str, settings: CheckSettings
) -> tuple[Report, IssueCollector]:
    source = build_source(config["data"])
    report = build_report(
        source,
        *get_budget_and_split(config),
        settings.get_output_directory(name),
        settings.sample_count,
        settings.force_estimation,
    )
    return report, source.issues


def check_dataset(request: ConfigRequest, settings: CheckSettings) -> tuple[Report, IssueCollector]:
    """Check the data set of a config or a data file.

    Returns:
        The report, and its errors and warnings. Only an error that prevents a report is raised.
    """
    name = (request.data_path or Path(request.name)).stem
    return _check_config(read_config(request, data_only=True), name, settings)


def check_card(
    card: Path | Mapping[str, str], settings: CheckSettings
) -> tuple[Report, IssueCollector]:
    """Check footage that has no data file, and add one to the report. See `check_dataset`.

    `card` is a directory, or the location of the files of each modality.
    """
    if isinstance(card, Path):
        root = Path(os.path.abspath(card))
        locations = find_card_locations(root)
    else:
        root = Path.cwd()
        locations = {name: os.path.abspath(os.path.expanduser(card[name])) for name in card}
    omitted_keys = dict.fromkeys((*MODALITIES, "labels", "train", "val"))
    data = dict(omitted_keys, type="PairFolders", root=str(root), **locations)
    report, issues = _check_config(dict(data=data), root.name, settings)
    if isinstance(card, Path):
        issues.add_warning("other_videos", find_other_videos(root, locations))
    lines = format_data_file(locations, report.get("calibration", {}).get("homography", {}))
    directory = settings.get_output_directory(root.name)
    path = str(write_data_file(directory, lines)) if directory else None
    return report | dict(data_file=dict(path=path, lines=lines)), issues
