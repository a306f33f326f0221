"""The label budget: which training pairs count as labelled."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from act.datasets.index.file_search import PairIdResolver, read_list_entries
from act.datasets.index.issues import IssueCollector
from act.datasets.source import PairSource
from act.errors import InputError

type PairFilter = Callable[[Sequence[str]], list[str]]


def sample_evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """Return up to `count` of `items`: the central item of each of `count` equal intervals."""
    count = min(count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def shuffle_by_hash(stems: Sequence[str], seed: int) -> list[str]:
    """Return `stems` in an order that depends only on them and `seed`, not on a library's RNG."""
    return sorted(stems, key=lambda stem: hashlib.sha256(f"{seed}/{stem}".encode()).digest())


def _read_labelled_list(path: Path, stems: Sequence[str], id_resolver: PairIdResolver) -> list[str]:
    """Return the pairs that the file `path` lists, all of which must be among `stems`."""
    if not (entries := read_list_entries(path)):
        raise InputError(f"{path} lists no pairs: write one file stem on each line")
    issues = IssueCollector()
    listed_stems = id_resolver.resolve_names(
        entries, issues, set(stems), "the name matches no training pair: remove it"
    )
    issues.raise_if_errors()
    return listed_stems


@dataclass(frozen=True)
class Budget:
    """The `budget` section of a config.

    The first of `labelled`, `count` and `percent` that is set applies. With none of them, every
    annotated training pair is labelled.

    Attributes:
        percent: The percentage of the entire training split, rounded to the nearest pair.
        count: The number of pairs.
        labelled: The path of a file that lists the pairs.
        seed: The seed of the sample. With one seed, a smaller budget is a subset of a larger one.
    """

    percent: float | None = None
    count: int | None = None
    labelled: str | None = None
    seed: int = 0

    def split_pairs(
        self,
        source: PairSource,
        readable: PairFilter = list,
        id_resolver: PairIdResolver | None = None,
    ) -> tuple[list[str], list[str]]:
        """Return the labelled and the other stems of the training split, each sorted.

        Args:
            source: The data set.
            readable: Returns those of its stems that may be labelled. A sample replaces the rest.
            id_resolver: Resolves the entries of the file `labelled`. By default they must be stems.
        """
        stems = source.stems("train")
        if self.labelled:
            id_resolver = id_resolver or PairIdResolver(dict.fromkeys(stems, ()))
            excluded = source.file_source.excluded if source.file_source else set()
            listed = _read_labelled_list(Path(self.labelled), [*stems, *excluded], id_resolver)
            labelled = readable([stem for stem in listed if stem not in excluded])
        else:
            labelled = self._sample_pairs(source, stems, readable)
        return sorted(labelled), sorted(set(stems) - set(labelled))

    def _sample_pairs(
        self, source: PairSource, stems: Sequence[str], readable: PairFilter
    ) -> list[str]:
        candidates = [stem for stem in stems if source.has_labels(stem)]
        if not candidates:
            if (files := source.file_source) and any(map(files.has_labels, files.excluded)):
                raise InputError(
                    "every labelled training pair is a copy of a validation or test pair, or a "
                    "video frame next to one: label pairs that have other images"
                )
            raise InputError(
                "no training pair has labels: check 'labels', whose files need the images' names"
            )
        if self.count is not None:
            count = self.count
        elif self.percent is not None:
            count = int(len(stems) * self.percent / 100 + 0.5)
        else:
            return readable(candidates)

        # `readable` decodes images, so it only receives as many pairs as are still missing.
        pending = shuffle_by_hash(candidates, self.seed)
        sample: list[str] = []
        while pending and (missing_count := count - len(sample)) > 0:
            sample += readable(pending[:missing_count])
            del pending[:missing_count]
        # A budget of all candidates is valid even if some of them are unreadable.
        if not sample or (len(sample) < count and count != len(candidates)):
            raise InputError(
                f"the budget selects {count} of {len(stems)} training pairs, of which "
                f"{len(sample) + len(pending)} have labels and no corrupt image: set --budget or "
                "budget.count to between 1 and that many pairs"
            )
        return sample
