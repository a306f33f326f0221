"""`act demo-data`."""

from pathlib import Path


def run_command(directory: Path, /) -> None:
    """Generate the demo set.

    Args:
        directory: A new or empty directory.
    """
    from act.datasets.sources.synthetic import write_synthetic_dataset

    write_synthetic_dataset(directory)
    print(f"Generated the demo set in {directory}")
