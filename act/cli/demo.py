"""`act demo`."""

from dataclasses import replace
from pathlib import Path

from act.cli import train
from act.cli.options import DEFAULT_TRAIN, TrainOptions, UsageError


def run_command(*, options: TrainOptions = DEFAULT_TRAIN) -> None:
    """Generate the demo set, train on a few of its labels, and print the mAP."""
    if options.config.data:
        raise UsageError(
            f"`act demo` generates its data: pass {options.config.data} to `act train`"
        )
    from act.datasets.sources.synthetic import write_synthetic_dataset
    from act.runtime.filesystem import write_atomically

    data_root = options.config.data_root or Path("work_dirs/demo_data")
    if not data_root.exists():
        with write_atomically(data_root) as temporary_directory:
            write_synthetic_dataset(temporary_directory)
    print(f"The generated demo set is in {data_root}.")
    options = replace(options, config=replace(options.config, data_root=data_root))
    config_name = "demo/act_plus_compact" if options.preset else "demo/act_compact"
    train.run_command(Path(config_name), options=options)
