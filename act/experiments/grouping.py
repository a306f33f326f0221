"""Grouping the runs whose metrics may be averaged."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from act.config.comparison import find_first_difference
from act.errors import InputError
from act.experiments.records import RunSummary

REPETITION_KEYS = ("randomness",), ("budget",)  # the sections that may differ within a group
_REPETITION_SUFFIX = re.compile(r"([_-](seed|draw|run)?_?\d+)+$")
_BUDGET_IN_NAME = re.compile(r"[_-]?[\d.]+pct")


@dataclass
class RunGroup:
    """Runs that differ only in their seed and in which pairs are labelled: one row of a table."""

    name: str
    runs: list[RunSummary]

    @property
    def labelled_count(self) -> int:
        """The number of labelled pairs in each run."""
        return self.runs[0].metrics.labelled_count

    @property
    def is_semi_supervised(self) -> bool:
        """Whether the runs train on pseudo-labels."""
        return bool(self.runs[0].settings.get("model", {}).get("teaching"))

    @property
    def method_name(self) -> str:
        """The group's name without its budget, such as "act" for "act_10pct"."""
        return _BUDGET_IN_NAME.sub("", self.name)


def get_validation_key(run: RunSummary) -> tuple[object, ...]:
    """Return a key that is equal for runs that are evaluated on the same pairs and objects."""
    data_type = run.settings.get("data", {}).get("type")
    object_counts = tuple(
        (name, metrics.object_count) for name, metrics in run.metrics.classes.items()
    )
    return data_type, run.validation, run.metrics.pair_count, object_counts


def _validate_repetition(first: RunSummary, second: RunSummary) -> None:
    """Raise unless the two runs are distinct repetitions of one experiment."""
    difference: str | None
    if get_validation_key(first) != get_validation_key(second):
        difference = "their validation pairs or labels differ"
    else:
        names = first.name, second.name
        difference = find_first_difference(first.settings, second.settings, REPETITION_KEYS, names)
    if difference:
        raise InputError(
            f"{first.name} and {second.name} cannot be averaged: {difference}. Omit one, "
            "or give it a name that differs in more than its last number"
        )
    if (first.subset, first.metrics.seed) == (second.subset, second.metrics.seed):
        raise InputError(
            f"{first.name} and {second.name} have the same seed and labelled pairs, so they "
            "are duplicates: omit one"
        )


def group_runs(records: Iterable[RunSummary]) -> list[RunGroup]:
    """Group runs by their name, without its trailing seed or number, and their labelled count.

    Groups are sorted by that count, then supervised ones first, then in the order of `records`.
    """
    groups: dict[tuple[str, int], RunGroup] = {}
    for run in records:
        name = _REPETITION_SUFFIX.sub("", run.name) or run.name
        group = groups.setdefault((name, run.metrics.labelled_count), RunGroup(name, []))
        for earlier_run in group.runs:
            _validate_repetition(earlier_run, run)
        group.runs.append(run)
    return sorted(
        groups.values(), key=lambda group: (group.labelled_count, group.is_semi_supervised)
    )
