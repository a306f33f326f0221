"""The index of one label set: which file, or entry of a combined file, belongs to which pair."""

import itertools
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from act.datasets.index.cache import FileCache
from act.datasets.index.class_map import is_class_number
from act.datasets.index.export_names import ExportNameResolver
from act.datasets.index.file_search import FileList, PairIdResolver, PairMatch
from act.datasets.index.image_index import get_subdirectory
from act.datasets.index.issues import IssueCollector
from act.datasets.index.label_archives import ARCHIVE_SUFFIX, iter_source_ancestors
from act.errors import InputError
from act.formats.annotations.base import ImageAnnotations, normalise_class_name
from act.formats.limits import MAX_DATA_FILE_BYTES
from act.formats.text_files import read_list, read_text
from act.structures.size import Size

# The lists of class names in YOLO exports. They match in any letter case.
_CLASS_LIST_NAMES = (
    "classes.txt",
    "class_names.txt",
    "classes.names",
    "obj.names",
    "_darknet.labels",
    "data.yaml",
    "data.yml",
)
_UNKNOWN_FORMAT_MESSAGE = (
    "the file has no supported label format: use DOTA or YOLO text, VOC or CVAT XML, "
    "or LabelMe, COCO or Label Studio JSON"
)


class AnnotationEntry(NamedTuple):
    """The location of one pair's annotations.

    Attributes:
        path: The label file.
        modality: Set if the entry has the name of only that modality's image.
        annotations: Set if `path` is a combined file, which is read when it is indexed.
    """

    path: str
    modality: str | None
    annotations: ImageAnnotations | None = None


