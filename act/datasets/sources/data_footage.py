"""The stills and videos that the `data` of a `PairFolders` source names, without indexing it."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from act.datasets.footage import Footage, find_media_pairs, group_footage, group_sampled_videos
from act.datasets.index.cache import get_cache_directory
from act.datasets.index.file_search import MODALITIES, find_files
from act.datasets.index.frame_cache import SampledVideo, sample_video
from act.datasets.index.issues import IssueCollector
from act.datasets.index.pairing import PairPaths
from act.datasets.sources.data_config import DataConfig, parse_data_config
from act.errors import InputError, suggest_key
from act.formats.images import IMAGE_SUFFIXES
from act.formats.videos import VIDEO_SUFFIXES

_VIDEO_KEYS = "frame_rate", "video_offset"


def get_data_locations(data: Mapping[str, Any]) -> dict[str, str]:
    """Return the absolute directory, pattern or file of each modality that `data` has."""
    config = parse_data_config({name: data[name] for name in MODALITIES if name in data})
    root = Path(data["root"]).expanduser().absolute()
    return {
        name: str(root / Path(location.replace("\\", "/")).expanduser())
        for name in MODALITIES
        if (location := getattr(config, name))
    }


def has_stills(data: Mapping[str, Any]) -> bool:
    """Return whether every modality of `data` has an image file."""
    with suppress(InputError):
        return all(
            any(
                path.lower().endswith(IMAGE_SUFFIXES)
                for _, path in find_files(Path(), location, IMAGE_SUFFIXES)
            )
            for location in get_data_locations(data).values()
        )
    return False


def find_data_footage(
    data: Mapping[str, Any], suffixes: tuple[str, ...], issues: IssueCollector | None = None
) -> list[Footage]:
    """Return the result of `find_media_pairs` for `data`, by camera mode and subdirectory."""
    return group_footage(find_media_pairs(Path(), get_data_locations(data), suffixes, issues))


def find_video_pairs(
    root: Path, locations: Mapping[str, str], config: DataConfig, issues: IssueCollector
) -> dict[str, PairPaths]:
    """Return the pairs of videos that `config` samples. See `find_media_pairs`."""
    return find_media_pairs(root, locations, VIDEO_SUFFIXES, issues) if config.frame_rate else {}


def _resolve_offsets(config: DataConfig, stems: Collection[str]) -> Mapping[str, float]:
    """Return the `video_offset` of the videos `stems`. One that it does not name is omitted."""
    if not isinstance(offsets := config.video_offset, Mapping):
        return dict.fromkeys(stems, offsets)
    if stems and (name := next((name for name in offsets if name not in stems), None)):
        raise InputError(f"'video_offset' names no video '{name}': {suggest_key(name, stems)}")
    return offsets


def sample_videos(
    pairs: Mapping[str, PairPaths],
    config: DataConfig,
    labelled_indices: Mapping[str, set[int]],
    issues: IssueCollector,
) -> dict[str, SampledVideo]:
    """Call `sample_video` for each of `pairs`, and omit those that give no frame.

    Args:
        pairs: The paths of the videos, by stem.
        config: Its `frame_rate` and `video_offset` apply.
        labelled_indices: Each video's frames that have labels. They are included at any rate.
        issues: Receives a warning for lost frames, or an error if labels are lost with them.
    """
    offsets = _resolve_offsets(config, pairs)
    videos = {}
    for stem, paths in pairs.items():
        required = labelled_indices.get(stem, set())
        try:
            video = sample_video(stem, paths, config.frame_rate, offsets.get(stem, 0), required)
        except InputError as error:
            messages, lost_indices = [str(error)], required
        except OSError as error:
            raise InputError(
                f"cannot store the frames of {paths[1]} in {get_cache_directory()} "
                f"({error.strerror}): set ACT_CACHE to a directory with free space, or lower "
                "'frame_rate'"
            ) from None
        else:
            messages, lost_indices = video.sample.errors, required - video.frames.keys()
            if video.sample.unpaired_count:
                issues.add_warning("lone_frames", [paths[1]], video.sample.unpaired_count)
            if video.frames:
                videos[stem] = video
        issues.add_warning("damaged_videos", messages)
        for index in sorted(lost_indices):
            issues.add_error(
                f"{paths[1]}, frame {index}",
                "the frame has labels, but is missing from one of its videos or corrupt: copy "
                "the videos again, check 'video_offset', or remove the labels",
            )
    return videos


def sample_data_footage(data: Mapping[str, Any]) -> list[Footage]:
    """Return the stills of `data`, and then its sampled videos, by camera mode and subdirectory."""
    config = parse_data_config({key: data[key] for key in _VIDEO_KEYS if key in data})
    pairs = find_video_pairs(Path(), get_data_locations(data), config, issues := IssueCollector())
    videos = sample_videos(pairs, config, {}, issues)
    return [*find_data_footage(data, IMAGE_SUFFIXES), *group_sampled_videos(videos)]
