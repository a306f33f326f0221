import pytest

from act.errors import InputError
from act.structures import IGNORED
from act.structures.batch import PADDING, PairBatch, Targets
from tests.helpers.scenes import make_labels, make_pair

NO_LABELS = make_labels()
TWO_LABELS = make_labels((10, 10, 8, 4, 0, 2), (30, 10, 8, 4, 0, IGNORED))


def test_targets_stack_pads_to_the_largest_count():
    targets = Targets.stack([NO_LABELS, TWO_LABELS])
    assert targets.classes.tolist() == [[PADDING, PADDING], [2, IGNORED]]


def test_targets_stack_pads_empty_labels_to_one_row():
    assert Targets.stack([NO_LABELS]).classes.tolist() == [[PADDING]]


@pytest.mark.parametrize("max_box_count", [2, 5])
def test_targets_stack_pads_to_max_box_count(max_box_count):
    targets = Targets.stack([NO_LABELS, TWO_LABELS], max_box_count)
    padding_count = max_box_count - 2
    assert targets.classes[0].tolist() == [PADDING] * max_box_count
    assert targets.classes[1].tolist() == [2, IGNORED] + [PADDING] * padding_count
    assert targets.boxes[1].tolist() == TWO_LABELS.boxes.tolist() + [[1] * 5] * padding_count


def test_targets_stack_rejects_more_boxes_than_max_box_count():
    with pytest.raises(InputError, match="has 2 boxes, but max_box_count is 1"):
        Targets.stack([NO_LABELS, TWO_LABELS], max_box_count=1)


def test_targets_stack_rejects_a_max_box_count_of_zero():
    with pytest.raises(InputError, match="max_box_count must be at least 1, got 0"):
        Targets.stack([NO_LABELS], max_box_count=0)


def test_pair_batch_stack_names_the_transforms_that_equalise_sizes():
    pairs = [make_pair(NO_LABELS, NO_LABELS, size) for size in ((8, 6), (4, 6))]
    with pytest.raises(InputError, match=r"4×6, 8×6.*ResizePair.*CropPair"):
        PairBatch.stack(pairs)
