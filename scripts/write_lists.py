"""Write configs/lists/: the pairs that the default budgets and splits of the configs select.

    python scripts/write_lists.py VEDAI_DIRECTORY

VEDAI's lists need only its annotation file, and DroneVehicle's only its number of training pairs.
"""

import sys
from collections.abc import Mapping, Sequence

from act.config.loading import CONFIG_DIRECTORY
from act.datasets.budget import shuffle_by_hash
from act.datasets.sources.vedai import Vedai
from act.formats.text_files import write_list

LIST_DIRECTORY = CONFIG_DIRECTORY / "lists"
DRONEVEHICLE_TRAINING_PAIR_COUNT = 17_990


def write_budget_lists(name: str, stems: Sequence[str], counts: Mapping[int, int]) -> None:
    """Write the sample of seed 0 for each budget. `counts` maps a percentage to its pair count."""
    shuffled_stems = shuffle_by_hash(stems, seed=0)
    for percent, count in counts.items():
        write_list(LIST_DIRECTORY / f"{name}_{percent}pct.txt", sorted(shuffled_stems[:count]))


def main() -> None:
    """Write the lists of both data sets."""
    vedai_splits = Vedai(sys.argv[1]).full_splits
    for split, stems in vedai_splits.items():
        write_list(LIST_DIRECTORY / f"vedai_{split}.txt", sorted(stems))
    write_budget_lists("vedai", sorted(vedai_splits["train"]), {5: 38, 10: 77, 15: 115})
    numbers = range(1, DRONEVEHICLE_TRAINING_PAIR_COUNT + 1)
    dronevehicle_stems = [f"train/{number:05}" for number in numbers]
    write_budget_lists("dronevehicle", dronevehicle_stems, {1: 180, 5: 900, 10: 1799})


if __name__ == "__main__":
    main()
