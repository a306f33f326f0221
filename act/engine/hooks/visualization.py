"""Visualizations of a run's batches and predictions."""

import numpy as np
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS
from torch import Tensor

from act.datasets.evaluation import ScoringPairs
from act.engine.context import TrainingContext
from act.engine.loops import get_train_loop
from act.formats.images import write_image
from act.runtime.device import enable_autocast
from act.structures import Labels
from act.structures.batch import (
    PADDING,
    PairBatch,
    Targets,
    TrainingBatch,
    apply_class_agnostic_nms,
)
from act.visualization.boxes import draw_boxes
from act.visualization.montage import draw_comparison, make_montage

VISUALIZATION_DIRECTORY_NAME = "pictures"


def _draw_targets(images: Tensor, targets: Targets) -> list[np.ndarray]:
    arrays = images.permute(0, 2, 3, 1).numpy(), targets.boxes.numpy(), targets.classes.numpy()
    return [
        draw_boxes(image, Labels(boxes, classes)[classes != PADDING])
        for image, boxes, classes in zip(*arrays, strict=True)
    ]


def draw_batch_rows(batch: PairBatch, targets: Targets | None = None) -> list[list[np.ndarray]]:
    """Return a row of RGB images and a row of IR images, with `targets` or else their labels."""
    return [
        _draw_targets(batch.rgb, targets or batch.rgb_targets),
        _draw_targets(batch.ir, targets or batch.ir_targets),
    ]


def _write_batch(context: TrainingContext, batch: TrainingBatch) -> None:
    directory = context.run_directory / VISUALIZATION_DIRECTORY_NAME
    classes = context.source.classes
    rows = draw_batch_rows(batch.labelled)
    write_image(directory / "labelled_batch.png", make_montage(rows, classes))
    if batch.weak is None or batch.strong is None:
        return
    model = context.model
    with enable_autocast(model.device, model.precision):
        pseudo_labels = model.teaching(model.teacher, batch.weak.to(model.device)).to("cpu")
    rows = draw_batch_rows(batch.weak, pseudo_labels) + draw_batch_rows(batch.strong, pseudo_labels)
    write_image(directory / "unlabelled_batch.png", make_montage(rows, classes))


@HOOKS.register_module()
class RunPictures(Hook):
    """The visualization hook: after each epoch it draws the last batch and some predictions.

    The batch is drawn as the data set gives it, before `train_cfg.batch_transforms`.

    Args:
        pairs: The number of validation pairs whose predictions are drawn.
        threshold: The minimum score that is drawn. By default that of `act predict`.
    """

    def __init__(self, pairs: int = 6, threshold: float | None = None) -> None:
        self.pair_count = pairs
        self.score_threshold = threshold

    def after_train_epoch(self, runner: Runner) -> None:
        """Write the images, on the main process."""
        if is_main_process():
            loop = get_train_loop(runner)
            _write_batch(loop.context, loop.dataset[loop.iter - 1])
            self._write_predictions(loop.context, runner.val_loop.dataset)

    def _write_predictions(self, context: TrainingContext, dataset: ScoringPairs) -> None:
        directory = context.run_directory / VISUALIZATION_DIRECTORY_NAME
        predictor = context.build_predictor()
        threshold = predictor.resolve_score_threshold(self.score_threshold)
        indices = np.unique(np.linspace(0, len(dataset) - 1, self.pair_count, dtype=int))
        for number, index in enumerate(indices, 1):
            pair = dataset[index]
            detections = predictor.predict_pair(pair.rgb, pair.ir, threshold)
            image = draw_comparison(
                (pair.rgb, pair.ir),
                apply_class_agnostic_nms(detections).to_labels(),
                (pair.rgb_labels, pair.ir_labels),
                context.source.classes,
                pair.stem,
            )
            write_image(directory / f"predictions_{number}.png", image)
