import pytest
from mmengine.config import Config

from act.config.comparison import NON_RESULT_KEYS, extract_settings, find_first_difference


def test_find_first_difference_names_key_and_both_values():
    difference = find_first_difference({"randomness": {"seed": 0}}, {"randomness": {"seed": 5}})
    assert difference == "randomness.seed differs: the checkpoint has 0, the config has 5"


def test_find_first_difference_uses_names_of_caller():
    difference = find_first_difference({}, {"modality": "ir"}, names=("run a", "run b"))
    assert difference == "modality differs: run a has None, run b has ir"


def test_find_first_difference_skips_ignored_keys():
    assert find_first_difference({"data": {"root": "a"}}, {"data": {"root": "b"}}, ["root"]) is None


def test_extract_settings_drops_paths_and_variables():
    config = Config(dict(_size=(1, 2), work_dir="run", data=dict(root="data", size=(1, 2))))
    assert extract_settings(config) == dict(data=dict(size=[1, 2]), start="ImageNet")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (dict(model=dict(pretrained="weights.safetensors")), "ImageNet"),
        (dict(model=dict(pretrained=False)), "random"),
        (dict(model=dict(pretrained=False), load_from="model.safetensors"), "a model"),
    ],
)
def test_extract_settings_keeps_category_of_initial_weights(values, expected):
    assert extract_settings(Config(values))["start"] == expected


def compare_values(dotted_key):
    """Return the differences that resuming and reports find between two values of one key."""
    configs = Config(), Config()
    for value, config in enumerate(configs, 1):
        config.merge_from_dict({dotted_key: value})
    return [
        find_first_difference(*(config.to_dict() for config in configs), NON_RESULT_KEYS),
        find_first_difference(*map(extract_settings, configs)),
    ]


@pytest.mark.parametrize(
    "dotted_key",
    [
        "train_dataloader.dataset.closeups.labelled",
        "model.detector.backbone.pretrained",
        "data.homography.older",
        "data.merge._other",
    ],
)
def test_non_result_keys_match_only_their_full_path(dotted_key):
    for difference in compare_values(dotted_key):
        assert difference.startswith(f"{dotted_key} differs")


@pytest.mark.parametrize("key_path", NON_RESULT_KEYS, ids=".".join)
def test_non_result_keys_are_ignored(key_path):
    assert compare_values(".".join(key_path)) == [None, None]
