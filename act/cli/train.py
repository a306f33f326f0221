"""`act train`."""

import json
import shlex
from contextlib import nullcontext
from pathlib import Path

from act.cli.options import DEFAULT_TRAIN, ConfigPath, TrainOptions
from act.cli.table import print_scores
from act.errors import InputError


def _format_prior_command(config_path: Path | None, options: TrainOptions) -> str:
    """Return the `act prior` command line that generates the priors of this run."""
    flags = {
        "--data": options.config.data,
        "--data-root": options.config.data_root,
        "--budget": options.budget.budget,
        "--labelled": options.budget.labelled,
        "--subset-seed": options.budget.subset_seed,
        "--model": options.prior,
    }
    argv = ["act", "prior", *filter(None, [config_path])]
    argv += [text for flag, value in flags.items() if value is not None for text in (flag, value)]
    assignments = list(options.config.cfg_options)
    if options.init:  # the automatic split depends on the initial model
        assignments.append(f"load_from={options.init}")
    if assignments:
        argv += ["--cfg-options", *assignments]
    return shlex.join(map(str, argv))


def _print_results(run_directory: Path) -> None:
    metrics = json.loads((run_directory / "metrics.json").read_text("utf-8"))
    print_scores(metrics)
    print(f"Best epoch: {metrics['best']['epoch']}, with mAP {metrics['best']['mAP']:.4f}")
    print(f"Model:          {run_directory / 'model.safetensors'}")
    print(f"Visualizations: {run_directory / 'pictures'}")


def run_command(
    config_path: ConfigPath = None, /, *, options: TrainOptions = DEFAULT_TRAIN
) -> None:
    """Train a detector from a config or a data file, and evaluate it."""
    request = options.build_request(config_path)
    from act.config.resolve import apply_auto_config, read_config

    config = read_config(request)

    from mmengine.dist import barrier, is_main_process

    from act.config.auto_config import set_default_homography
    from act.datasets.build import load_data
    from act.datasets.run_history import read_initial_calibrations
    from act.engine.runner import ActRunner
    from act.priors.prior_file import MissingPriorError
    from act.runtime.device import select_device
    from act.runtime.distributed import broadcast_object, destroy_distributed, init_distributed
    from act.runtime.filesystem import get_default_output_directory, reserve_run_directory

    init_distributed(select_device())
    run_directory = broadcast_object(
        Path(
            options.work_dir
            or config.get("work_dir")
            or get_default_output_directory(request.name, options.resume)
        )
    )
    config.work_dir = str(run_directory)
    config.resume = options.resume
    with (
        reserve_run_directory(run_directory, options.resume) if is_main_process() else nullcontext()
    ):
        barrier()  # no other process may write into the directory before it is reserved
        set_default_homography(config, read_initial_calibrations(config))
        data = load_data(config)
        apply_auto_config(request, config, data)
        try:
            ActRunner.from_cfg(config, data).train()
        except MissingPriorError as error:
            command = _format_prior_command(config_path, options)
            raise InputError(f"{error.args[0]}: run `{command}`") from None
    if is_main_process():
        _print_results(run_directory)
    destroy_distributed()
