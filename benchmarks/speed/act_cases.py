"""ACT's cases. They configure the allocator as ACT's commands do.

Weights are random, because they do not affect the time. `detector_name` is "c2former" or "compact".
A result's "check" is a value that MMRotate's case of the same name must reproduce.
"""

import platform
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import act  # before torch, as in a user's program

# isort: split
import cv2
import numpy as np
import torch
from harness import run_requested_case, time_calls
from mmengine.config import Config
from mmrotate.registry import DATASETS, MODELS
from synthetic_inputs import (
    CLASS_COUNT,
    IMAGE_SIZE,
    generate_evaluation_samples,
    generate_image,
    generate_iou_inputs,
    generate_nms_inputs,
    sample_boxes,
    sample_classes,
)
from torch.nn.attention import SDPBackend, sdpa_kernel
from unfused_predictor import UnfusedPredictor

import act.modules  # noqa: F401
from act.config.loading import CONFIG_DIRECTORY
from act.config.validation import load_config
from act.datasets.source import PairSource
from act.engine.data_loader import get_loader_settings, load_batches
from act.engine.optimizer import BackboneAndRest
from act.engine.train_step import TrainStep
from act.evaluation.metric import RotatedMeanAP
from act.inference.backends.pytorch import TorchPredictor
from act.models.detectors.pair_detector import PairDetector
from act.models.head import sum_losses
from act.models.semi_supervised.cmc_mt import get_ema_tensors, update_ema
from act.ops import pairwise_iou, rotated_nms
from act.runtime.device import enable_autocast, select_device, should_use_bfloat16
from act.runtime.process import configure_allocator
from act.structures import Labels, Pair
from act.structures.batch import Detections, PairBatch
from act.structures.size import Size
from act.transforms.compose import Compose

DEVICE = select_device()
IS_CUDA = DEVICE.type == "cuda"
CLASS_NAMES = [f"class {index}" for index in range(CLASS_COUNT)]
OBJECT_COUNT = 18  # in each training pair
CANDIDATE_COUNT = 200  # the approximate number that reach NMS in inference
PAIR_COUNT = 40
MAX_STEP_COUNT = 10_000  # more than any case takes
OVERHEAD_WARMUP_COUNT = 5


def _call_and_synchronise(function: Callable, *arguments: object) -> Any:
    result = function(*arguments)
    if IS_CUDA:
        torch.cuda.synchronize()
    return result


def _time_call(function: Callable, *arguments: object) -> tuple[float, Any]:
    """Return the seconds of one call, including its GPU work, and its result."""
    start_time = time.perf_counter()
    result = _call_and_synchronise(function, *arguments)
    return time.perf_counter() - start_time, result


def _time_device_calls(function: Callable[[], object], repeats: int, warmup_count: int = 2) -> dict:
    """Apply `time_calls`. On a GPU, "peak_bytes" is the peak of its reserved memory."""
    if not IS_CUDA:
        return time_calls(function, repeats, warmup_count)
    # A GPU's calls are short, and its first ones capture graphs.
    timing = time_calls(partial(_call_and_synchronise, function), 10 * repeats, warmup_count + 5)
    return dict(timing, peak_bytes=torch.cuda.max_memory_reserved())


def _load_case_config(detector_name: str, size: Size, precision: str) -> Config:
    config = load_config(CONFIG_DIRECTORY / "atr_umod" / f"act_{detector_name}_10pct.py", {})
    config.model.update(
        pretrained=False, precision=precision, alignment=dict(type="RegionAlignment")
    )
    config.model.detector.classes = CLASS_NAMES
    if detector_name == "c2former":
        config.train_dataloader.dataset.geometry[0].size = size
        config.val_dataloader.geometry[0].size = size
    return config


