"""The case of a trained model, through `act.Detector` with its defaults."""

from pathlib import Path

import numpy as np
from harness import run_requested_case, time_calls

import act
from act.runtime.process import configure_allocator


def measure_pairs(model_path: str, pairs_path: str) -> dict:
    """Time the mean call on the pairs (N, 2, H, W, 3) in `pairs_path`, from arrays to boxes."""
    configure_allocator()
    detector = act.Detector.load(model_path)
    pairs = np.load(pairs_path)
    detector(*pairs[0])
    timing = time_calls(lambda: [detector(*pair) for pair in pairs], repeats=1, warmup_count=0)
    seconds = timing["seconds"] / len(pairs)
    file_bytes = Path(model_path).stat().st_size
    return dict(seconds=seconds, lowest=seconds, highest=seconds, file_bytes=file_bytes)


if __name__ == "__main__":
    run_requested_case(globals())
