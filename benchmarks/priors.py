"""Evaluate the pixel prior and a VLM prior on ATR-UMOD's night pairs and 150 of its day pairs.

    python benchmarks/priors.py --data-root DIR [--model NAME]

The ground truth is the `<illumination>` level and the boxes of the annotation files. Only the night
flag and the occupancy grid are estimated.
"""

import argparse
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr
from stored_results import merge_results

from act.config.loading import CONFIG_DIRECTORY, read_config_file
from act.datasets.budget import shuffle_by_hash
from act.datasets.build import build_source
from act.datasets.file_source import FilePairSource
from act.priors.pixel import PixelPrior
from act.priors.vlm import VlmPriorEstimator
from act.runtime.device import select_device
from act.runtime.process import configure_allocator
from act.structures import Labels

NIGHT_LEVEL = 6
MAX_DAY_LEVEL = 4  # level 5 is nearly night, and is omitted
DAY_PAIR_COUNT = 150
IMAGE_CENTRE = (320, 256)

type Estimate = tuple[bool, np.ndarray]  # the night flag, and the occupancy (4) of the quadrants
type Estimator = Callable[[np.ndarray, np.ndarray], Estimate]


def estimate_uniformly(rgb: np.ndarray, ir: np.ndarray) -> Estimate:
    """Return the uninformed baseline: day, with equal occupancy in all quadrants."""
    return False, np.ones(4)


def estimate_from_pixels(rgb: np.ndarray, ir: np.ndarray) -> Estimate:
    """Return the estimate of `PixelPrior`."""
    prior = PixelPrior()("", rgb, ir)
    return prior.night, prior.occupancy.ravel()


def estimate_with_vlm(vlm: VlmPriorEstimator, rgb: np.ndarray, ir: np.ndarray) -> Estimate:
    """Return the estimate of `vlm`, without its reliability prompts."""
    is_night = vlm.score_prompts([(rgb, "night")])[0] > 0.5
    return is_night, vlm.estimate_occupancy(rgb, ir, is_night).ravel()


def read_illumination_levels(source: FilePairSource) -> dict[str, int]:
    """Return the `<illumination>` level of every pair, by stem."""
    entries = source.label_loaders[0].annotation_index.entries
    return {
        stem: int(re.search(r"<illumination>(\d)", Path(entries[stem].path).read_text())[1])
        for stem in source.image_index.paths
    }


def count_objects_by_quadrant(labels: Labels) -> np.ndarray:
    """Return the number of object centres in each quadrant (4), in row-major order."""
    quadrant_indices = (labels.objects.boxes[:, :2] >= IMAGE_CENTRE) @ (1, 2)
    return np.bincount(quadrant_indices, minlength=4)


def compute_night_metrics(predicted: np.ndarray, is_night: np.ndarray) -> dict[str, float]:
    """Return the recall of night pairs and of day pairs, and their mean, from flags (N)."""
    night_recall = predicted[is_night].mean()
    day_recall = 1 - predicted[~is_night].mean()
    return dict(
        balanced_accuracy=(night_recall + day_recall) / 2,
        nights_right=night_recall,
        days_right=day_recall,
    )


def compute_occupancy_metrics(grids: np.ndarray, object_counts: np.ndarray) -> dict[str, float]:
    """Compare occupancy `grids` (N, 4) with `object_counts` (N, 4), on the pairs with objects.

    Returns:
        The expected fraction of a pair's objects in a cell that is sampled as TG-CMIA samples it
        ("drawn_cell") and in the cell of maximum occupancy ("highest_cell"), each with its standard
        error; a uniform grid gets 0.25 for both. Also Spearman's rank correlation.
    """
    has_objects = object_counts.any(1)
    grids = grids[has_objects] + 1e-9
    object_counts = object_counts[has_objects]
    object_fractions = object_counts / object_counts.sum(1, keepdims=True)
    cell_weights = dict(drawn_cell=grids, highest_cell=grids == grids.max(1, keepdims=True))
    metrics = {}
    for name, weights in cell_weights.items():
        fractions = (object_fractions * weights / weights.sum(1, keepdims=True)).sum(1)
        metrics[name] = fractions.mean()
        metrics[f"{name}_error"] = fractions.std(ddof=1) / len(fractions) ** 0.5
    correlation = spearmanr(grids.ravel(), object_counts.ravel())[0] if np.ptp(grids) else 0
    return dict(metrics, rank_correlation=correlation)


def main() -> None:
    """Evaluate each estimator, and store its metrics."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-root", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    arguments = parser.parse_args()
    configure_allocator()
    config = read_config_file(CONFIG_DIRECTORY / "_base_" / "atr_umod.py", custom_imports=False)
    source = build_source(dict(config.data, root=arguments.data_root))

    levels = read_illumination_levels(source)
    night_stems = [stem for stem, level in levels.items() if level == NIGHT_LEVEL]
    day_stems = [stem for stem, level in levels.items() if level <= MAX_DAY_LEVEL]
    stems = night_stems + shuffle_by_hash(day_stems, 0)[:DAY_PAIR_COUNT]
    is_night = np.isin(stems, night_stems)
    is_validation = np.isin(stems, source.stems("val"))
    object_counts = np.array([count_objects_by_quadrant(source.labels(stem)[1]) for stem in stems])

    vlm = VlmPriorEstimator(arguments.model, select_device())
    estimators: dict[str, Estimator] = {
        "even": estimate_uniformly,
        "pixels": estimate_from_pixels,
        arguments.model: partial(estimate_with_vlm, vlm),
    }
    for name, estimator in estimators.items():
        start_time = time.process_time()
        estimates = [estimator(*source.images(stem)) for stem in stems]
        cpu_seconds = time.process_time() - start_time
        predicted, grids = map(np.array, zip(*estimates, strict=True))
        val_metrics = compute_night_metrics(predicted[is_validation], is_night[is_validation])
        metrics = dict(
            **compute_night_metrics(predicted, is_night),
            **compute_occupancy_metrics(grids, object_counts),
            balanced_accuracy_in_val=val_metrics["balanced_accuracy"],
            nights=is_night.sum(),
            days=(~is_night).sum(),
            core_seconds_a_pair=cpu_seconds / len(stems),
        )
        rounded_metrics = {key: round(float(value), 3) for key, value in metrics.items()}
        merge_results("priors", {name: rounded_metrics})


if __name__ == "__main__":
    main()
