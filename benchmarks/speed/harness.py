"""The timer and the entry point that all case modules share. It must run on Python 3.10."""

import json
import resource
import statistics
import sys
import time
from collections.abc import Callable


def time_calls(function: Callable[[], object], repeats: int = 7, warmup_count: int = 2) -> dict:
    """Time `repeats` calls of `function`, after `warmup_count` calls that are not counted.

    Returns:
        The median ("seconds"), minimum ("lowest") and maximum ("highest") duration, and `repeats`.
    """
    durations = []
    for _ in range(warmup_count + repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    durations = durations[warmup_count:]
    return dict(
        seconds=statistics.median(durations),
        lowest=min(durations),
        highest=max(durations),
        repeats=repeats,
    )


def run_requested_case(namespace: dict) -> None:
    """Call a function of `namespace`, and print its result as a last line of JSON.

    The command line's only argument is the JSON list [function name, keyword arguments]. Unless the
    result has "peak_bytes", this adds the peak memory of the process.
    """
    function_name, arguments = json.loads(sys.argv[1])
    result = namespace[function_name](**arguments)
    result.setdefault("peak_bytes", 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    print("\n" + json.dumps(result))
