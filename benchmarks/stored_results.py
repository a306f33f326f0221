"""The JSON files in benchmarks/results, each of which several invocations update."""

import json
from pathlib import Path

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def merge_results(name: str, results: dict, section: str | None = None) -> None:
    """Print `results`, and overwrite the same keys in `name`.json, or in its key `section`."""
    print(json.dumps(results, indent=1), flush=True)
    path = RESULTS_DIRECTORY / f"{name}.json"
    stored = json.loads(path.read_text()) if path.exists() else {}
    target = stored.setdefault(section, {}) if section else stored
    target.update(results)
    path.write_text(json.dumps(stored, indent=1) + "\n")
