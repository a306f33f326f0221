from types import SimpleNamespace

from act.datasets.budget import Budget

STEMS = [f"{number:03}" for number in range(620)]
SOURCE = SimpleNamespace(stems=lambda split: STEMS, has_labels=lambda stem: True)


def test_budget_subsets_are_nested():
    small, medium, large = (Budget(percent).split_pairs(SOURCE)[0] for percent in (5, 10, 15))
    assert [len(small), len(medium), len(large)] == [31, 62, 93]
    assert set(small) < set(medium) < set(large)


def test_budget_seed_changes_subset():
    assert Budget(10, seed=1).split_pairs(SOURCE)[0] != Budget(10).split_pairs(SOURCE)[0]


def test_budget_rounds_to_nearest_and_partitions_pairs():
    labelled, unlabelled = Budget(0.3).split_pairs(SOURCE)
    assert len(labelled) == 2 and sorted(labelled + unlabelled) == STEMS
