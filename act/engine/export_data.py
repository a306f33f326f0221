"""The pairs on which `act export` calibrates and evaluates a graph of reduced precision."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmrotate.registry import DATASETS

from act.config.auto_config import adapt_data_config_to_model
from act.config.comparison import to_json
from act.datasets.build import build_source
from act.datasets.evaluation import ScoringPairs
from act.datasets.run_history import infer_legacy_record
from act.datasets.seen_pairs import find_recorded_pairs, select_test_pairs
from act.datasets.source import PairSource
from act.datasets.sources.pair_folders import PairFolders
from act.errors import InputError
from act.evaluation.evaluate import evaluate_detections, predict_dataset
from act.inference.export import ExportData
from act.inference.predictor import Predictor
from act.runtime.parallel import track_progress

_CALIBRATION_PAIR_COUNT = 32


def _select_calibration_stems(source: PairSource, scored_stems: Sequence[str]) -> list[str]:
    """Return evenly spaced, readable training pairs, without copies of those of `scored_stems`."""
    stems = source.stems("train")
    count = min(len(stems), _CALIBRATION_PAIR_COUNT)
    stems = [stems[index * len(stems) // count] for index in range(count)]
    stems = source.validate(stems, decode=True)
    source.issues.raise_if_errors()
    copies = find_recorded_pairs(source, stems, source.read_signatures(scored_stems))
    return [stem for stem in stems if stem not in copies]


def _compute_map(config: Config, dataset: ScoringPairs, predictor: Predictor) -> float:
    results = track_progress(predict_dataset(dataset, predictor), "Evaluating", len(dataset))
    return evaluate_detections(results, dataset, Evaluator(config.val_evaluator))["mAP"]


def load_export_data(
    config: Config, predictor: Predictor, model_path: Path, modalities: Sequence[str]
) -> ExportData:
    """Select the calibration pairs of `config`, and its validation pairs if they have labels.

    Args:
        config: The config. Its `data` is completed in place from the model.
        predictor: The model.
        model_path: The model's file.
        modalities: Those that the graph takes.
    """
    source_type = DATASETS.get(config.data.type) or object
    if issubclass(source_type, PairFolders):  # other sources have fixed classes and cameras
        adapt_data_config_to_model(config, predictor.classes, to_json(predictor.preprocessor))
    source = build_source(config.data)
    if missing := set(modalities) - set(source.preprocessor.modalities):
        raise InputError(
            f"--data has no {min(missing)} images, which the graph takes: give other data, or "
            "--modality"
        )
    record = predictor.pair_record
    if not record.training:
        record = infer_legacy_record(model_path, source)
    select_test_pairs(source, record, "val", is_explicit=True)
    dataset = None
    if any(map(source.has_labels, source.stems("val"))):
        if source.classes != predictor.classes:
            raise InputError(
                f"--data has the classes {source.classes}, but the model has {predictor.classes}: "
                "set 'classes' to the model's"
            )
        dataset = ScoringPairs(source)
    stems = _select_calibration_stems(source, dataset.stems if dataset else [])
    return ExportData(source, stems, partial(_compute_map, config, dataset) if dataset else None)