@torch.no_grad()
def _calibrate_threshold(detector: PairDetector, batch: PairBatch, candidate_count: int) -> float:
    """Return the score that `candidate_count` candidates of each image of `batch` reach.

    An untrained head gives nearly constant scores, so this first scales up its last class layer.
    """
    head = detector.head
    class_layer = head.get_submodule(head.class_layers[-1])
    logit_stds = []
    with class_layer.register_forward_hook(
        lambda _module, _inputs, logits: logit_stds.append(logits[:, 0].std())
    ):
        detector(batch.rgb, batch.ir)
    class_layer.weight *= 0.3 / logit_stds[0]
    outputs = detector(batch.rgb, batch.ir)
    if detector.closeups:  # ACT+ thresholds the objectness
        scores = head.decode_all_proposals(outputs).objectness
    else:
        scores = torch.cat([candidates.scores for candidates in head.candidates(outputs, 0)])
    return scores.topk(min(candidate_count * len(batch.rgb), len(scores))).values[-1].item()


def measure_inference(
    detector_name: str,
    precision: str = "auto",
    is_baseline: bool = False,
    size: Size = IMAGE_SIZE,
    use_max_candidates: bool = False,
    repeats: int = 15,
) -> dict:
    """Time the prediction of one pair, from two arrays to boxes.

    Args:
        is_baseline: Whether to run `UnfusedPredictor`, which ignores `precision`.
        use_max_candidates: Whether the head's maximum candidate count reaches NMS, instead of
            about `CANDIDATE_COUNT`.
    """
    config = _load_case_config(detector_name, size, precision)
    detector = MODELS.build(config.model.detector).to(DEVICE).eval()
    predictor = TorchPredictor(detector, config.val_dataloader.geometry, precision)
    if is_baseline:
        predictor = UnfusedPredictor.from_predictor(predictor)
    pair = Pair("", generate_image(size), generate_image(size))
    if use_max_candidates:
        detector.head.score_threshold = 0
    else:
        crop = Compose(predictor.geometry)(pair.apply_crop(0, 0, *IMAGE_SIZE), None)
        batch = PairBatch.stack([crop]).to(DEVICE)
        detector.head.score_threshold = _calibrate_threshold(detector, batch, CANDIDATE_COUNT)
    predict_pair = partial(predictor, pair.rgb, pair.ir)
    return dict(_time_device_calls(predict_pair, repeats), detections=len(predict_pair().scores))


class _SyntheticSource(PairSource):
    """Pairs that decode one JPEG, with random labels for each modality. A stem is a seed."""

    classes = CLASS_NAMES
    tail = CLASS_NAMES[1:]

    def __init__(self, size: Size, object_count: int) -> None:
        _, self.jpeg = cv2.imencode(".jpg", cv2.GaussianBlur(generate_image(size), (0, 0), 0.7))
        self.size = size
        self.object_count = object_count

    def images(self, stem: str) -> tuple[np.ndarray, np.ndarray]:
        return cv2.imdecode(self.jpeg, cv2.IMREAD_COLOR), cv2.imdecode(self.jpeg, cv2.IMREAD_COLOR)

    def labels(self, stem: str) -> tuple[Labels, Labels]:
        rng = np.random.default_rng(int(stem))
        boxes = sample_boxes(rng, self.object_count, self.size)
        rgb_labels = Labels(boxes, sample_classes(rng, self.object_count))
        return rgb_labels, rgb_labels.apply_translation(2, 1)


