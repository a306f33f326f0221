"""The quality of the pseudo-labels that the RGB, the IR and the fused branch would give.

This reads the labels of unlabelled pairs, so it runs separately from training, on a checkpoint.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmrotate.registry import MODELS

from act.config.validation import load_config
from act.datasets.budget import shuffle_by_hash
from act.datasets.build import build_source
from act.errors import InputError
from act.evaluation.average_precision import Matches, match_detections
from act.models.semi_supervised.act import AlignedConsensusTeaching
from act.runtime.device import enable_autocast, select_device
from act.runtime.filesystem import CHECKPOINT_NAME, write_text_atomically
from act.runtime.parallel import track_progress
from act.serialization import filter_by_prefix, read_model_file
from act.structures import Pair
from act.structures.batch import PairBatch
from act.transforms.compose import Compose

_DEFAULT_SCORE_THRESHOLD = 0.4  # for a run whose config sets no pseudo-label threshold


def summarise_matches(matches: Matches) -> dict[str, float]:
    """Return the precision, the recall and the F1 over all classes together."""
    true_positive_count = int(matches.true_positives.sum())
    detection_count = len(matches.true_positives)
    object_count = len(matches.objects)
    return dict(
        precision=true_positive_count / max(detection_count, 1),
        recall=true_positive_count / max(object_count, 1),
        F1=2 * true_positive_count / max(detection_count + object_count, 1),
    )


@torch.no_grad()
def evaluate_branches(
    model: AlignedConsensusTeaching,
    pairs: Iterable[Pair],
    geometry: Compose,
    score_threshold: float,
) -> dict[str, dict[str, float]]:
    """Return `summarise_matches` at IoU 0.5 for each branch, by name.

    All branches are the student's, because only it has the single-modality ones. The RGB branch is
    matched to the RGB labels, and the others to the IR labels.

    Args:
        model: The trained model, which is put in evaluation mode.
        pairs: Pairs with labels, in their reference frame.
        geometry: The transforms that map a pair to the network's input.
        score_threshold: The minimum score of a pseudo-label.
    """
    model.eval()
    branches = dict(model.modality_branches, fused=model.student.fused)
    matches: dict[str, list[Matches]] = {name: [] for name in branches}
    for pair in pairs:
        input_pair = geometry(pair, np.random.default_rng(0))
        input_to_reference = np.linalg.inv(input_pair.source_matrix)
        batch = PairBatch.stack([input_pair]).to(model.device)
        with enable_autocast(model.device, model.precision):
            features = model.student.backbone(batch.rgb, batch.ir)
            outputs = {name: branch(getattr(features, name)) for name, branch in branches.items()}
        for name, branch in branches.items():
            (detections,) = branch.head.predict(outputs[name], score_threshold)
            detections = detections.apply_affine(input_to_reference)
            labels = pair.rgb_labels if name == "rgb" else pair.ir_labels
            matches[name].append(match_detections([(detections, labels)]))
    return {name: summarise_matches(Matches.concatenate(matches[name])) for name in branches}


def evaluate_pseudo_labels(
    run_directory: Path, data_root: Path | None, max_pairs: int
) -> dict[str, Any]:
    """Evaluate a run's branches on pairs whose labels it did not train on.

    These are its unlabelled training pairs that have labels, or else its validation pairs.

    Args:
        run_directory: A run directory that has its checkpoint.
        data_root: The data set's directory, if it differs from the one in the run's config.
        max_pairs: The maximum number of pairs.

    Returns:
        The contents of pseudo_labels.json, which is written to `run_directory`.
    """
    checkpoint = read_model_file(run_directory / CHECKPOINT_NAME)
    config_path = run_directory / "config.py"
    config = load_config(config_path, {"data.root": str(data_root)} if data_root else {})
    model = MODELS.build(dict(config.model, alignment=None))
    source = build_source(config.data)
    weights = filter_by_prefix("model.", checkpoint.tensors)
    if missing_names := model.state_dict().keys() - weights.keys():
        raise InputError(
            f"{config_path} needs the tensor '{min(missing_names)}', which {CHECKPOINT_NAME} "
            "lacks: restore the run's config"
        )
    model.to(select_device()).load_state_dict(weights, strict=False)

    split = "unlabelled"
    stems = list(filter(source.has_labels, checkpoint.metadata["run"]["unlabelled_list"]))
    if not stems:
        split = config.val_dataloader.dataset.get("split", "val")
        # The split of the run omits the pairs that its initial model trained on.
        stems = checkpoint.metadata["run"].get("val_list") or source.stems(split)
    stems = source.validate(shuffle_by_hash(stems, 0)[:max_pairs], decode=True)
    if files := source.file_source:
        files.load_labels(stems)
        files.check_pre_labels(stems)
        files.issues.raise_if_errors()
    pairs = (Pair(stem, *source.images(stem), *source.labels(stem)) for stem in stems)
    threshold = (config.model.get("teaching") or {}).get("threshold", _DEFAULT_SCORE_THRESHOLD)
    geometry = Compose(config.val_dataloader.get("geometry", ()))
    branch_metrics = evaluate_branches(
        model, track_progress(pairs, "Evaluating", len(stems)), geometry, threshold
    )
    result = dict(split=split, pairs=len(stems), threshold=threshold, paths=branch_metrics)
    write_text_atomically(run_directory / "pseudo_labels.json", json.dumps(result, indent=1) + "\n")
    return result
