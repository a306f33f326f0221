"""The training data set. It decodes the sampled pairs, and draws their transforms."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from mmrotate.registry import DATASETS, TASK_UTILS, TRANSFORMS
from torch.utils.data import Dataset

from act.datasets.batch_plan import BatchPlan, collate_batch
from act.datasets.box_sampler import build_proposal_sampler
from act.datasets.image_cache import ImageCache
from act.datasets.sampler import BatchKey, PairSample, PairSampler, SamplingState, validate_counts
from act.datasets.source import PairSource
from act.errors import InputError
from act.ops.roi_crop import DEFAULT_CROP_SIZE
from act.structures import Labels, Pair
from act.structures.batch import TrainingBatch
from act.structures.size import Size
from act.transforms.compose import Compose
from act.transforms.deferred import DeferredPair
from act.transforms.geometric import CropPair
from act.transforms.pipeline import apply_transforms
from act.transforms.planning import ResidentOffsets


@DATASETS.register_module()
class TrainingBatches(Dataset[TrainingBatch]):
    """A data set of whole batches. Each is a pure function of its key, `sampler` and `state`.

    A labelled pair goes through `crop`, `composition`, `geometry` and `labelled_view`. An
    unlabelled pair goes through `crop` and `geometry` once, and then through each of its two views.
    Only the labels of `labelled` are ever read.

    `plan_batch` draws a batch's transforms, and its result computes the pixels on any device.

    The training loop supplies the first four arguments and the keyword-only ones.

    Args:
        source: The pairs.
        labelled, unlabelled: The stems of the training pairs.
        seed: The run's seed.
        geometry: The configs of the transforms that move pixels.
        crop: The config of a `CropPair`.
        composition: The config of TG-CMIA's `ComposeTailPairs`.
        prior: The config of a scene prior estimator, such as `PixelPrior`.
        labelled_view, weak_view, strong_view: The configs of photometric transforms.
        labelled_pairs, unlabelled_pairs: The number of samples of each type in a batch.
        cache_gb: The memory for decoded images, in each loading process.
        crops_per_pair: The number of consecutive samples from one pair, which is decoded once.
        closeups: The config of the RoI crop sampler, `CutCloseUps`.
        around_negatives: The probability that a labelled crop is placed on a hard negative of
            `MineFalseAlarms`, as `crop`, a `CropPair`, places one on an object.
        pseudo_label_balance: The `balance` of `build_object_sampler`, by which unlabelled crops
            are drawn if `proposals_are_targets`.
        roi_modalities: The modalities of the detector's RoI refinement head. Empty if it has no
            such head, and batches then have no RoI crops.
        roi_size: The width and the height of that head's crops.
        proposals_are_targets: Whether the unlabelled crops have the crop proposals as labels.
            Each crop is then drawn by its object, instead of by its pair.
        state: The crop proposals and hard negatives.
        unlabelled_start_step, rank, world_size, micro_batch_count: See `PairSampler`.
    """

    def __init__(
        self,
        source: PairSource,
        labelled: Sequence[str],
        unlabelled: Sequence[str],
        seed: int,
        geometry: Sequence[dict[str, Any]],
        crop: dict[str, Any] | None = None,
        composition: dict[str, Any] | None = None,
        prior: dict[str, Any] | None = None,
        labelled_view: Sequence[dict[str, Any]] = (),
        weak_view: Sequence[dict[str, Any]] = (),
        strong_view: Sequence[dict[str, Any]] = (),
        labelled_pairs: int = 1,
        unlabelled_pairs: int = 1,
        cache_gb: float = 1.5,
        crops_per_pair: int = 1,
        closeups: dict[str, Any] | None = None,
        around_negatives: float = 0.0,
        pseudo_label_balance: float = 0.75,
        *,
        roi_modalities: Sequence[str] = ("rgb", "ir"),
        roi_size: Size = DEFAULT_CROP_SIZE,
        proposals_are_targets: bool = False,
        state: SamplingState | None = None,
        unlabelled_start_step: int | None = None,
        rank: int = 0,
        world_size: int = 1,
        micro_batch_count: int = 1,
    ) -> None:
        validate_counts(
            {
                "train_dataloader.dataset.labelled_pairs": labelled_pairs,
                "train_dataloader.dataset.unlabelled_pairs": unlabelled_pairs,
                "train_dataloader.dataset.crops_per_pair": crops_per_pair,
            }
        )
        self.sampler = PairSampler(
            labelled,
            unlabelled,
            seed,
            labelled_batch_size=labelled_pairs,
            unlabelled_batch_size=unlabelled_pairs,
            crops_per_pair=crops_per_pair,
            unlabelled_start_step=unlabelled_start_step,
            rank=rank,
            world_size=world_size,
            micro_batch_count=micro_batch_count,
        )
        self.state = state or SamplingState()
        self.proposals_are_targets = proposals_are_targets
        self.pseudo_label_balance = pseudo_label_balance
        self.image_cache = ImageCache(source, cache_gb * 2**30)
        self.labels = {stem: source.labels(stem) for stem in labelled}

        self.crop = Compose([crop])
        self.negative_crop_probability = around_negatives
        self.geometry = Compose(geometry)
        self.labelled_view = Compose(labelled_view)
        self.weak_view = Compose(weak_view)
        self.strong_view = Compose(strong_view)

        self.priors = {}
        if prior:
            estimator = TASK_UTILS.build(prior)
            self.priors = {
                stem: estimator(stem, *self.image_cache.load_images(stem)) for stem in labelled
            }
        self.copy_paste = self._build_copy_paste(composition, source) if composition else None
        self.roi_sampler = None
        if closeups and roi_modalities:
            roi_inputs = dict(
                image_cache=self.image_cache,
                labels=self.labels,
                state=self.state,
                modalities=roi_modalities,
                crop_size=roi_size,
                crops_per_pair=crops_per_pair,
            )
            self.roi_sampler = TRANSFORMS.build(closeups, default_args=roi_inputs)

    def __getitem__(self, key: int | BatchKey) -> TrainingBatch:
        """Return the batch of `key` on the CPU. A step alone stands for its first micro-batch."""
        key = key if isinstance(key, BatchKey) else BatchKey(key)
        return self.plan_batch(key).render(torch.device("cpu"))

    def plan_batch(
        self, key: BatchKey, resident_offsets: ResidentOffsets | None = None
    ) -> BatchPlan:
        """Decode the pairs of `key`, and draw their transforms. `plan_images` takes the offsets."""
        labelled = self._augment_labelled(self.sampler.sample_labelled(key))
        unlabelled_samples = self._sample_unlabelled(key)
        rois = None
        if self.roi_sampler:
            rng = self.sampler.create_roi_generator(key)
            rois = self.roi_sampler(rng, use_crop_proposals=bool(unlabelled_samples))
        views = self._augment_unlabelled(unlabelled_samples) if unlabelled_samples else None
        return collate_batch(labelled, views, rois, resident_offsets)

    def list_stems(self, key: BatchKey) -> list[str]:
        """Return the stems of a batch's labelled samples, and then of its unlabelled ones."""
        samples = self.sampler.sample_labelled(key) + self._sample_unlabelled(key)
        return [sample.stem for sample in samples]

    def _sample_unlabelled(self, key: BatchKey) -> list[PairSample]:
        samples = self.sampler.sample_unlabelled(key)
        if not (samples and self.proposals_are_targets and self.state.crop_proposals):
            return samples
        sampler = self.state.get_derived(build_proposal_sampler, self.pseudo_label_balance)
        rngs = [sample.rng for sample in samples]
        if objects := sampler.sample_boxes(len(rngs), rngs[0], self.sampler.crops_per_pair):
            return [
                PairSample(stem, rng, box)
                for (stem, box, _), rng in zip(objects, rngs, strict=True)
            ]
        return [self._sample_uniformly(rng) for rng in rngs]

    def _sample_uniformly(self, rng: np.random.Generator) -> PairSample:
        """Draw an unlabelled pair with uniform probability."""
        stems = self.sampler.unlabelled
        if self.proposals_are_targets and self.state.crop_proposals:
            # A pair that the teacher has not predicted on must not become background.
            stems = sorted(self.state.crop_proposals)
        if all(stem in self.image_cache.corrupt_stems for stem in stems):
            raise InputError(
                f"all {len(stems)} unlabelled pairs are corrupt: `act check` lists them"
            )
        return PairSample(stems[int(rng.integers(len(stems)))], rng)

    def _build_copy_paste(self, config: dict[str, Any], source: PairSource) -> Any:
        copy_paste = TRANSFORMS.build(config)
        ir_labels = [ir for _, ir in self.labels.values()]
        tail_classes = copy_paste.resolve_tail_classes(source.classes, ir_labels, source.tail)
        tail_pairs = (
            self._load_labelled_pair(stem)
            for stem, (rgb_labels, _) in self.labels.items()
            if np.isin(rgb_labels.classes, tail_classes).any()
        )
        copy_paste.fill_bank(tail_pairs, tail_classes)
        return copy_paste

    def _load_labelled_pair(self, stem: str) -> Pair:
        rgb, ir = self.image_cache.load_images(stem)
        return Pair(stem, rgb, ir, *self.labels[stem], self.priors.get(stem))

    def _crop_unlabelled(self, sample: PairSample) -> DeferredPair:
        """Crop the pair, or a random other one if it is corrupt, with its crop proposals."""
        stem, rng, box = sample
        while not (images := self.image_cache.try_load_images(stem)):
            stem, rng, box = self._sample_uniformly(rng)
        proposals = self.state.crop_proposals.get(stem, Labels())
        return self._crop_pair(Pair(stem, *images, ir_labels=proposals), rng, box)

    def _sample_negative(self, stem: str, rng: np.random.Generator) -> np.ndarray | None:
        """Return the box of the hard negative to crop the pair at, or None for an ordinary crop."""
        negatives = self.state.hard_negatives.get(stem, np.empty((0, 6)))
        probability = self.negative_crop_probability
        if not (probability and len(negatives)) or rng.random() >= probability:
            return None
        scores = negatives[:, 5].astype(float)
        return negatives[rng.choice(len(scores), p=scores / scores.sum()), :5]

    def _augment_labelled(self, samples: Sequence[PairSample]) -> list[DeferredPair]:
        rngs = [sample.rng for sample in samples]
        pairs = [
            self._crop_pair(self._load_labelled_pair(stem), rng, self._sample_negative(stem, rng))
            for stem, rng, _ in samples
        ]
        if self.copy_paste:
            pairs = apply_transforms([self.copy_paste], pairs, [rng.spawn(1)[0] for rng in rngs])
        transforms = self.geometry.transforms + self.labelled_view.transforms
        return apply_transforms(transforms, pairs, rngs)

    def _augment_unlabelled(
        self, samples: Sequence[PairSample]
    ) -> tuple[list[DeferredPair], list[DeferredPair]]:
        """Return the weak and the strong view of one crop of each sample."""
        rngs = [sample.rng for sample in samples]
        pairs = [self._crop_unlabelled(sample) for sample in samples]
        if not self.proposals_are_targets:  # they only position the crop
            pairs = [
                pair._replace(source=replace(pair.source, ir_labels=Labels())) for pair in pairs
            ]
        pairs = apply_transforms(self.geometry.transforms, pairs, rngs)
        weak = apply_transforms(self.weak_view.transforms, pairs, rngs)
        return weak, apply_transforms(self.strong_view.transforms, pairs, rngs)

    def _crop_pair(
        self, pair: Pair, rng: np.random.Generator, box: np.ndarray | None
    ) -> DeferredPair:
        """Apply `crop`. A `CropPair` is positioned as if `box` (5) were the only object."""
        deferred_pair = DeferredPair.from_pair(pair, is_decoded=True)
        match self.crop.transforms:
            case [CropPair() as crop] if box is not None:
                return crop.crop_around(deferred_pair, Labels(box[None], np.zeros(1, int)), rng)
        return apply_transforms(self.crop.transforms, [deferred_pair], [rng])[0]
