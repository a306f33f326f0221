"""Converting the annotations of label files to each pair's `Labels`, in its reference frame.

Many pairs are loaded together, so that the arithmetic is vectorised over one table of boxes.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from act.calibration.preprocessing import ReferenceFrame
from act.calibration.projection import project_boxes
from act.datasets.index.annotated_image import AnnotatedImageResolver
from act.datasets.index.annotation_index import AnnotationIndex
from act.datasets.index.class_map import BACKGROUND, ClassMap
from act.datasets.index.conventions import (
    has_unitless_angle,
    infer_angle_unit,
    stack_annotation_rows,
)
from act.datasets.index.image_index import ImageIndex
from act.datasets.index.numbered_names import NumberedNameResolver
from act.datasets.index.pre_labels import PRE_LABEL_MESSAGE, PreLabelFinder
from act.formats.annotations.base import (
    AXIS_ALIGNED,
    CROWD,
    DIFFICULT,
    FLAGS_COLUMN,
    LOCATION_COLUMN,
    NAME_COLUMN,
    ImageAnnotations,
    normalise_class_name,
)
from act.structures import IGNORED, Labels

# The reference frame, or None if it is unknown; the annotated modality; and the factor from the
# label file's coordinates to that modality's pixels.
type _Transform = tuple[ReferenceFrame | None, str, float]

_UNKNOWN_CLASS = -2
_MIN_SIDE_LENGTH = 0.5  # in pixels: a thinner box is degenerate, and becomes an ignored region
_MIN_REGION_SIDE_LENGTH = 16  # in pixels: such a region is enlarged to this
_MAX_WARNING_LOCATIONS = 100


@dataclass(frozen=True)
class LabelOptions:
    """How the annotations of a label set are interpreted. See `docs/data.md`.

    Attributes:
        drawn_on: The modality whose pixels the boxes are in. By default it is inferred.
        angle: The unit of `<robndbox>` angles, "radians" or "degrees". By default it is inferred.
        ignore_difficult: Whether objects that are flagged as difficult become ignored regions.
        published: Whether the labels are those of a published data set. A user cannot correct
            them, so neither their stated image size nor the boxes' positions are checked.
        tolerated_errors: For an error message, the category of the warning that replaces it.
        predicted: Whether the boxes are predictions, which may lie outside the image.
    """

    drawn_on: str | None = None
    angle: str | None = None
    ignore_difficult: bool = False
    published: bool = False
    tolerated_errors: Mapping[str, str] = field(default_factory=dict)
    predicted: bool = False


class _BoxTable:
    """The annotation rows (N, COLUMN_COUNT) of several images, and their file locations."""

    def __init__(self, annotations: Sequence[ImageAnnotations], paths: Sequence[str]) -> None:
        self.annotations = annotations
        self.paths = paths
        self.rows, self.image_indices = stack_annotation_rows(annotations)

    def has_flag(self, flag: int) -> np.ndarray:
        """Return whether each row has the bit `flag`."""
        return self.rows[:, FLAGS_COLUMN].astype(int) & flag > 0

    def format_location(self, row_index: int) -> str:
        """Return the file and the line or element of a row."""
        image_index = self.image_indices[row_index]
        number = int(self.rows[row_index, LOCATION_COLUMN])
        return self.annotations[image_index].format_location(self.paths[image_index], number)


class LabelLoader:
    """The labels of one label set, which are loaded on demand.

    Args:
        annotation_index: The label files. Its `issues` receive the errors and warnings.
        annotated: The stems from which conventions are inferred. It is first read when they are
            needed, so the owner may remove stems until then.
        image_index: The images, which provide the sizes and reference frames.
        options: How the annotations are interpreted.

    Attributes:
        labels: The labels that `load_labels` has loaded, by stem.
    """

    def __init__(
        self,
        annotation_index: AnnotationIndex,
        annotated: Collection[str],
        image_index: ImageIndex,
        options: LabelOptions,
    ) -> None:
        self.annotation_index = annotation_index
        self.annotated = annotated
        self.image_index = image_index
        self.options = options
        self.issues = annotation_index.issues
        self.labels: dict[str, Labels] = {}
        self._image_resolver = AnnotatedImageResolver(
            self._get_all_annotations, image_index, options.drawn_on
        )
        self._name_resolver = NumberedNameResolver(self._get_all_annotations)
        self._pre_label_finder = PreLabelFinder(annotation_index, self._get_all_annotations)
        self._pre_label_locations: dict[str, str] = {}  # by stem

    def read_annotations(self, stems: Collection[str]) -> dict[str, ImageAnnotations]:
        """Return the raw annotations of those of `stems` whose images are valid."""
        self.image_index.probe_images(stems)
        sizes = {}
        for stem in filter(self.image_index.is_valid, stems):
            rgb_size, ir_size = self.image_index.get_sizes(stem)
            sizes[stem] = rgb_size if self._get_declared_modality(stem) == "rgb" else ir_size
        return self.annotation_index.read_annotations(sizes.keys(), sizes)

    def count_class_names(self) -> Counter[str]:
        """Return the number of images in which each raw class name occurs.

        Names that differ only in a last number, which may be the difficult flag, are an error.
        """
        index = self.annotation_index
        self._name_resolver.report_merged_names(index)
        return Counter(
            index.resolve_class_name(name, index.entries[stem].path)
            for stem, annotations in self._all_annotations.items()
            for name in dict.fromkeys(annotations.names)
        )

    def load_labels(self, stems: Collection[str], class_map: ClassMap) -> None:
        """Fill `labels`, and report any issues. A pair with a corrupt image gets no labels."""
        annotations = self.read_annotations([stem for stem in stems if stem not in self.labels])
        if not (self.options.published or self.options.predicted):
            self._record_pre_labels(annotations)
        for (frame, modality, scale), group in self._group_by_transform(annotations).items():
            paths = [self.annotation_index.entries[stem].path for stem in group]
            table = _BoxTable([annotations[stem] for stem in group], paths)
            classes, is_difficult = self._resolve_classes(table, class_map)
            boxes, is_ignored = self._convert_boxes(table, frame, modality, scale)
            is_ignored |= is_difficult & self.options.ignore_difficult
            is_kept = classes != BACKGROUND
            classes[is_ignored | (classes == _UNKNOWN_CLASS)] = IGNORED
            boundaries = np.cumsum([0, *map(len, table.annotations)]).tolist()
            for stem, (start, end) in zip(group, itertools.pairwise(boundaries), strict=True):
                rows = start + np.flatnonzero(is_kept[start:end])
                self.labels[stem] = Labels(boxes[rows], classes[rows])

    def report_pre_labels(self, stems: Iterable[str]) -> None:
        """Report an error for each of `stems` whose loaded labels are a model's unedited output."""
        for location in filter(None, map(self._pre_label_locations.get, stems)):
            self.issues.add_error(location, PRE_LABEL_MESSAGE)

    def _record_pre_labels(self, annotations_by_stem: Mapping[str, ImageAnnotations]) -> None:
        for stem, annotations in annotations_by_stem.items():
            if self._pre_label_finder.is_pre_label(stem, annotations):
                path = self.annotation_index.entries[stem].path
                self._pre_label_locations[stem] = annotations.format_location(path)

    @cached_property
    def _all_annotations(self) -> dict[str, ImageAnnotations]:
        entries = self.annotation_index.entries
        return self.read_annotations([stem for stem in self.annotated if stem in entries])

    def _get_all_annotations(self) -> dict[str, ImageAnnotations]:
        return self._all_annotations

    @cached_property
    def _angle_unit(self) -> str | None:
        return self.options.angle or infer_angle_unit(list(self._all_annotations.values()))

    def _get_declared_modality(self, stem: str) -> str | None:
        return self.options.drawn_on or self.annotation_index.entries[stem].modality

    def _resolve_modality(
        self, stem: str, annotations: ImageAnnotations, frame: ReferenceFrame
    ) -> tuple[str, float]:
        modality = self._get_declared_modality(stem)
        if self.options.published or not len(annotations):
            return modality or "ir", 1
        return self._image_resolver.resolve_modality(annotations, frame, modality)

    def _group_by_transform(
        self, annotations_by_stem: Mapping[str, ImageAnnotations]
    ) -> dict[_Transform, list[str]]:
        """Group the stems by the transform of their boxes, and report each file's errors."""
        groups: dict[_Transform, list[str]] = defaultdict(list)
        for stem, annotations in annotations_by_stem.items():
            path = self.annotation_index.entries[stem].path
            frame = self.image_index.get_frame(stem)
            for number, message in annotations.errors:
                location = annotations.format_location(path, number)
                if category := self.options.tolerated_errors.get(message):
                    self.issues.add_warning(category, [location], 1)
                else:
                    self.issues.add_error(location, message)
            try:
                modality, scale = (
                    self._resolve_modality(stem, annotations, frame) if frame else ("ir", 1)
                )
            except ValueError as error:
                self.issues.add_error_once(annotations.format_location(path), str(error))
                groups[None, "ir", 1].append(stem)
            else:
                groups[frame, modality, scale].append(stem)
        return groups

    def _add_warning(self, category: str, table: _BoxTable, mask: np.ndarray) -> None:
        row_indices = np.flatnonzero(mask)
        locations = map(table.format_location, row_indices[:_MAX_WARNING_LOCATIONS].tolist())
        self.issues.add_warning(category, locations, len(row_indices))

    def _resolve_classes(
        self, table: _BoxTable, class_map: ClassMap
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's class index (N,) and difficult flag (N,), and report invalid names."""
        # Each row refers to its image's list of names. Those lists are concatenated.
        raw_names = [
            (self.annotation_index.resolve_class_name(name, path), suffix)
            for annotations, path in zip(table.annotations, table.paths, strict=True)
            for name, suffix in zip(annotations.names, annotations.name_suffixes, strict=True)
        ]
        offsets = np.cumsum([0, *(len(annotations.names) for annotations in table.annotations)])
        name_indices = offsets[table.image_indices] + table.rows[:, NAME_COLUMN].astype(int)

        full_names = {}
        for raw_name in dict.fromkeys(raw_names):
            try:
                if self._name_resolver.is_suffix_in_name(*raw_name, class_map):
                    full_names[raw_name] = " ".join(raw_name)
            except ValueError as error:
                is_invalid = np.array([other == raw_name for other in raw_names])[name_indices]
                for row_index in np.flatnonzero(is_invalid).tolist():
                    self.issues.add_error(table.format_location(row_index), str(error))
        names = [full_names.get(raw_name, raw_name[0]) for raw_name in raw_names]
        has_flag = np.array([raw_name not in full_names for raw_name in raw_names], bool)

        class_indices = {
            name: _UNKNOWN_CLASS if (index := class_map.get_index(name)) is None else index
            for name in set(names)
        }
        classes = np.array([class_indices[name] for name in names], np.int64)[name_indices]
        for row_index in np.flatnonzero(classes == _UNKNOWN_CLASS).tolist():
            name = names[name_indices[row_index]]
            message = f"unknown class '{name:.80}': {class_map.suggest_remedy(name)}"
            self.issues.add_error(table.format_location(row_index), message)
        is_misspelt = [normalise_class_name(name) in class_map.corrections for name in names]
        self._add_warning("misspelt", table, np.array(is_misspelt, bool)[name_indices])
        return classes, table.has_flag(DIFFICULT) & has_flag[name_indices]

    def _extract_boxes(self, table: _BoxTable) -> np.ndarray:
        """Return the boxes (N, 5) in the annotated image's pixels, with angles in radians."""
        is_unitless = has_unitless_angle(table.rows)
        unit = self._angle_unit if is_unitless.any() else "degrees"
        if unit is None:
            self.issues.add_error_once(
                table.format_location(int(is_unitless.argmax())),
                "the angles of <robndbox> may be in either unit: set 'angle' to radians or degrees",
            )
        self._add_warning("upright", table, table.has_flag(AXIS_ALIGNED))
        boxes = table.rows[:, :5].astype(np.float64)
        is_in_radians = is_unitless & (unit == "radians")
        boxes[:, 4] = np.where(is_in_radians, boxes[:, 4], np.radians(boxes[:, 4]))
        return boxes

    def _convert_boxes(
        self, table: _BoxTable, frame: ReferenceFrame | None, modality: str, scale: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes (N, 5) in `frame`, and whether each is an ignored region (N,)."""
        boxes = self._extract_boxes(table)
        boxes[:, :4] *= scale
        is_degenerate = boxes[:, 2:4].min(1) < _MIN_SIDE_LENGTH
        self._add_warning("degenerate", table, is_degenerate)
        if frame and not (self.options.published or self.options.predicted):
            half_size = np.divide(frame.image_sizes[modality], 2)
            distances = (np.abs(boxes[:, :2] - half_size) - half_size).max(1)  # centre to image
            radii = np.hypot(boxes[:, 2], boxes[:, 3]) / 2
            for row_index in np.flatnonzero((distances > radii) & ~is_degenerate).tolist():
                self.issues.add_error(
                    table.format_location(row_index),
                    "the box lies outside the image: correct it, or check 'drawn_on'",
                )
        boxes[is_degenerate, 2:4] = np.maximum(boxes[is_degenerate, 2:4], _MIN_REGION_SIDE_LENGTH)
        boxes = frame.from_image(boxes, modality) if frame else project_boxes(boxes, np.eye(3))

        is_ignored = is_degenerate | table.has_flag(CROWD)
        if frame and (frame.is_warped or frame.size != frame.image_sizes["ir"]):
            # Such an object may be partly visible, and must not be learnt as background.
            is_outside = ~frame.contains_points(boxes[:, :2])
            self._add_warning("outside", table, is_outside)
            is_ignored |= is_outside
        return boxes, is_ignored