class _Trainer:
    """A run's components, connected as in `StepLoop`. See `measure_step` for the arguments."""

    def __init__(
        self,
        detector_name: str,
        size: Size,
        object_count: int,
        is_semi_supervised: bool,
        is_baseline: bool = False,
        capture: bool = False,
    ) -> None:
        config = _load_case_config(detector_name, size, "float32" if is_baseline else "auto")
        dataset_config = config.train_dataloader.dataset
        if not is_semi_supervised:
            config.model.update(auxiliary=None, alignment=None, teaching=None)
            dataset_config.update(composition=None, prior=None)
        if detector_name == "c2former":
            dataset_config.cache_gb = 0  # DroneVehicle does not fit in the cache
        stems = [str(index) for index in range(PAIR_COUNT)]
        dataset_arguments = dict(
            source=_SyntheticSource(size, object_count),
            labelled=stems,
            unlabelled=stems,
            seed=0,
            unlabelled_start_step=0 if is_semi_supervised else None,
        )
        dataset = DATASETS.build(dataset_config, default_args=dataset_arguments)
        steps = range(MAX_STEP_COUNT)
        self.loader = load_batches(dataset, steps, get_loader_settings(DEVICE), DEVICE)

        self.model = model = MODELS.build(config.model).to(DEVICE).train()
        if is_semi_supervised:
            # `compact` trains on crops, which contain few objects.
            pseudo_label_count = object_count if detector_name == "c2former" else 2
            model.teaching.threshold = _calibrate_threshold(
                model.teacher, dataset[0].weak.to(DEVICE), pseudo_label_count
            )
        config.optim_wrapper.optimizer.lr = 1e-9  # keeps the pseudo-label count constant
        self.train_step = TrainStep(
            model,
            BackboneAndRest(config.optim_wrapper.to_dict())(model),
            capture=capture,
        )
        self.ema_tensors = get_ema_tensors(model.teacher), get_ema_tensors(model.student)

    def update_teacher(self) -> None:
        """Run the EMA update, with a momentum that leaves the teacher unchanged."""
        update_ema(*self.ema_tensors, 1 - 1e-9)

    def run_step(self) -> None:
        """Load a batch, update the student, and update the teacher."""
        self.train_step(next(self.loader))
        self.update_teacher()


def measure_step(
    detector_name: str,
    is_semi_supervised: bool = False,
    is_baseline: bool = False,
    size: Size = IMAGE_SIZE,
    object_count: int = OBJECT_COUNT,
    repeats: int = 7,
    is_eager: bool = False,
) -> dict:
    """Time a training step: data loading, forward and backward pass, optimizer and EMA.

    Args:
        is_semi_supervised: Whether to train all of ACT, as after burn-in.
        is_baseline: Whether to run eagerly in float32, without a fused attention kernel.
        object_count: The number of labels, and about that of pseudo-labels, in each pair.
        is_eager: Whether a GPU runs without CUDA graphs.
    """
    capture = IS_CUDA and not (is_baseline or is_eager)
    trainer = _Trainer(detector_name, size, object_count, is_semi_supervised, is_baseline, capture)
    with sdpa_kernel(SDPBackend.MATH) if is_baseline else nullcontext():
        timing = _time_device_calls(trainer.run_step, repeats, warmup_count=min(repeats, 3))
    return dict(timing, captured=trainer.train_step.graphs is not None)


def measure_forward_backward() -> dict:
    """Time only `c2former`'s supervised forward and backward pass, like the released code's."""
    config = _load_case_config("c2former", IMAGE_SIZE, "auto")
    detector = MODELS.build(config.model.detector).to(DEVICE).train()
    source = _SyntheticSource(IMAGE_SIZE, OBJECT_COUNT)
    batch = PairBatch.stack([Pair("", *source.images("0"), *source.labels("0"))]).to(DEVICE)

    def compute_gradients() -> None:
        detector.zero_grad()
        with enable_autocast(DEVICE, "auto"):
            loss = sum_losses(detector.head.loss(detector(batch.rgb, batch.ir), batch.ir_targets))
        loss.backward()

    return _time_device_calls(compute_gradients, repeats=9, warmup_count=3)


