"""The base class of the sources that read image and label files."""

import copy
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from act.calibration.preprocessing import PairPreprocessor
from act.datasets.index.annotation_index import AnnotationIndex
from act.datasets.index.cache import FileCache
from act.datasets.index.class_map import ClassMap
from act.datasets.index.file_search import FileList, PairIdResolver
from act.datasets.index.frame_cache import SampledVideo
from act.datasets.index.image_index import ImageIndex
from act.datasets.index.issues import IssueCollector
from act.datasets.index.label_loader import LabelLoader, LabelOptions
from act.datasets.index.pairing import PairPaths
from act.datasets.source import PairSource
from act.datasets.video_frames import list_frame_pairs
from act.errors import InputError
from act.formats.annotations.base import ImageAnnotations
from act.formats.annotations.reader import read_annotations
from act.structures import Labels
from act.structures.pair_record import PairSignature

# CVAT writes one of these files above its per-image labels, in YOLO and in VOC format.
_EXPORT_MARKER_NAMES = ("obj.data", "labelmap.txt")


def _is_in_export(directory: Path, root: Path) -> bool:
    """Return whether `directory`, or a parent that is not above `root`, has an export's marker."""
    return any(
        (parent / name).is_file()
        for parent in (directory, *directory.parents)
        if parent not in root.parents
        for name in _EXPORT_MARKER_NAMES
    )


