from dataclasses import replace

import numpy as np
import torch
from numpy.testing import assert_array_equal

from act.datasets.sampler import BatchKey, PairSampler, SamplingState
from tests.helpers.scenes import make_labels

SAMPLER = PairSampler(list("abcdef"), list("uvw"), seed=0, labelled_batch_size=2)


def draw_values(sampler, key):
    values = [(stem, rng.random()) for stem, rng, _ in sampler.sample_labelled(key)]
    return values, sampler.create_roi_generator(key).random()


def test_each_pass_is_new_permutation():
    stems = [stem for step in range(6) for stem, *_ in SAMPLER.sample_labelled(BatchKey(step))]
    assert sorted(stems[:6]) == sorted(stems[6:]) == SAMPLER.labelled
    assert stems[:6] != stems[6:]


def test_crops_of_one_pair_are_consecutive_with_different_generators():
    first, second = replace(SAMPLER, crops_per_pair=2).sample_labelled(BatchKey(1))
    assert first.stem == second.stem and first.rng.random() != second.rng.random()


def test_ranks_get_batches_of_accumulating_process():
    accumulating = replace(SAMPLER, micro_batch_count=2)
    for rank in range(2):
        distributed = replace(SAMPLER, rank=rank, world_size=2)
        assert draw_values(distributed, BatchKey(5)) == draw_values(accumulating, BatchKey(5, rank))


def test_unlabelled_samples_start_at_start_step():
    sampler = replace(SAMPLER, unlabelled_start_step=2)
    assert [len(sampler.sample_unlabelled(BatchKey(step))) for step in range(4)] == [0, 0, 1, 1]


def test_sampling_state_round_trips_under_checkpoint_names():
    state, restored = SamplingState(), SamplingState()
    proposals = make_labels((40, 30, 12, 8, 0, 2))
    hard_negatives = np.array([[40, 30, 12, 4, 0, 0.5]], np.float32)
    state.set_crop_proposals({"day/1.5": proposals})
    state.set_hard_negatives({"b": hard_negatives})
    tensors = state.state_dict()
    assert set(tensors) == {
        "sightings.boxes.day/1.5",
        "sightings.classes.day/1.5",
        "false_alarms.b",
    }
    restored.load_state_dict(tensors | {"model.weight": torch.ones(1)})
    assert_array_equal(restored.crop_proposals["day/1.5"].boxes, proposals.boxes)
    assert_array_equal(restored.crop_proposals["day/1.5"].classes, proposals.classes)
    assert_array_equal(restored.hard_negatives["b"], hard_negatives)


def test_find_unlabelled_stems_equals_the_samples_of_all_ranks():
    sampler = replace(
        SAMPLER,
        unlabelled=list("ghijklmno"),
        unlabelled_start_step=0,
        world_size=2,
        crops_per_pair=2,
    )
    for steps in (range(3, 5), range(7, 12), range(5, 99)):
        expected = {
            stem
            for rank in range(2)
            for step in steps
            for stem, *_ in replace(sampler, rank=rank).sample_unlabelled(BatchKey(step))
        }
        assert sampler.find_unlabelled_stems(steps) == expected