def _read_class_list(path: Path) -> list[str]:
    """Return the class names of a YOLO export, in the order of their numbers."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return list(read_list(path).values())
    try:
        names = yaml.load(read_text(path, MAX_DATA_FILE_BYTES), yaml.BaseLoader).get("names", [])
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        return [name.strip() for name in names]
    except (InputError, yaml.YAMLError, AttributeError, KeyError, RecursionError):
        raise InputError(
            f"{path} does not list class names numbered from 0: set 'names' in the data file"
        ) from None


def _read_directory_class_list(directory: Path) -> list[str]:
    """Return the class names that the lists in `directory` agree on, or [] if it has no list."""
    file_names = [name for name in os.listdir(directory) if name.lower() in _CLASS_LIST_NAMES]
    paths = [directory / name for name in sorted(file_names)]
    lists = {path: names for path in paths if path.is_file() and (names := _read_class_list(path))}
    for entries in itertools.zip_longest(*lists.values()):
        if len({normalise_class_name(name) for name in entries if name is not None}) > 1:
            raise InputError(
                f"{' and '.join(map(str, lists))} number the classes differently: keep one, or "
                "set 'names' in the data file"
            )
    return max(lists.values(), key=len, default=[])


class AnnotationIndex:
    """The label files of one label set, matched to pairs.

    A file with a pair's name is read on demand. Any other file is read immediately, because it may
    be a combined file, which annotates many images.

    Args:
        root: The directory of the data set, where the search for a list of class names ends.
        cache: A cache of `read_annotations`.
        files: The stems and paths of the label files.
        id_resolver: Resolves the names of files and of images to pairs.
        issues: Receives the errors and warnings.
        dialect: The format of text files, as in `read_annotations`.
        class_names: The name of each class number. By default, the list in a YOLO export.

    Attributes:
        entries: The entry of each annotated pair, by stem.
        unmatched_entries: The entries of combined files that match no pair, by image name.
    """

    def __init__(
        self,
        root: Path,
        cache: FileCache[list[ImageAnnotations]],
        files: FileList,
        id_resolver: PairIdResolver,
        issues: IssueCollector,
        dialect: str | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        self.root = root
        self.id_resolver = id_resolver
        self.issues = issues
        self.dialect = dialect
        self.class_names = class_names
        self.entries: dict[str, AnnotationEntry] = {}
        self.unmatched_entries: dict[str, AnnotationEntry] = {}
        self._cache = cache
        self._export_resolver = ExportNameResolver(id_resolver)
        self._class_lists: dict[str, list[str]] = {}  # by directory
        self._add_files(files)

    def _add_files(self, files: FileList) -> None:
        combined_files = []
        for stem, path in files:
            if match := self._find_pair(self._qualify_name(stem, path), path):
                self._add_entry(match, path)
            elif self.dialect == "vedai" or not path.lower().endswith(".txt"):
                combined_files.append((stem, path))
            elif os.path.basename(path).lower() not in _CLASS_LIST_NAMES:
                self.issues.add_warning("unmatched_labels", [path])
        contents = self._cache([(path, (0, 0), self.dialect) for _, path in combined_files])
        for (stem, path), content in zip(combined_files, contents, strict=True):
            self.add_combined_file(stem, path, content)

    def _qualify_name(self, stem: str, path: str) -> str:
        """Return `stem` or, if that matches several pairs, the image path that its file states.

        X-AnyLabeling saves the files of all subdirectories in one directory.
        """
        if path.lower().endswith(".json"):
            try:
                self.id_resolver.find_pair(stem)
            except ValueError:
                for annotations in self._cache([(path, (0, 0), self.dialect)])[0]:
                    with suppress(ValueError):
                        if self.id_resolver.find_pair(annotations.image_path):
                            return annotations.image_path
        return stem

    def _find_pair(self, name: str, location: str) -> PairMatch | None:
        try:
            return self._export_resolver.find_any_pair(name)
        except ValueError as error:
            self.issues.add_error(location, str(error))
            return None

    def _add_entry(
        self, match: PairMatch, path: str, annotations: ImageAnnotations | None = None
    ) -> None:
        entry = AnnotationEntry(path, match.modality, annotations)
        if (first_entry := self.entries.setdefault(match.stem, entry)) is not entry:
            self.issues.add_error(
                f"{first_entry.path} and {path} ('{match.stem}')",
                "a pair has two sets of labels: keep one, or give 'labels' a pattern for each of "
                "rgb and ir",
            )

    def add_combined_file(self, stem: str, path: str, content: list[ImageAnnotations]) -> None:
        """Match each image's annotations in `content`, which was read from `path`, to its pair."""
        subdirectory = get_subdirectory(stem)
        for annotations in content:
            name = annotations.image
            location = annotations.format_location(path)
            # The export of one flight may name its images without the flight's directory.
            if subdirectory in self.id_resolver.subdirectories and not {"/", "\\"} & set(name):
                name = f"{subdirectory}/{name}"
            is_unreadable = not annotations.image and annotations.errors and not len(annotations)
            if is_unreadable and self.dialect != "vedai":
                for number, message in annotations.errors:
                    self.issues.add_error(annotations.format_location(path, number), message)
            elif annotations.image and (match := self._find_pair(name, location)):
                self._add_entry(match, path, annotations)
            else:
                entry = AnnotationEntry(path, None, annotations)
                self.unmatched_entries[annotations.image or stem] = entry
                self.issues.add_warning("unmatched_labels", [location])
                self.issues.add_warning("unmatched_boxes", [], len(annotations))
        if not content:
            self.issues.add_warning("unmatched_labels", [path])

    def _find_class_list(self, directory: Path) -> list[str]:
        """Return the nearest list of class names, searching from `directory` up to `root`.

        The search goes through an unpacked archive, and continues beside the archive's file.
        """
        ancestors = list(iter_source_ancestors(directory))
        suffixes = [ancestor.suffix.lower() for ancestor in ancestors]
        archive_depth = suffixes.index(ARCHIVE_SUFFIX) + 1 if ARCHIVE_SUFFIX in suffixes else 0
        for depth, ancestor in enumerate(ancestors):
            if names := _read_directory_class_list(ancestor):
                return names
            if depth >= archive_depth and (
                ancestor == self.root or not ancestor.is_relative_to(self.root)
            ):
                break
        return []

    def resolve_class_name(self, name: str, path: str) -> str:
        """Return the name of a class number in the text file `path` if it has one, else `name`."""
        if not (is_class_number(name) and path.lower().endswith(".txt")):
            return name
        if self.dialect == "vedai":
            return f"code {name}"
        directory = os.path.dirname(path)
        if not self.class_names and directory not in self._class_lists:
            self._class_lists[directory] = self._find_class_list(Path(directory))
        if not (class_names := self.class_names or self._class_lists[directory]):
            return name
        return class_names[int(name)] if int(name) < len(class_names) else f"number {name}"

    def read_annotations(
        self, stems: Collection[str], sizes: Mapping[str, Size]
    ) -> dict[str, ImageAnnotations]:
        """Return the annotations of `stems`, given the (width, height) of each annotated image."""
        unread_stems = [stem for stem in stems if self.entries[stem].annotations is None]
        jobs = [(self.entries[stem].path, sizes[stem], self.dialect) for stem in unread_stems]
        contents = dict(zip(unread_stems, self._cache(jobs), strict=True))
        annotations_by_stem = {}
        for stem in stems:
            if (annotations := self.entries[stem].annotations) is not None:
                annotations_by_stem[stem] = annotations
            elif len(contents[stem]) == 1:
                annotations_by_stem[stem] = contents[stem][0]
            else:
                annotations_by_stem[stem] = ImageAnnotations(errors=[(0, _UNKNOWN_FORMAT_MESSAGE)])
        return annotations_by_stem
