"""VEDAI (Razakarivony and Jurie, 2016), as downloaded."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mmrotate.registry import DATASETS

from act.calibration.preprocessing import PairPreprocessor
from act.datasets.budget import shuffle_by_hash
from act.datasets.file_source import FilePairSource
from act.datasets.index.class_map import ClassMap
from act.datasets.index.file_search import FileList, find_files, index_by_stem
from act.datasets.index.label_loader import LabelOptions
from act.datasets.index.pairing import find_pairs
from act.datasets.sources.data_config import Modality
from act.errors import InputError, suggest_key
from act.formats.annotations.base import NO_GEOMETRY_MESSAGE, ImageAnnotations, normalise_class_name
from act.formats.images import IMAGE_SUFFIXES
from act.formats.text_files import read_list

CLASS_CODES = dict(
    car=1, truck=2, tractor=4, camping_car=5, motorcycle=7, bus=8, van=9, other=10, pickup=11,
    boat=23, plane=31,
)  # fmt: skip
_FILE_SUFFIXES = dict(rgb="co", ir="ir")
_VALIDATION_FRACTION = 0.2  # of the images that contain one of `classes`


def _build_class_map(classes: Sequence[str], other_classes: str) -> ClassMap:
    """Map the codes of `classes` to their indices, and all other codes to `other_classes`."""
    if other_classes not in ("ignore", "background"):
        raise InputError(f"data.other_classes must be ignore or background, got {other_classes!r}")
    classes = [normalise_class_name(name) for name in classes]
    for name in classes:
        if name not in CLASS_CODES:
            raise InputError(f"VEDAI has no class '{name}': {suggest_key(name, CLASS_CODES)}")
    raw_names = {name: f"code {code}" for name, code in CLASS_CODES.items()}
    merge = {name: [raw_names[name]] for name in classes}
    other_names = [raw_name for name, raw_name in raw_names.items() if name not in classes]
    if other_classes == "background":
        return ClassMap(classes, merge, background=other_names)
    return ClassMap(classes, merge, ignore=other_names)


@DATASETS.register_module()
class Vedai(FilePairSource):
    """VEDAI, whose two cameras are exactly aligned.

    Args:
        root: The directory that contains `Vehicules1024` and `Annotations1024`, or those for 512.
        size: The side length of the images in pixels, 1024 or 512.
        classes: The paper does not name its four. These occur in 961 images, against its 964.
        fold: An official fold, 1 to 10. Without one, the images that contain one of `classes` are
            split 4:1, which is our reading of the paper.
        seed: The seed of that split.
        combined: Whether to read the combined annotation file, or each image's file. By default,
            the combined file if it exists.
        camera: "rgb" or "ir", to read only that camera's images.
        other_classes: What vehicles of other classes than `classes` are: "ignore" makes them
            ignored regions, and "background" omits their boxes.

    Attributes:
        full_splits: The stems of each split, including the pairs whose images are absent.
    """

    def __init__(
        self,
        root: str | Path,
        size: int = 1024,
        classes: Sequence[str] = ("car", "truck", "tractor", "camping_car"),
        fold: int | None = None,
        seed: int = 0,
        combined: bool | None = None,
        camera: Modality | None = None,
        other_classes: str = "ignore",
    ) -> None:
        super().__init__(root)
        self.class_map = _build_class_map(classes, other_classes)
        self._find_images(size, camera)
        self.offsets_known = camera is None
        label_files = self._find_label_files(size, combined)
        self._index_labels(
            {camera or "ir": label_files}, LabelOptions(published=True), dialect="vedai"
        )
        annotations = self._read_complete_annotations()
        self.confirmed = self.annotated
        train, val = self._read_fold(fold) if fold else self._split_by_seed(annotations, seed)
        self.full_splits = dict(train=train, val=val)
        self.splits = dict(train=sorted(self.annotated & train), val=sorted(self.annotated & val))
        self.issues.add_warning("unlisted", sorted(self.image_index.paths.keys() - train - val))

    def _find_images(self, size: int, camera: Modality | None) -> None:
        if camera not in (None, *_FILE_SUFFIXES):
            raise InputError(f"data.camera must be rgb, ir or None, got {camera!r}")
        modalities: tuple[Modality, ...] = (camera,) if camera else ("rgb", "ir")
        files: dict[str, dict[str, str]] = {}
        for modality in modalities:
            pattern = f"Vehicules{size}/*_{_FILE_SUFFIXES[modality]}.*g"
            paths = find_files(self.root, pattern, IMAGE_SUFFIXES)
            if not paths:
                raise InputError(
                    f"{self.root / pattern} matches no image: check data.size, or set data.camera "
                    "to the camera whose images you have"
                )
            files[modality] = index_by_stem(paths, self.issues)
        self._index_images(find_pairs(files, self.issues), PairPreprocessor(modalities))

    def _find_label_files(self, size: int, combined: bool | None) -> FileList:
        files = find_files(self.root, f"Annotations{size}", (".txt",))
        combined_files = [
            (stem, path) for stem, path in files if stem.lower() == f"annotation{size}"
        ]
        per_image_files = [(stem, path) for stem, path in files if stem.isdecimal()]
        if combined is None:
            combined = bool(combined_files)
        if label_files := (combined_files if combined else per_image_files):
            return label_files
        raise InputError(
            f"{self.root / f'Annotations{size}'} lacks annotation{size}.txt or the per-image "
            "files: download them, or change data.combined"
        )

    def _read_complete_annotations(self) -> dict[str, ImageAnnotations]:
        """Return the annotations of every labelled image, whether or not its file is present.

        An image that has an object without corners is omitted, and removed from `annotated`.
        """
        index = self.label_loaders[0].annotation_index
        annotations = index.read_annotations(self.annotated, dict.fromkeys(self.annotated, (0, 0)))
        annotations |= {
            stem: entry.annotations
            for stem, entry in index.unmatched_entries.items()
            if entry.annotations is not None
        }
        for stem in sorted(annotations):
            if any(message == NO_GEOMETRY_MESSAGE for _, message in annotations[stem].errors):
                self.issues.add_warning("incomplete", [stem])
                self.annotated.discard(stem)
                del annotations[stem]
        return annotations

    def _split_by_seed(
        self, annotations: Mapping[str, ImageAnnotations], seed: int
    ) -> tuple[set[str], set[str]]:
        """Return the training and the validation stems, which do not depend on the image files."""
        codes = {str(CLASS_CODES[name]) for name in self.classes}
        stems = [stem for stem, image in annotations.items() if codes.intersection(image.names)]
        stems = shuffle_by_hash(stems, seed)
        validation_count = round(_VALIDATION_FRACTION * len(stems))
        return set(stems[validation_count:]), set(stems[:validation_count])

    def _read_fold(self, fold: int) -> tuple[set[str], set[str]]:
        """Return the training and the test stems of an official fold."""
        # The folds are identical at both sizes, and some copies have them at only one.
        pattern = f"Annotations*/fold{fold:02}.txt"
        if not (train_path := min(self.root.glob(pattern), default=None)):
            raise InputError(f"{self.root} has no {pattern}: data.fold must be 1 to 10, got {fold}")
        test_path = train_path.with_stem(f"{train_path.stem}test")
        return set(read_list(train_path).values()), set(read_list(test_path).values())
