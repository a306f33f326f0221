"""The paper's results (Ming et al., arXiv 2609.18124), and whether a run followed its protocol."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from act.config.auto_config import adapt_config_to_modality
from act.config.comparison import extract_settings, find_first_difference
from act.config.loading import CONFIG_DIRECTORY, apply_overrides, read_config_file
from act.experiments.grouping import REPETITION_KEYS
from act.experiments.records import RunSummary


class _Benchmark(NamedTuple):
    """A data set of the paper. `results` has each method's mAP at each of `labelled_counts`."""

    config_subdirectory: str
    validation_pair_count: int
    labelled_counts: tuple[int, int, int]
    results: dict[str, tuple[float, float, float]]


# The paper does not state the supervised baseline's step count, so both schedules get its result.
_DRONEVEHICLE = _Benchmark(
    config_subdirectory="dronevehicle",
    validation_pair_count=1469,
    labelled_counts=(180, 900, 1799),
    results=dict(
        supervised=(0.299, 0.485, 0.575),
        supervised_equal_passes=(0.299, 0.485, 0.575),
        mean_teacher=(0.452, 0.578, 0.612),
        sood=(0.476, 0.581, 0.594),
        dense_teacher=(0.477, 0.594, 0.621),
        mcl=(0.492, 0.592, 0.614),
        cmc_mt=(0.489, 0.619, 0.665),
        cmc_mt_tg_cmia=(0.510, 0.639, 0.679),
        act=(0.511, 0.644, 0.683),
    ),
)
_VEDAI = _Benchmark(
    config_subdirectory="vedai",
    validation_pair_count=192,
    labelled_counts=(38, 77, 115),
    results=dict(
        supervised=(0.130, 0.286, 0.342),
        supervised_equal_passes=(0.130, 0.286, 0.342),
        mean_teacher=(0.371, 0.444, 0.488),
        sood=(0.335, 0.428, 0.506),
        dense_teacher=(0.284, 0.440, 0.366),
        mcl=(0.415, 0.443, 0.483),
        act=(0.541, 0.545, 0.632),
    ),
)
_BENCHMARKS = {"DroneVehicle": _DRONEVEHICLE, "Vedai": _VEDAI}  # by `data.type`

# DroneVehicle only. The pseudo-label thresholds are compared at 10%, after six epochs.
_MEAN_AP_BY_THRESHOLD = {0.3: 0.647, 0.4: 0.674, 0.5: 0.657, 0.7: 0.658}
_FULLY_SUPERVISED_MEAN_AP = 0.724
_MIN_FULLY_SUPERVISED_PAIRS = 17_900  # of 17,990, because a common copy has corrupt images


@cache
def _read_shipped_settings(subdirectory: str, name: str, threshold: float | None) -> dict[str, Any]:
    config = read_config_file(CONFIG_DIRECTORY / subdirectory / f"{name}.py", custom_imports=False)
    adapt_config_to_modality(config, config.get("modality"))
    if threshold:
        apply_overrides(config, {"model.teaching.threshold": threshold})
    return extract_settings(config)


def _iter_results(
    benchmark: _Benchmark, labelled_count: int
) -> Iterator[tuple[str, float | None, float]]:
    """Yield the config name, the overridden threshold and the mAP of each result at this count."""
    if labelled_count in benchmark.labelled_counts:
        budget_index = benchmark.labelled_counts.index(labelled_count)
        for method, mean_aps in benchmark.results.items():
            yield f"{method}_c2former_10pct", None, mean_aps[budget_index]
    if benchmark is _DRONEVEHICLE:
        if labelled_count == benchmark.labelled_counts[-1]:
            for threshold, mean_ap in _MEAN_AP_BY_THRESHOLD.items():
                yield "act_six_epochs_c2former_10pct", threshold, mean_ap
        if labelled_count >= _MIN_FULLY_SUPERVISED_PAIRS:
            yield "supervised_c2former_100pct", None, _FULLY_SUPERVISED_MEAN_AP


def find_paper_result(run: RunSummary) -> float | None:
    """Return the paper's best-epoch mAP, if `run` has a paper config's settings and full data."""
    benchmark = _BENCHMARKS.get(run.settings.get("data", {}).get("type"))
    if benchmark is None or run.metrics.pair_count != benchmark.validation_pair_count:
        return None
    ignored_keys = (*REPETITION_KEYS, ("model", "detector", "classes"))
    for config_name, threshold, mean_ap in _iter_results(benchmark, run.metrics.labelled_count):
        settings = _read_shipped_settings(benchmark.config_subdirectory, config_name, threshold)
        if not find_first_difference(settings, run.settings, ignored_keys):
            return mean_ap
    return None
