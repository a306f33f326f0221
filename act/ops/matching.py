"""Greedy bipartite matching."""

import torch
from torch import Tensor

from act.ops.static_shapes import DynamicSize, find_fixed_point


def match_one_to_one(affinity: Tensor) -> Tensor:
    """Match rows to columns greedily, in descending order of `affinity` (..., N, M).

    Returns:
        A mask (..., N, M) with at most one true entry in each row and column. Only entries with a
        positive affinity are matched.
    """

    def add_mutual_maxima(matches: Tensor) -> Tensor:
        remaining = affinity.masked_fill(matches.any(-1, True) | matches.any(-2, True), 0)
        is_row_max = torch.zeros_like(matches).scatter_(-1, remaining.argmax(-1, True), True)
        is_column_max = torch.zeros_like(matches).scatter_(-2, remaining.argmax(-2, True), True)
        return matches | ((remaining > 0) & is_row_max & is_column_max)

    no_matches = torch.zeros_like(affinity, dtype=torch.bool)
    if not affinity.numel():
        return no_matches
    return find_fixed_point(add_mutual_maxima, no_matches, DynamicSize.MATCHING_ITERATIONS)
