"""The source for a user's directories of images and labels."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from act.calibration.preprocessing import PairPreprocessor, ThermalScaling
from act.datasets.footage import find_media_pairs, group_indexed_stills, group_sampled_videos
from act.datasets.index.class_map import ClassMap
from act.datasets.index.file_search import MODALITIES, FileList, find_files, index_by_stem
from act.datasets.index.frame_cache import SampledVideo
from act.datasets.index.label_archives import find_label_files
from act.datasets.index.label_loader import LabelOptions
from act.datasets.index.pairing import PairPaths, find_pairs
from act.datasets.sources.data_config import DataConfig, Modality, parse_data_config
from act.datasets.sources.data_footage import find_video_pairs, sample_videos
from act.datasets.sources.homography import build_footage_calibrations
from act.datasets.sources.split_source import SplitPairSource
from act.datasets.video_frames import find_named_frames, list_frame_pairs
from act.errors import InputError
from act.formats.images import IMAGE_SUFFIXES
from act.formats.videos import is_video


class PairFolders(SplitPairSource):
    """A data set in directories, as a data file or a config describes it.

    Args:
        root: The directory that relative paths start from. Any `NAME.txt` in it is a split.
            val.txt and test.txt are never trained on, even if no key names them.
        keys: The fields of `DataConfig`.
    """

    def __init__(self, root: str | Path, **keys: Any) -> None:
        super().__init__(root)
        config = parse_data_config(keys)
        self.tail = config.tail
        self.frame_rate = config.frame_rate
        modalities: tuple[Modality, ...] = tuple(
            name for name in MODALITIES if getattr(config, name) is not None
        )
        locations: dict[str, str] = {name: getattr(config, name) for name in modalities}
        video_pairs = find_video_pairs(self.root, locations, config, self.issues)
        stills = self._find_stills(locations, has_videos=bool(video_pairs))
        self._index_images(stills, PairPreprocessor(modalities, config.thermal or ThermalScaling()))
        label_sets = self._find_label_sets(config)
        labelled_indices = {}
        if video_pairs:
            label_names = self._iter_label_names(label_sets)
            labelled_indices = find_named_frames(label_names, video_pairs, self.issues)
        videos = sample_videos(video_pairs, config, labelled_indices, self.issues)
        self._calibrate(config, videos)
        if video_pairs:
            self._add_videos(videos, labelled_indices)
        options = LabelOptions(config.drawn_on, config.angle, config.ignore_difficult)
        self._index_labels(label_sets, options, config.format, config.names)
        self.offsets_known = len(modalities) == 2 and (config.aligned or len(label_sets) == 2)
        self._read_lists(config, keys)
        self.class_map = self._build_class_map(config)
        if config.train is None or "train" in self.splits:
            self._complete_splits()

    def _find_stills(self, locations: Mapping[str, str], has_videos: bool) -> dict[str, PairPaths]:
        """Return the pairs of image files. Unless `has_videos`, there must be at least one."""
        if has_videos:
            return find_media_pairs(self.root, locations, IMAGE_SUFFIXES, self.issues)
        if not locations:
            raise InputError("the data names no images: set 'rgb', 'ir' or both")
        files = {}
        for modality, location in locations.items():
            entries = find_files(self.root, location, IMAGE_SUFFIXES)  # or any single file
            entries = [(stem, path) for stem, path in entries if not is_video(path)]
            if not entries:
                raise InputError(
                    f"{self.root / location} contains no images: set '{modality}' to JPEG, PNG or "
                    "TIFF files, or to videos that pair up, with a 'frame_rate' above 0"
                )
            files[modality] = index_by_stem(entries, self.issues)
        return find_pairs(files, self.issues)

    def _find_label_sets(self, config: DataConfig) -> dict[str | None, FileList]:
        """Return the label files, as `_index_labels` takes them."""
        modalities = self.preprocessor.modalities
        locations: dict[str | None, str] = {}
        if isinstance(config.labels, Mapping):
            locations = {name: config.labels[name] for name in modalities if name in config.labels}
            if len(locations) > len(set(locations.values())):  # both keys name one label set
                locations = {None: config.labels["ir"]}
        elif config.labels is not None:
            locations = {None: config.labels}
        return {key: find_label_files(self.root, location) for key, location in locations.items()}

    def _iter_label_names(self, label_sets: Mapping[str | None, FileList]) -> Iterator[str]:
        """Yield the names of the label files and of the images in them, except stills' stems."""
        combined_paths = []
        for stem, path in chain(*label_sets.values()):
            if stem not in self.image_index.paths:  # VIDEO/000120 also matches a still 000120
                yield stem
            with suppress(ValueError):  # the name matches several stills
                if not (path.lower().endswith(".txt") or self.id_resolver.find_pair(stem)):
                    combined_paths.append(path)
        contents = self.annotation_cache([(path, (0, 0), None) for path in combined_paths])
        yield from (annotations.image for annotations in chain(*contents))

    def _calibrate(self, config: DataConfig, videos: Mapping[str, SampledVideo]) -> None:
        """Apply `homography`. Without image sizes, it refers to the stills, or else to `videos`."""
        if config.homography is not None and len(self.preprocessor.modalities) == 2:
            footage = group_indexed_stills(self.image_index) or group_sampled_videos(videos)
            self.image_index.preprocessor = msgspec.structs.replace(
                self.preprocessor, calibrations=build_footage_calibrations(config, footage)
            )

    def _add_videos(
        self, videos: dict[str, SampledVideo], labelled_video_stems: Collection[str]
    ) -> None:
        """Index the frames of `videos` with the stills.

        A camera often records video in another mode than stills. If that has no calibration, its
        unlabelled videos are skipped, so that they do not prevent training on the stills.
        """
        stills = self.image_index.paths
        if not (stills or videos):
            self.issues.raise_if_errors()
            raise InputError(
                "no video has a frame in both cameras: check the files and 'video_offset' "
                f"({'; '.join(self.issues.format_warnings())})"
            )
        self.videos, included = videos, dict(videos)
        for group in group_sampled_videos(videos) if stills else ():
            try:
                self.preprocessor.get_frame(*group.mode, group.subdirectory)
            except InputError:
                stems = [stem for stem in group.pairs if stem not in labelled_video_stems]
                self.issues.add_warning("uncalibrated_videos", stems)
                for stem in stems:
                    del included[stem]
        paths = {**list_frame_pairs(included), **stills}
        self._index_images(dict(sorted(paths.items())), self.preprocessor)

    def _build_class_map(self, config: DataConfig) -> ClassMap:
        ignore = [str(name) for name in config.ignore]
        background = [str(name) for name in config.background]
        if config.classes:
            merge = {key: list(map(str, names)) for key, names in (config.merge or {}).items()}
            return ClassMap(list(map(str, config.classes)), merge, ignore, background=background)
        class_map = ClassMap.from_names(self.count_class_names(), ignore, background, self.issues)
        if config.merge or (class_map.classes and all(map(str.isdecimal, class_map.classes))):
            raise InputError(
                f"the labels under {self.root} number their classes, or 'merge' is set: "
                "list the names as 'classes', in the order of the numbers"
            )
        return class_map
