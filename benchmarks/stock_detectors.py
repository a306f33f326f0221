"""Train and run one config of each MMRotate detector family under ACT, without compiled operators.

    PYTHONPATH=. python benchmarks/stock_detectors.py [--full-size] [--export] [FAMILY ...]

Each detector trains on generated scenes from random weights, with CMC-MT, TG-CMIA, CRA and the
auxiliary branches, for one step before and one after burn-in. It is validated, and its model file
alone then predicts on an odd-sized pair. This shows that a detector runs, not that it is accurate.
"""

import argparse
import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
from stored_results import merge_results

from act import Detector
from act.cli import main as run_act
from act.config.loading import read_config_file
from act.config.stock import convert_stock_model, list_stock_configs
from act.datasets.sources.synthetic import write_synthetic_dataset
from act.serialization import read_model_file
from tests.helpers.stock import shorten_run, shrink_detector

# The families whose first config is a variant, or the detector of another family.
_CONFIG_STEMS = dict(
    kfiou="rotated-retinanet-hbox-oc_r50_fpn_kfiou_1x_dota",
    kld="rotated-retinanet-rbox-le90_r50_fpn_kld_1x_dota",
    roi_trans="roi-trans-le90_r50_fpn_1x_dota",
    rotated_fcos="rotated-fcos-le90_r50_fpn_1x_dota",
    rotated_rtmdet="rotated_rtmdet_tiny-3x-dota",
    s2anet="s2anet-le135_r50_fpn_1x_dota",
)
_TIMM_BACKBONES = dict(convnext="convnext_tiny.fb_in1k")  # the config's own needs MMClassification


def run_command(*argv: object) -> None:
    """Run `act` quietly, and raise its error message if it fails."""
    errors = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
        status = run_act([str(argument) for argument in argv])
    if status:
        raise RuntimeError(errors.getvalue().strip())


def run_detector(name: str, data_root: Path, run: Path, arguments: argparse.Namespace) -> str:
    """Train the stock config `name` in the directory `run`, predict, and describe the result."""
    family = name.partition("/")[0]
    config = read_config_file(Path("stock/rotated_fcos"))
    config.merge_from_dict(dict(model=convert_stock_model(name, _TIMM_BACKBONES.get(family))))
    config.data = dict(read_config_file(Path("demo/act_compact")).data, root=str(data_root))
    config.budget = dict(count=4)
    shorten_run(config)
    if not arguments.full_size:
        shrink_detector(config.model.detector)
        if family in _TIMM_BACKBONES:
            config.model.detector.backbone.name = "test_convnext"
    config_path = run.with_suffix(".py")
    config_path.write_text(config.pretty_text)
    run_command("train", config_path, "--work-dir", run)

    (logged,) = read_model_file(run / "checkpoint.safetensors").metadata["history"]["steps"]
    groups = {key.partition("/")[0] for key in logged if "/" in key}
    assert groups == {"labelled", "unlabelled", "auxiliary", "alignment"}, groups
    assert logged["pseudo_labels"] > 0
    image = np.random.default_rng(0).integers(0, 256, (203, 277, 3), np.uint8)
    assert len(Detector.load(run / "model.safetensors")(image, image, score=0))
    if not arguments.export or config.model.detector.head.type == "TwoStageStockHead":
        return "passes"
    run_command("export", run / "model.safetensors", "--out", run / "model.onnx")
    return "passes, and exports"


def main() -> None:
    """Print each family's result, and update benchmarks/results/stock_detectors.json."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="default: all")
    parser.add_argument("--full-size", action="store_true", help="keep the widths and backbones")
    parser.add_argument("--export", action="store_true", help="also export the dense detectors")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    stems = dict(name.split("/") for name in reversed(list_stock_configs())) | _CONFIG_STEMS
    results = {}
    with tempfile.TemporaryDirectory() as directory:
        data_root = Path(directory) / "data"
        write_synthetic_dataset(data_root, 8, 1)
        for family in arguments.families or sorted(stems):
            name = f"{family}/{stems[family]}"
            try:
                results[name] = run_detector(name, data_root, Path(directory) / family, arguments)
            except Exception as error:
                results[name] = f"fails: {type(error).__name__}: {error!s:.100}"
            print(f"{name}: {results[name]}", flush=True)
    merge_results("stock_detectors", results, "full_size" if arguments.full_size else "small")


if __name__ == "__main__":
    main()
