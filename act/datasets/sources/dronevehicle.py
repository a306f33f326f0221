"""DroneVehicle (Sun et al., TCSVT 2022), as downloaded or in C²Former's cropped layout."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from mmrotate.registry import DATASETS

from act.calibration.preprocessing import PairPreprocessor
from act.datasets.file_source import FilePairSource
from act.datasets.index.class_map import ClassMap
from act.datasets.index.file_search import MODALITIES, FileList, find_files, index_by_stem
from act.datasets.index.label_loader import LabelOptions
from act.datasets.index.pairing import match_pairs
from act.errors import InputError
from act.formats.annotations.base import NO_GEOMETRY_MESSAGE
from act.formats.annotations.reader import LABEL_SUFFIXES
from act.formats.images import IMAGE_SUFFIXES

CLASSES = ("car", "truck", "freight_car", "bus", "van")  # in the order of YOLO conversions
# The class "*" marks an ignored region. It is renamed, because `ClassMap` reads it as a wildcard.
_CORRECTIONS = {"feright_car": "freight_car", "feright": "freight_car", "truvk": "truck", "*": "?"}
_SPLITS = ("train", "val", "test")
_BORDER = (840, 712, 100)  # width, height and white margin of the downloaded images, in pixels

# A layout gives the directory of each role, where {0} is the split.
_SUFFIXES = dict(
    rgb=IMAGE_SUFFIXES, ir=IMAGE_SUFFIXES, rgb_labels=LABEL_SUFFIXES, ir_labels=LABEL_SUFFIXES
)
_FLAT_LAYOUT = dict(rgb="{0}img", ir="{0}imgr", rgb_labels="{0}label", ir_labels="{0}labelr")
_NESTED_LAYOUT = {role: "{0}/" + directory for role, directory in _FLAT_LAYOUT.items()}
_YOLO_LAYOUT = dict(rgb="{0}/rgb", ir="{0}/ir", ir_labels="{0}/labels")


def _find_cropped_files(root: Path, split: str) -> Mapping[str, FileList]:
    """Find C²Former's ID.jpg, ID_tir.jpg and ID_tir.txt, in directories that start with `split`."""
    files: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for directory in sorted(root.iterdir()):
        if not (directory.name.lower().startswith(split) and directory.is_dir()):
            continue
        for stem, path in find_files(root, directory.name, (*IMAGE_SUFFIXES, ".txt")):
            number, ir_marker, _ = stem.rpartition("/")[2].partition("_tir")
            if not path.lower().endswith(".txt"):
                files["ir" if ir_marker else "rgb"].append((number, path))
            elif ir_marker:
                files["ir_labels"].append((number, path))
    return files if "ir" in files else {}


def _find_split_files(root: Path, split: str) -> Mapping[str, FileList]:
    """Return the files of one split by role, with their numbers as stems."""
    for layout in (_NESTED_LAYOUT, _FLAT_LAYOUT, _YOLO_LAYOUT):
        directories = {role: template.format(split) for role, template in layout.items()}
        if all((root / directories[modality]).is_dir() for modality in MODALITIES):
            return {
                role: find_files(root, directory, _SUFFIXES[role])
                for role, directory in directories.items()
                if role == "ir_labels" or (root / directory).is_dir()  # RGB labels are optional
            }
    return _find_cropped_files(root, split)


@DATASETS.register_module()
class DroneVehicle(FilePairSource):
    """DroneVehicle, with stems such as `train/00001`. Images of 840×712 lose their white border.

    Args:
        root: The directory that contains the splits.
        ignore_difficult: Whether objects that are flagged as difficult become ignored regions.
    """

    tail = ("truck", "freight_car", "van")

    def __init__(self, root: str | Path, ignore_difficult: bool = False) -> None:
        super().__init__(root)
        files: dict[str, list[tuple[str, str]]] = defaultdict(list)
        if self.root.is_dir():
            for split in _SPLITS:
                for role, split_files in _find_split_files(self.root, split).items():
                    files[role] += [(f"{split}/{stem}", path) for stem, path in split_files]

        rgb, ir = (index_by_stem(files[modality], self.issues) for modality in MODALITIES)
        if not (paths := match_pairs(rgb, ir, self.issues)):
            raise InputError(
                f"{self.root} contains no DroneVehicle pairs: set --data-root to the directory "
                "with train/trainimg and train/trainimgr, or with train* and val* directories of "
                "ID.jpg and ID_tir.jpg"
            )
        self._index_images(paths, PairPreprocessor(border=_BORDER))
        self._unpaired_paths = {stem: rgb.get(stem) or ir[stem] for stem in rgb.keys() ^ ir.keys()}

        label_sets: dict[str | None, FileList] = {
            modality: label_files
            for modality in MODALITIES
            if (label_files := files[f"{modality}_labels"])
        }
        options = LabelOptions(
            ignore_difficult=ignore_difficult,
            published=True,
            tolerated_errors={NO_GEOMETRY_MESSAGE: "no_geometry"},
        )
        self._index_labels(label_sets, options, class_names=CLASSES)
        self.class_map = ClassMap(CLASSES, ignore=["?"], corrections=_CORRECTIONS)
        self.offsets_known = len(label_sets) == 2
        self.confirmed = self.annotated
        subdirectories = self.id_resolver.subdirectories
        self.splits = {split: subdirectories[split] for split in _SPLITS if split in subdirectories}

    def stems(self, split: str) -> list[str]:
        """Return the stems of `split`. An unpaired image of an evaluation split is an error."""
        for stem, path in self._unpaired_paths.items():
            if split != "train" and stem.startswith(f"{split}/"):
                self.issues.add_error(
                    path,
                    "the image of the other modality is missing, which would change the metrics: "
                    "download it again",
                )
        return super().stems(split)
