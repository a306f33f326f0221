"""Measure the time and memory of `act check --quick` on synthetic DroneVehicle data sets.

    python benchmarks/indexing.py [--times 1 10]

At scale 1, a data set has 17,990 training pairs, 1,469 validation pairs and 660,000 boxes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dronevehicle_tree import write_dronevehicle_tree

CONFIG_PATH = Path(__file__).resolve().parents[1] / "configs/dronevehicle/act_c2former_10pct.py"
TRAIN_PAIR_COUNT = 17_990
VAL_PAIR_COUNT = 1_469
CORRUPT_PAIR_COUNT = 39
BOXES_PER_FILE = 17
MIN_FILE_AGE_SECONDS = 2  # newer files are not cached


def measure_check(data_root: Path, cache_directory: Path) -> dict:
    """Return the command's duration with start-up, its largest process's memory, and its counts."""
    argv = ["check", CONFIG_PATH, "--data-root", data_root, "--quick", "--json"]
    command = [sys.executable, "-m", "act", *argv]
    environment = os.environ | {"ACT_CACHE": str(cache_directory)}
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        report = json.load(process.stdout)
        _, _, usage = os.wait4(process.pid, 0)
    assert not report["problems"], report["problems"][:3]
    return dict(
        seconds=round(time.perf_counter() - start_time, 2),
        megabytes=usage.ru_maxrss // 1024,
        ir_boxes=sum(report["boxes"].values()),
        labelled=report["training"]["labelled"],
    )


def measure_indexing(scale: int, temporary_directory: Path) -> dict:
    """Measure the command with an empty cache, with a full one, and after one file has changed."""
    data_root = temporary_directory / "data"
    cache_directory = temporary_directory / "cache"
    write_dronevehicle_tree(
        data_root,
        TRAIN_PAIR_COUNT * scale,
        VAL_PAIR_COUNT * scale,
        BOXES_PER_FILE,
        CORRUPT_PAIR_COUNT * scale,
    )
    os.sync()
    time.sleep(MIN_FILE_AGE_SECONDS)
    cold_cache = measure_check(data_root, cache_directory)
    warm_cache = measure_check(data_root, cache_directory)
    (data_root / "train" / "trainlabelr" / "00002.xml").write_text("<annotation/>")
    after_change = measure_check(data_root, cache_directory)
    assert after_change["ir_boxes"] < warm_cache["ir_boxes"], "the cache missed the changed file"
    return dict(first=cold_cache, again=warm_cache, one_file_changed=after_change)


def main() -> None:
    """Print the measurements at each requested scale, as JSON."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--times", dest="scales", type=int, nargs="+", default=[1], help="the data sets' scales"
    )
    results = {}
    for scale in parser.parse_args().scales:
        with tempfile.TemporaryDirectory() as temporary_directory:
            results[scale] = measure_indexing(scale, Path(temporary_directory))
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