def measure_overheads(detector_name: str, repeats: int) -> dict:
    """Measure the fraction ("share") of an ACT step in CRA, the EMA, and loading with TG-CMIA.

    CRA's time is the median difference between two steps on one batch, with it and without.
    """
    trainer = _Trainer(detector_name, IMAGE_SIZE, OBJECT_COUNT, is_semi_supervised=True)
    alignment = trainer.model.alignment
    samples = []
    for index in range(OVERHEAD_WARMUP_COUNT + repeats):
        loading_seconds, batches = _time_call(next, trainer.loader)
        step_seconds = {}
        # Alternating the order cancels any advantage of the second step.
        for use_cra in (True, False) if index % 2 else (False, True):
            trainer.model.alignment = alignment if use_cra else None
            step_seconds[use_cra], _ = _time_call(trainer.train_step, batches)
        ema_seconds, _ = _time_call(trainer.update_teacher)
        cra_seconds = step_seconds[True] - step_seconds[False]
        samples.append((loading_seconds, ema_seconds, cra_seconds, step_seconds[True]))
    loading_seconds, ema_seconds, cra_seconds, update_seconds = map(
        statistics.median, zip(*samples[OVERHEAD_WARMUP_COUNT:], strict=True)
    )
    total_seconds = loading_seconds + ema_seconds + update_seconds
    return dict(
        share=(loading_seconds + ema_seconds + max(cra_seconds, 0)) / total_seconds,
        seconds=total_seconds,
        data=loading_seconds,
        ema=ema_seconds,
        cra=cra_seconds,
    )


def _to_device(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array).to(DEVICE)


def measure_iou(**input_options) -> dict:
    """Time the pairwise IoU of `generate_iou_inputs(**input_options)`."""
    anchors, boxes = map(_to_device, generate_iou_inputs(**input_options))
    compute_iou = partial(pairwise_iou, anchors, boxes)
    iou_sum = compute_iou().sum().item()
    return dict(_time_device_calls(compute_iou, repeats=25), check=iou_sum)


def measure_nms(iou_threshold: float = 0.1, **input_options) -> dict:
    """Time NMS on `generate_nms_inputs(**input_options)`."""
    boxes, scores = map(_to_device, generate_nms_inputs(**input_options))
    apply_nms = partial(rotated_nms, boxes, scores, iou_threshold)
    kept_count = len(apply_nms())
    return dict(_time_device_calls(apply_nms, repeats=25), check=kept_count)


def measure_evaluation(**input_options) -> dict:
    """Time the mAP of `generate_evaluation_samples(**input_options)`, by pair as in `act test`."""
    image = np.zeros((1, 1, 3), np.uint8)
    results = [
        (
            Pair("", image, image, ir_labels=Labels(sample.target_boxes, sample.target_classes)),
            Detections(*map(torch.tensor, (sample.boxes, sample.scores, sample.classes))),
        )
        for sample in generate_evaluation_samples(**input_options)
    ]
    map_values = []

    def compute_map() -> None:
        metric = RotatedMeanAP()
        metric.dataset_meta = dict(classes=CLASS_NAMES)
        for pair, detections in results:
            metric.process([pair], [detections])
        map_values.append(metric.evaluate(len(results))["mAP"])

    timing = time_calls(compute_map, repeats=5, warmup_count=1)
    return dict(timing, check=map_values[0])


def measure_command(argv: list[str]) -> dict:
    """Time `act` with the arguments `argv`, in a new process."""
    run_command = partial(subprocess.run, [sys.executable, "-m", "act", *argv], capture_output=True)
    return dict(time_calls(run_command, repeats=9), peak_bytes=None)


def _read_cpu_name() -> str:
    path = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*:(.*)", path.read_text()) if path.exists() else None
    return match[1].strip() if match else platform.machine()


def describe_machine() -> dict:
    """Return the hardware and the torch settings with which the cases run."""
    return dict(
        device=torch.cuda.get_device_name() if IS_CUDA else "cpu",
        cpu=_read_cpu_name(),
        threads=torch.get_num_threads(),
        bfloat16=should_use_bfloat16(DEVICE, "auto"),
        torch=torch.__version__,
        peak_bytes=None,
    )


if __name__ == "__main__":
    configure_allocator()
    torch.manual_seed(0)
    run_requested_case(globals())
