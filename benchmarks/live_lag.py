"""Measure the lag and the memory of `act predict` on two loopback RTSP streams at 30 frames/s.

    python benchmarks/live_lag.py [--seconds 300] [--inference-seconds 0.2]

The detector is a stand-in that sleeps. A vehicle's position encodes each frame's index, so the lag
is measured from when the server sends a frame to when its JSON line is read from stdout. The IR
connection is closed for 10 s, and later the RGB stream stalls for 10 s. Results are merged into
benchmarks/results/live_lag.json.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import stand_in_predictor
from generated_flights import generate_scene
from rtsp_server import RtspServer, encode_frames
from stored_results import merge_results

FPS = 30
LOOP_FRAME_COUNT = 270
OUTAGE_SECONDS = 10


def draw_frame(background: np.ndarray, index: int) -> np.ndarray:
    """Return `background` with a vehicle whose left edge is at 20 + 2 `index`."""
    image = background.copy()
    image[250:262, 20 + 2 * index : 44 + 2 * index] = 255
    return image


def measure_lag(seconds: float, inference_seconds: float, output_directory: Path) -> dict:
    """Run the command for `seconds`, and return the statistics."""
    background = generate_scene((640, 512), np.zeros((0, 2))).images["ir"]
    frames = encode_frames((draw_frame(background, i) for i in range(LOOP_FRAME_COUNT)), FPS)
    start_time = time.monotonic()
    rgb, ir = (RtspServer(frames, FPS, "password", start_time) for _ in range(2))
    command = [sys.executable, stand_in_predictor.__file__, inference_seconds, "--print-json"]
    command += ["--rgb", rgb.url, "--ir", ir.url, "--out", output_directory, "--duration", seconds]
    lags, memory, lost_counts = [], [], Counter()
    with rgb, ir, subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            now, record = time.monotonic(), json.loads(line)
            (detection,) = record["detections"]
            index = round((min(x for x, _ in detection["corners"]) - 20) / 2)
            lags.append((now - ir.get_frame_time(index)) % (LOOP_FRAME_COUNT / FPS))
            memory.append(psutil.Process(process.pid).memory_info().rss / 2**20)
            lost_counts.update(record["lost"])
            ir.is_down = 0 < record["time"] - seconds / 3 < OUTAGE_SECONDS
            rgb.is_stalled = 0 < record["time"] - seconds * 2 / 3 < OUTAGE_SECONDS
    limit = 2 * inference_seconds + 0.2
    percentiles = np.percentile(lags, [50, 99, 100]).round(3).tolist()
    return dict(
        seconds=seconds,
        results=len(lags),
        lag_seconds=dict(zip(("median", "99%", "max"), percentiles, strict=True)),
        limit_seconds=round(limit, 3),
        results_over_limit=[index for index, lag in enumerate(lags) if lag > limit],
        results_without=lost_counts,
        last_result_without=record["lost"],
        peak_megabytes_by_fifth=[round(max(part)) for part in np.array_split(memory, 5)],
    )


def main() -> None:
    """Run the measurement."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--inference-seconds", type=float, default=0.2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        result = measure_lag(arguments.seconds, arguments.inference_seconds, Path(directory))
    merge_results("live_lag", {f"{arguments.inference_seconds:g} s inference": result})


if __name__ == "__main__":
    main()
