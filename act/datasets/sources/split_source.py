"""The splits of a user's data: those that lists define, and those that follow from them."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from act.datasets.file_source import FilePairSource
from act.datasets.flight_groups import VideoSpans, group_by_flight, read_video_spans
from act.datasets.holdout import (
    assign_validation_split,
    find_adjacent_frames,
    make_segments,
)
from act.datasets.index.copies import find_copies
from act.datasets.index.file_search import read_list_entries
from act.datasets.index.issues import IssueCollector
from act.datasets.sources.data_config import DataConfig
from act.datasets.stored_splits import read_stored_assignments
from act.datasets.video_frames import find_leaking_frames, find_whole_video_frames
from act.errors import InputError

# The stems of the lists that need no key, in any letter case. Roboflow and Darknet write "valid".
_LIST_NAMES = dict(train=("train",), val=("val", "valid", "validation"), test=("test",))
_VOC_LIST_DIRECTORY = "ImageSets/Main"
_DERIVED_WARNINGS = ("held_out", "leaking_frames", "copies", "unlisted")


class SplitPairSource(FilePairSource):
    """A source whose splits a `DataConfig` describes.

    A subclass indexes its files, calls `_read_lists`, sets `class_map`, and calls
    `_complete_splits`.
    """

    @cached_property
    def _video_spans(self) -> VideoSpans:
        return read_video_spans(self.videos)

    def stems(self, split: str) -> list[str]:
        """Return the stems of `split`. A split that no key defines is read from `SPLIT.txt`."""
        if split not in self.splits:
            self.splits[split] = self._resolve_list(split, f"{split}.txt")
        return self.splits[split]

    def reassign_validation_split(self, previous: Mapping[str, bool]) -> None:
        """Assign the automatic split again, in which the pairs of `previous` keep their values."""
        self._complete_splits(self._select_validation_pairs(previous))

    def replace_validation_split(self, stems: Sequence[str]) -> None:
        """Make `stems` the automatic validation split."""
        if stems != self.splits["val"]:
            self._complete_splits(stems)

    def restore_legacy_splits(self, validation_stems: Sequence[str] | None) -> bool:
        """Use only stills and the lists that keys name, and exclude nothing. See the base class."""
        self.confirmed = self.annotated  # the run has started, so its labels were accepted
        if "train" not in self.splits:
            return False
        splits = dict(self._named_splits)
        if self._config.val is None:
            splits["val"] = list(validation_stems or self.splits["val"])
            if not self.image_index.paths.keys() >= set(splits["val"]):
                return False
        if "train" not in splits:
            listed_stems = set().union(*splits.values(), self.id_resolver.frame_stems)
            splits["train"] = [stem for stem in self.image_index.paths if stem not in listed_stems]
        if self._config.val is None:
            splits["train"] = sorted(set(splits["train"]) - set(splits["val"]))
        training_stems = set(splits["train"])
        if "test" in splits:
            splits["test"] = [stem for stem in splits["test"] if stem not in training_stems]

        if splits == self.splits:
            return False
        for category in _DERIVED_WARNINGS:
            self.issues.remove_warning(category)
        omitted_stems = set(self.splits.get("test", ())) | training_stems - set(
            self.splits["train"]
        )
        self.issues.add_warning("resumed", sorted(training_stems & omitted_stems))
        self.splits, self.excluded, self.list_issues = splits, set(), IssueCollector()
        return True

    def _read_lists(self, config: DataConfig, explicit_keys: Collection[str]) -> None:
        """Read the lists of splits and of labelled pairs. `config` has defaults for other keys."""
        split_lists = dict(train=config.train, val=config.val, test=config.test)
        # A config's default list need not exist until its split is requested.
        self.splits = {
            split: self._resolve_list(split, value)
            for split, value in split_lists.items()
            if value is not None and (split in explicit_keys or (self.root / str(value)).exists())
        }
        self._config = config
        self._named_splits = dict(self.splits)
        self._add_unnamed_lists(config)
        self._apply_labelled_list(config.labelled)
        # After `labelled`, as a subdirectory, unlike a list, does not imply complete labels.
        self._add_split_subdirectories(config)
        self._listed_splits = dict(self.splits)

    def _resolve_list(self, key: str, value: str | list[str]) -> list[str]:
        """Return the stems of `value`: a list of names, a subdirectory, or a list file."""
        if isinstance(value, list):
            entries = {f"'{key}', entry {number}": name for number, name in enumerate(value, 1)}
        elif value in self.id_resolver.subdirectories:
            return self.id_resolver.subdirectories[value]
        else:
            entries = read_list_entries(self.root / value.replace("\\", "/"))
        if not entries:
            raise InputError(f"'{key}' ({value}) is empty: list its pairs, one name on each line")
        return self.id_resolver.resolve_names(entries, self.issues)

    def _add_unnamed_lists(self, config: DataConfig) -> None:
        """Add test.txt, and val.txt with its train.txt, as the splits that no key defines."""
        if config.test is None:
            self._add_unnamed_list("test", self.image_index.paths)
        if config.val is None:
            self._add_unnamed_list("val", self.annotated)
            if config.train is None and "val" in self.splits:
                self._add_unnamed_list("train", self.image_index.paths)

    def _add_split_subdirectories(self, config: DataConfig) -> None:
        """Add the subdirectories val/ and test/ beside a train/, as splits that no list defines.

        A stored split takes precedence, since the models of ACT 0.4.0 followed it.
        """
        subdirectories = {
            name.casefold(): stems for name, stems in self.id_resolver.subdirectories.items()
        }
        if "train" in self.splits or "train" not in subdirectories or self._read_stored_split():
            return
        for split in ("test", "val"):
            stems = [stem for name in _LIST_NAMES[split] for stem in subdirectories.get(name, ())]
            if split == "val":  # unlabelled frames are excluded with their flight
                stems = list(filter(self.annotated.__contains__, stems))
            if stems and getattr(config, split) is None:
                self.splits.setdefault(split, stems)

    def _read_stored_split(self) -> dict[str, bool]:
        return read_stored_assignments(self.root, self._config.ir or self._config.rgb or "")

    def _iter_list_paths(self, split: str) -> Iterator[Path]:
        """Yield the list files of `split` in the root, and then those of a VOC export."""
        labels = self._config.labels
        locations = labels.values() if isinstance(labels, Mapping) else filter(None, [labels])
        directories = [self.root, self.root / _VOC_LIST_DIRECTORY]
        directories += [(self.root / path).parent / _VOC_LIST_DIRECTORY for path in locations]
        for directory, name in itertools.product(directories, _LIST_NAMES[split]):
            paths = sorted(directory.glob(f"{name}.txt", case_sensitive=False), reverse=True)
            yield from filter(Path.is_file, paths)

    def _add_unnamed_list(self, split: str, required_stems: Collection[str]) -> None:
        """Add the list file of `split`, if it exists and lists at least one of `required_stems`."""
        if (path := next(self._iter_list_paths(split), None)) is None:
            return
        entries = read_list_entries(path)
        stems = self.id_resolver.resolve_names(entries, IssueCollector())
        if any(stem in required_stems for stem in stems):
            self.splits[split] = self.id_resolver.resolve_names(entries, self.list_issues)

    def _remove_unlabelled_frames(self, stems: list[str]) -> list[str]:
        """Return `stems`, in which a whole video stands for its labelled frames, if any remain."""
        unlabelled_stems = find_whole_video_frames(self.videos, stems) - self.annotated
        return [stem for stem in stems if stem not in unlabelled_stems] or stems

    def _apply_labelled_list(self, labelled: str | list[str] | None) -> None:
        """Confirm the labels of the listed pairs, and treat the other pairs as unlabelled."""
        if labelled == "all":
            self.confirmed = self.annotated
        elif labelled is not None:
            listed_stems = self._remove_unlabelled_frames(self._resolve_list("labelled", labelled))
            self.confirmed = set(listed_stems)
            for stem in listed_stems:
                if stem not in self.annotated:
                    self._report_missing_labels(stem)
            # A pair that is listed for evaluation is implicitly annotated completely.
            complete_stems = self.confirmed | self._get_evaluation_stems()
            self.issues.add_warning("unfinished", sorted(self.annotated - complete_stems))
            self.annotated.intersection_update(complete_stems)

    def _get_evaluation_stems(self) -> set[str]:
        return {*self.splits.get("val", ()), *self.splits.get("test", ())}

    def _get_training_candidates(self) -> list[str]:
        """Return the pairs of the list "train" or, without one, those that no other list has."""
        if "train" in self._listed_splits:
            return self._listed_splits["train"]
        listed_stems = set().union(*self._listed_splits.values())
        return [stem for stem in self.image_index.paths if stem not in listed_stems]

    def _complete_splits(self, validation_stems: Sequence[str] | None = None) -> None:
        """Derive whichever of "train" and "val" has no list, and exclude leaks from "train".

        Args:
            validation_stems: Replaces the default assignment of an automatic validation split.
        """
        self.splits = dict(self._listed_splits)
        self.has_automatic_split = self._config.val is None and "val" not in self.splits
        training_stems = self._get_training_candidates()
        adjacent_stems = self._get_evaluation_stems()
        for split in self.splits.keys() & {"val", "test"}:
            self.splits[split] = self._remove_unlabelled_frames(self.splits[split])
        adjacent_stems -= self._get_evaluation_stems()
        if self.has_automatic_split:
            if validation_stems is None:
                validation_stems = self._select_validation_pairs({})
            self.splits["val"] = list(validation_stems)
            segments = [segment for segment, _ in make_segments(training_stems, self._video_spans)]
            adjacent_stems |= find_adjacent_frames(segments, self._get_assignments())
            training_stems = sorted(set(training_stems) - set(validation_stems))
        if "train" not in self.splits:
            adjacent_stems |= self._find_evaluation_flight_frames()

        # A pair that is itself in an evaluation split remains, for `check_split` to report.
        evaluation_stems = self._get_evaluation_stems()
        candidates = [stem for stem in training_stems if stem not in evaluation_stems]
        copies = find_copies(self.root, self.image_index, candidates, sorted(evaluation_stems))
        leaking_stems = find_leaking_frames(self.videos, evaluation_stems).intersection(candidates)
        self.excluded = adjacent_stems.union(copies, leaking_stems)
        for category in _DERIVED_WARNINGS:
            self.issues.remove_warning(category)
        self.issues.add_warning("copies", copies)
        self.issues.add_warning("held_out", sorted(adjacent_stems.difference(copies)))
        self.issues.add_warning(
            "leaking_frames", sorted(leaking_stems - {*adjacent_stems, *copies})
        )
        self.splits["train"] = [stem for stem in training_stems if stem not in self.excluded]
        listed_stems = self.excluded.union(*self.splits.values())
        self.issues.add_warning(
            "unlisted", [stem for stem in self.image_index.paths if stem not in listed_stems]
        )

    def _get_assignments(self) -> dict[str, bool]:
        """Return whether each labelled or evaluated pair is in an evaluation split."""
        evaluation_stems = self._get_evaluation_stems()
        return dict.fromkeys(self.annotated, False) | dict.fromkeys(evaluation_stems, True)

    def _find_evaluation_flight_frames(self) -> set[str]:
        """Return the unlabelled pairs of the flights whose labelled pairs are all evaluated."""
        assignments = self._get_assignments()
        if all(assignments.values()):  # no flight is a training flight yet
            return set()
        flights = [
            flight
            for flight in group_by_flight(self.image_index.paths, self._video_spans)
            if all(assignments.get(stem, True) for stem in flight)
        ]
        return find_adjacent_frames(flights, assignments)

    def _select_validation_pairs(self, fixed: Mapping[str, bool]) -> list[str]:
        """Return the held-out pairs. `fixed`, and then a stored split, override the default."""
        stems = self._get_training_candidates()
        stored = self._read_stored_split()
        self.has_stored_split = bool(stored)
        stored.update(fixed)
        labelled = [stem for stem in stems if self.has_labels(stem)]
        self.image_index.probe_images(labelled, decode=True)
        self.load_labels(labelled)
        readable = {stem: labels for stem in labelled if (labels := self.get_cached_labels(stem))}
        non_empty = {stem for stem, (_, ir_labels) in readable.items() if ir_labels.objects}
        previous = {stem: stored[stem] for stem in labelled if stem in stored}
        if {previous.get(stem) for stem in non_empty} in ({True}, {False}):
            previous = {}  # labels were removed, and one split has none left

        # Only pairs with objects can be evaluated, so they are balanced first. Empty pairs then
        # follow their neighbours.
        assignments = assign_validation_split(
            stems, non_empty, previous, video_spans=self._video_spans
        )
        if len(set(assignments.values())) < 2:
            return []
        assignments = previous | assign_validation_split(
            stems, readable, previous | assignments, rebalance=False, video_spans=self._video_spans
        )
        return [stem for stem in labelled if assignments.get(stem)]
