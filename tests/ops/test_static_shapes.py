import pytest
import torch

from act.ops import compute_nms_mask, match_one_to_one
from act.ops.static_shapes import DynamicSize, record_sizes, select_top_scores, select_true_entries

MASK = torch.tensor([[False, True, False], [True, False, True]])
VALUES = torch.tensor([[1.0, 2, 3], [4, 5, 6]])


def run_with_capacity(capacity, kind, function):
    """Return the result of `function`, and the size of `kind` that it recorded."""
    record = torch.zeros(len(DynamicSize), dtype=torch.int64)
    capacities = capacity and [capacity if other == kind else 99 for other in DynamicSize]
    with record_sizes(record, capacities):
        return function(), record[kind].item()


@pytest.mark.parametrize(
    ("capacity", "expected"),
    [(None, [2, 4, 6]), (2, [2, 4]), (4, [2, 4, 6, -1]), (99, [2, 4, 6, -1, -1, -1])],
)
def test_select_true_entries_pads_to_the_capacity_and_records_the_count(capacity, expected):
    kind = DynamicSize.POSITIVES
    selection, size = run_with_capacity(capacity, kind, lambda: select_true_entries(MASK, kind))
    assert selection.gather(VALUES, padding_value=-1).tolist() == expected
    assert size == 3


def test_selection_padding_affects_neither_scatter_nor_gradients():
    kind = DynamicSize.POSITIVES
    selection, _ = run_with_capacity(6, kind, lambda: select_true_entries(MASK, kind))
    values = VALUES.clone().requires_grad_()
    result = selection.scatter(1 / selection.gather(values))  # padding is infinite
    result.sum().backward()
    torch.testing.assert_close((result, values.grad), (MASK / VALUES, MASK / -(VALUES**2)))
    assert selection.get_indices(0)[:3].tolist() == [0, 1, 1]
    assert selection.get_indices(1)[:3].tolist() == [1, 0, 2]


@pytest.mark.parametrize(("capacity", "width"), [(None, 2), (1, 1), (9, 3)])
def test_select_top_scores_records_the_largest_count_of_a_row(capacity, width):
    kind = DynamicSize.CANDIDATES
    (indices, is_valid), size = run_with_capacity(
        capacity, kind, lambda: select_top_scores(VALUES, MASK, kind)
    )
    assert indices.shape == (2, width)
    assert indices[is_valid].tolist() == ([1, 2] if capacity == 1 else [1, 2, 0])
    assert size == 2


@pytest.mark.parametrize(("capacity", "expected_size"), [(None, 5), (9, 5), (5, 5), (3, 4)])
def test_nms_of_a_chain_is_greedy_or_records_an_overflow(capacity, expected_size):
    # Each box overlaps only the next, so each iteration resolves one box.
    boxes = torch.tensor([[6.0 * index, 0, 10, 10, 0] for index in range(6)])
    is_valid = torch.arange(6) < 5
    is_kept, size = run_with_capacity(
        capacity, DynamicSize.NMS_ITERATIONS, lambda: compute_nms_mask(boxes, is_valid, 0.1)
    )
    assert size == expected_size
    assert capacity == 3 or is_kept.tolist() == [1, 0, 1, 0, 1, 0]


@pytest.mark.parametrize(("capacity", "match_count", "expected_size"), [(1, 1, 2), (4, 2, 3)])
def test_matching_is_greedy_or_records_an_overflow(capacity, match_count, expected_size):
    affinity = torch.tensor([[0.9, 0.8], [0.85, 0.6]])
    matches, size = run_with_capacity(
        capacity, DynamicSize.MATCHING_ITERATIONS, lambda: match_one_to_one(affinity)
    )
    assert (matches.sum(), size) == (match_count, expected_size)
