import pytest

from act.errors import InputError
from act.experiments.grouping import group_runs
from act.experiments.records import read_records
from tests.helpers.runs import ROOT


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(seed=1, validation="w"), "validation pairs"),
        (
            dict(seed=1, settings=dict(data=dict(type="PairFolders"))),
            "differs: act_seed0 has .*, act_seed1 has None",
        ),
        ({}, "are duplicates"),
    ],
)
def test_group_runs_rejects_runs_that_are_not_repetitions(make_record, changes, message):
    with pytest.raises(InputError, match=message):
        group_runs([make_record("act_seed0"), make_record("act_seed1", **changes)])


def test_group_runs_compares_nested_key_named_as_repetition_section(make_record):
    records = [
        make_record(f"act_seed{seed}", seed=seed, settings=dict(model=dict(budget=seed)))
        for seed in (0, 1)
    ]
    with pytest.raises(InputError, match=r"model\.budget differs"):
        group_runs(records)


def test_group_runs_groups_records_of_version_1():
    groups = group_runs(read_records(ROOT / "tests" / "stored" / "records_v1", []))
    assert {group.name: len(group.runs) for group in groups}["cmc_mt_10pct"] == 3
