"""The data set of an evaluation split."""

from mmrotate.registry import DATASETS
from torch.utils.data import Dataset

from act.datasets.build import check_empty_labels, validate_evaluation_split
from act.datasets.seen_pairs import remove_seen_pairs
from act.datasets.source import PairSource
from act.errors import InputError
from act.structures import Pair


@DATASETS.register_module()
class ScoringPairs(Dataset[Pair]):
    """The evaluation data set: the uncropped pairs of `split`, with their labels.

    The constructor validates every file, so that a corrupt one raises before any training.

    Attributes:
        excluded_count: The number of the source's `seen_stems` that are omitted. The split "train"
            omits none.
    """

    def __init__(self, source: PairSource, split: str = "val") -> None:
        self.source = source
        self.split = split
        stems = validate_evaluation_split(source, split)
        self.stems = stems if split == "train" else remove_seen_pairs(source, stems, split)
        self.excluded_count = len(stems) - len(self.stems)
        if files := source.file_source:
            check_empty_labels(files, self.stems, exported_only=True)
        source.issues.raise_if_errors()
        self.labels = [source.labels(stem) for stem in self.stems]
        if not any(rgb.objects or ir.objects for rgb, ir in self.labels):
            raise InputError(f"the split '{split}' has no objects to evaluate: check 'classes'")

    def __len__(self) -> int:
        return len(self.stems)

    def __getitem__(self, index: int) -> Pair:
        stem = self.stems[index]
        return Pair(stem, *self.source.images(stem), *self.labels[index])