class FilePairSource(PairSource):
    """A source of files, which collects their errors in `issues` to report them together.

    A subclass finds the files, calls `_index_images` and `_index_labels`, and sets `class_map` and
    `splits`.

    Attributes:
        root: The absolute directory of the data set.
        class_map: The class index of each raw class name.
        splits: The stems of each split.
        annotated: The stems of the pairs that have labels. The loaders share this set.
        confirmed: The stems of the pairs whose empty labels are confirmed to mean "no objects".
        excluded: The stems that were removed from "train", because they would leak evaluation data.
        list_issues: The errors of the lists that no key names. Only `check_split` reports them.
        has_automatic_split: Whether no list defines "val", so that it is a held-out subset.
        has_stored_split: Whether that subset follows a split that ACT 0.4.0 stored for this path.
        videos: The videos by stem. Their frames are pairs, unless they lack a calibration.
        frame_rate: The number of frames that are sampled for each second of video.
        label_loaders: A loader for each label set: one for both modalities, or RGB's and then IR's.
    """

    class_map: ClassMap
    splits: dict[str, list[str]]
    confirmed: Collection[str] = ()
    has_automatic_split = False
    has_stored_split = False
    frame_rate = 0.0

    def __init__(self, root: str | Path) -> None:
        self.root = Path(root).expanduser().absolute()
        self.label_loaders: list[LabelLoader] = []
        self.videos: dict[str, SampledVideo] = {}
        self.annotated: set[str] = set()
        self.excluded: set[str] = set()
        self.list_issues = IssueCollector()
        self.annotation_cache = FileCache(
            self.root, "Reading labels", read_annotations, list[ImageAnnotations]
        )

    def _index_images(self, paths: Mapping[str, PairPaths], preprocessor: PairPreprocessor) -> None:
        self.image_index = ImageIndex(self.root, paths, preprocessor, self.issues)
        self.id_resolver = PairIdResolver(paths, set(list_frame_pairs(self.videos)))

    def _index_labels(
        self,
        label_sets: Mapping[str | None, FileList],
        options: LabelOptions,
        dialect: str | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        """Create a loader for each label set.

        Args:
            label_sets: One set, or RGB's and then IR's. The key is the annotated modality, or None
                if it is not specified.
            options: How the annotations are interpreted.
            dialect: The format of text files, as in `read_annotations`.
            class_names: The name of each class number.
        """
        for modality, files in label_sets.items():
            annotation_index = AnnotationIndex(
                self.root,
                self.annotation_cache,
                files,
                self.id_resolver,
                self.issues,
                dialect,
                class_names,
            )
            self.annotated.update(annotation_index.entries)
            set_options = replace(options, drawn_on=modality or options.drawn_on)
            self.label_loaders.append(
                LabelLoader(annotation_index, self.annotated, self.image_index, set_options)
            )

    @property
    def classes(self) -> list[str]:  # type: ignore[override]
        """The class names, in the order of their indices."""
        return self.class_map.classes

    @property
    def preprocessor(self) -> PairPreprocessor:
        """The preprocessor of the image index."""
        return self.image_index.preprocessor

    @property
    def file_source(self) -> "FilePairSource":
        """This source itself."""
        return self

    def get_paths(self, stem: str) -> PairPaths:
        """Return the paths of the RGB and the IR image."""
        return self.image_index.paths[stem]

    def read_signatures(self, stems: Collection[str]) -> list[PairSignature]:
        """Return the signature of each pair's image files."""
        return self.image_index.read_pair_signatures(stems)

    def replace_preprocessor(self, preprocessor: PairPreprocessor) -> "FilePairSource":
        """Return a shallow copy whose image files are read with `preprocessor`."""
        derived = copy.copy(self)
        derived.image_index = self.image_index.replace_preprocessor(preprocessor)
        return derived

    def validate(
        self, stems: Collection[str], decode: bool = False, is_evaluation: bool = False
    ) -> list[str]:
        """Return those of `stems` whose images are readable, and report the rest to `issues`."""
        return self.image_index.filter_valid_pairs(stems, decode, is_evaluation)

    def stems(self, split: str) -> list[str]:
        """Return the stems of `split`, which must be a key of `splits`."""
        if split not in self.splits:
            raise InputError(f"{self.root} has no split '{split}': use {', '.join(self.splits)}")
        return self.splits[split]

    def check_split(self, split: str) -> None:
        """Report each training pair in the evaluation split `split`, and any `list_issues`."""
        for message, locations in self.list_issues.errors.items():
            self.issues.errors[message].update(locations)
        training_stems = set(self.splits.get("train", ()))
        hint = "" if split in ("val", "test") else ", or set 'test' to its list and train again"
        for stem in filter(training_stems.__contains__, self.splits.get(split, ())):
            self.issues.add_error(
                f"'{stem}'",
                f"the pair is in both 'train' and '{split}', so the metrics would include training "
                f"pairs: remove it from one split{hint}",
            )

    def check_pre_labels(self, stems: Collection[str]) -> None:
        """Report the loaded labels of `stems` that are a model's unconfirmed, unedited output."""
        for loader in self.label_loaders:
            loader.report_pre_labels([stem for stem in stems if stem not in self.confirmed])

    def reassign_validation_split(self, previous: Mapping[str, bool]) -> None:
        """Assign the automatic split again. `previous` says whether certain pairs are held out."""
        raise NotImplementedError

    def replace_validation_split(self, stems: Sequence[str]) -> None:
        """Make `stems` the automatic validation split."""
        raise NotImplementedError

    def restore_legacy_splits(self, validation_stems: Sequence[str] | None) -> bool:
        """Restore the splits that ACT 0.4.0 derived, and return whether a run could differ.

        Args:
            validation_stems: Replaces an automatic validation split. None keeps the current one.
        """
        return False

    def has_labels(self, stem: str) -> bool:
        """Return whether the pair is annotated, without reading its labels."""
        return stem in self.annotated

    def has_exported_labels(self, stem: str) -> bool:
        """Return whether the pair's labels are in an export, which also lists unopened images."""
        entries = (loader.annotation_index.entries.get(stem) for loader in self.label_loaders)
        return any(
            _is_in_export(Path(entry.path).parent, self.root)
            if entry.annotations is None
            else not entry.annotations.is_submitted
            for entry in entries
            if entry
        )

    def images(self, stem: str) -> tuple[np.ndarray, np.ndarray]:
        """Read the RGB and the IR image, both (H, W, 3) uint8 in the pair's reference frame."""
        return self.image_index.read_images(stem)

    def labels(self, stem: str) -> tuple[Labels, Labels]:
        """Return the RGB and the IR labels. If they must be loaded, raise any collected errors."""
        if (labels := self.get_cached_labels(stem)) is None:
            self.validate([stem], is_evaluation=True)
            self.load_labels([stem])
            self.issues.raise_if_errors()
            labels = self.get_cached_labels(stem)
        assert labels is not None
        return labels

    def get_cached_labels(self, stem: str) -> tuple[Labels, Labels] | None:
        """Return the RGB and the IR labels, or None if they are not loaded or failed to load."""
        loaders = self.label_loaders
        if loaders and stem in loaders[0].labels and stem in loaders[-1].labels:
            return loaders[0].labels[stem], loaders[-1].labels[stem]
        return None

    def load_labels(self, stems: Collection[str]) -> None:
        """Load the labels of `stems` in one batch, and report their errors to `issues`."""
        indices = [loader.annotation_index for loader in self.label_loaders]
        complete_stems = []
        for stem in stems:
            entries = [index.entries[stem] for index in indices if stem in index.entries]
            if not self.has_labels(stem):
                self._report_missing_labels(stem)
            elif len(entries) < len(indices):
                self.issues.add_error(
                    entries[0].path,
                    "the pair's other image has no labels: add its file, or remove this one",
                )
            else:
                complete_stems.append(stem)
        for loader in self.label_loaders:
            loader.load_labels(complete_stems, self.class_map)

    def count_class_names(self) -> Counter[str]:
        """Return the number of images in which each raw class name occurs, over all label sets."""
        return sum((loader.count_class_names() for loader in self.label_loaders), Counter())

    def _report_missing_labels(self, stem: str) -> None:
        self.issues.add_error(
            self.get_paths(stem)[1],
            "the pair has no labels: add its file (an empty one if it shows no object), "
            "or remove the pair from its list",
        )
