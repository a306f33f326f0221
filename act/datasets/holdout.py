"""The automatic validation split, for data without a validation list.

Adjacent video frames are nearly identical, so entire flights or contiguous segments are held out.
The default assignment depends only on the stems, so it is stable while labels are added. It is
rebalanced if it holds out too few or too many labelled pairs, which may move a pair to the other
split. `seen_pairs` then keeps it out of the evaluation of a model that trained on it.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence

from act.datasets.flight_groups import VideoSpans, group_by_flight
from act.datasets.index.cache import compute_digest

# The validation split's fraction of the labelled pairs.
_MIN_FRACTION = 0.1
_TARGET_FRACTION = 0.2
_MAX_FRACTION = 0.4
_MIN_FLIGHT_COUNT = 3  # fewer flights are divided into segments


def make_segments(
    stems: Collection[str], video_spans: VideoSpans = None
) -> list[tuple[list[str], bool]]:
    """Return each flight, or each segment if flights are few, and whether it is held out."""
    flights = sorted(
        group_by_flight(stems, video_spans), key=lambda flight: compute_digest(flight[0])
    )
    if len(flights) >= _MIN_FLIGHT_COUNT:
        validation_count = max(round(_TARGET_FRACTION * len(flights)), 1)
        return [(flight, rank < validation_count) for rank, flight in enumerate(flights)]
    segments = []
    for flight in flights:
        segment_count = 5 if len(flight) < 100 else 10
        boundaries = [len(flight) * index // segment_count for index in range(segment_count + 1)]
        for index, (start, end) in enumerate(itertools.pairwise(boundaries)):
            segments.append((flight[start:end], index % 5 == 2))  # the central one of every five
    return segments


def _extend_assignments(segment: Sequence[str], previous: Mapping[str, bool]) -> list[bool]:
    """Return, for each pair of `segment`, the value of the nearest pair that is in `previous`."""
    anchors = [(index, previous[stem]) for index, stem in enumerate(segment) if stem in previous]
    boundaries = [
        (left_index + right_index) / 2
        for (left_index, left_value), (right_index, right_value) in itertools.pairwise(anchors)
        if left_value != right_value
    ]
    # The value is inverted at each boundary.
    return [
        anchors[0][1] ^ bool(sum(boundary < index for boundary in boundaries) % 2)
        for index in range(len(segment))
    ]


def _rebalance_assignments(
    assignments: Mapping[str, bool],
    new_segments: Sequence[list[str]],
    extended_segments: Sequence[list[str]],
) -> dict[str, bool]:
    """Reassign new pairs, so that the validation fraction is within its limits if possible.

    Args:
        assignments: Whether each labelled pair is held out by default.
        new_segments: The new pairs of each segment that has no previously assigned pair.
        extended_segments: The new pairs of each other segment.
    """
    pair_count = len(assignments)
    min_count, max_count = _MIN_FRACTION * pair_count, _MAX_FRACTION * pair_count
    if min_count <= sum(assignments.values()) <= max_count:
        return dict(assignments)

    # The segments that are held out by default are tried first.
    candidates = sorted(new_segments, key=lambda segment: not (segment and assignments[segment[0]]))
    balanced = {**assignments, **dict.fromkeys(itertools.chain(*candidates), False)}
    validation_count = sum(balanced.values())
    for segment in candidates:
        if validation_count < min_count and validation_count + len(segment) <= max_count:
            balanced |= dict.fromkeys(segment, True)
            validation_count += len(segment)
    if validation_count < min_count and pair_count > 1:
        # No entire segment fits, so the end of the longest is held out.
        training_segments = [
            [stem for stem in segment if not balanced[stem]]
            for segment in [*candidates, *extended_segments]
        ]
        missing_count = max(round(_TARGET_FRACTION * pair_count) - validation_count, 1)
        balanced |= dict.fromkeys(max(training_segments, key=len)[-missing_count:], True)
    return balanced


def assign_validation_split(
    stems: Collection[str],
    labelled: Collection[str],
    previous: Mapping[str, bool],
    rebalance: bool = True,
    video_spans: VideoSpans = None,
) -> dict[str, bool]:
    """Return, for each of the `labelled` pairs, whether it is held out for validation.

    Args:
        stems: All pairs, labelled or not, from which the flights are inferred.
        labelled: The pairs to assign.
        previous: Earlier assignments, which are all kept. A new pair follows the nearest of them
            in its segment.
        rebalance: Whether to override the default assignment of new pairs if it holds out too few
            or too many.
        video_spans: See `group_by_flight`.
    """
    assignments = {stem: previous[stem] for stem in labelled if stem in previous}
    new_segments, extended_segments = [], []
    for segment, is_held_out in make_segments(stems, video_spans):
        is_extended = any(stem in previous for stem in segment)
        if is_extended:
            values = _extend_assignments(segment, previous)
        else:
            values = [is_held_out] * len(segment)
        additions = {
            stem: value
            for stem, value in zip(segment, values, strict=True)
            if stem in labelled and stem not in assignments
        }
        assignments |= additions
        if is_extended:
            extended_segments.append(list(additions))
        else:
            new_segments.append(list(additions))
    if rebalance:
        return _rebalance_assignments(assignments, new_segments, extended_segments)
    return assignments


def find_adjacent_frames(groups: Iterable[list[str]], assignments: Mapping[str, bool]) -> set[str]:
    """Return the unassigned pairs whose nearest assigned pair in the same group is held out.

    Args:
        groups: The stems of each flight or segment, in natural order.
        assignments: Whether each labelled pair is held out.
    """
    return {
        stem
        for group in groups
        if any(map(assignments.get, group))
        for stem, is_held_out in zip(group, _extend_assignments(group, assignments), strict=True)
        if is_held_out and stem not in assignments
    }
