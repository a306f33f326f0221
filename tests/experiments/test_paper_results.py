import pytest

from act.config.auto_config import adapt_config_to_modality
from act.config.comparison import extract_settings
from act.config.validation import load_config
from act.experiments.paper_results import find_paper_result
from tests.helpers.runs import ROOT


@pytest.mark.parametrize(
    ("name", "overrides", "labelled_count", "expected"),
    [
        ("dronevehicle/act_c2former_1pct", {"randomness.seed": 2}, 180, 0.511),
        ("dronevehicle/act_c2former_10pct", {"optim_wrapper.optimizer.lr": 0.01}, 1799, None),
        ("dronevehicle/act_c2former_10pct", {}, 100, None),
        (
            "dronevehicle/act_six_epochs_c2former_10pct",
            {"model.teaching.threshold": 0.7},
            1799,
            0.658,
        ),
        ("dronevehicle/supervised_c2former_100pct", {}, 17951, 0.724),
        ("dronevehicle/act_compact_10pct", {}, 1799, None),
        ("vedai/mcl_c2former_10pct", {}, 115, 0.483),
    ],
)
def test_find_paper_result_requires_paper_protocol(
    make_record, name, overrides, labelled_count, expected
):
    config = load_config(ROOT / "configs" / f"{name}.py", overrides)
    adapt_config_to_modality(config, config.get("modality"))
    fields = dict(settings=extract_settings(config), labelled_count=labelled_count)
    full_pair_count = 192 if "vedai" in name else 1469
    assert find_paper_result(make_record("a", pair_count=full_pair_count, **fields)) == expected
    assert find_paper_result(make_record("a", pair_count=14, **fields)) is None
