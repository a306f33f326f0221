import pytest

from act.config.validation import load_config
from tests.helpers.runs import ROOT


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/[!_]*/*.py")), ids=lambda path: path.stem
)
def test_shipped_config_round_trips_through_text(path, tmp_path):
    config = load_config(path, {})
    (tmp_path / "config.py").write_text(config.pretty_text)
    assert load_config(tmp_path / "config.py", {}).to_dict() == config.to_dict()


def test_supervised_baseline_differs_only_in_act_components():
    config, baseline = (
        load_config(ROOT / "configs" / "atr_umod" / f"{name}_compact_10pct.py", {}).to_dict()
        for name in ("act", "supervised")
    )
    for key in ("teaching", "alignment", "auxiliary"):
        del config["model"][key]
    dataset = config["train_dataloader"]["dataset"]
    del dataset["composition"], dataset["prior"], config["default_hooks"]["scouting"]
    dataset["labelled_view"] = dataset["strong_view"]
    assert config == baseline
