"""Training, evaluating and reporting the runs of a plan, or estimating their cost."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config

from act.config.auto_config import adapt_config_to_source
from act.config.comparison import extract_settings, find_first_difference
from act.config.loading import read_config_file
from act.config.resolve import apply_auto_config, read_config
from act.datasets.build import DataSplits, load_data
from act.datasets.source import PairSource
from act.errors import InputError
from act.experiments.cost_estimate import Cost, estimate_cost
from act.experiments.plan import PlannedRun
from act.experiments.records import is_finished_run
from act.experiments.report import ComparisonReport, write_comparison_report
from act.experiments.scheduler import Command, Job, JobScheduler, list_devices
from act.formats.text_files import read_list
from act.priors.prior_file import DEFAULT_MODEL, get_vlm_prior_config
from act.runtime.filesystem import get_default_output_directory


@dataclass(frozen=True)
class _ResolvedRun:
    """A planned run with its validated data, and the config that `act train argv` resolves to."""

    directory: Path
    argv: list[str]
    config: Config
    source: PairSource
    splits: DataSplits

    @property
    def uses_vlm_priors(self) -> bool:
        """Whether the run needs the priors that `act prior` generates."""
        return get_vlm_prior_config(self.config) is not None


class SweepEstimate(NamedTuple):
    """The result of `estimate_sweep`.

    Attributes:
        costs: Each run's cost by name, None if the run is finished.
        device_count: The number of runs that train concurrently.
        uses_vlm_priors: Whether any run needs a vision-language model, whose cost is excluded.
    """

    costs: dict[str, Cost | None]
    device_count: int
    uses_vlm_priors: bool

    @property
    def hours(self) -> float:
        """The total duration, if each run starts on the next idle device."""
        device_hours = [0.0] * self.device_count
        for cost in filter(None, self.costs.values()):
            device_hours[device_hours.index(min(device_hours))] += cost.hours
        return max(device_hours)

    @property
    def gigabytes(self) -> float:
        """The total disk space."""
        return sum(cost.gigabytes for cost in self.costs.values() if cost)


@contextmanager
def _record_failure(name: str, failures: dict[str, str]) -> Iterator[None]:
    """Store an input error of the run `name` in `failures`, so that the other runs continue."""
    try:
        yield
    except (InputError, OSError) as error:
        failures[name] = " ".join(str(error).split())


def _find_difference(run: _ResolvedRun) -> str | None:
    """Describe how `run` differs from the finished run in its directory."""
    if list(read_list(run.directory / "labelled.txt").values()) != run.splits.labelled:
        return "the labelled pairs differ"
    stored_config = read_config_file(run.directory / "config.py", custom_imports=False)
    return find_first_difference(
        extract_settings(stored_config),
        extract_settings(run.config),
        names=("the finished run", "the plan"),
    )


def _resolve_run(planned: PlannedRun, output_directory: Path, prior: str | None) -> _ResolvedRun:
    name, argv, request = planned
    config = read_config(request)
    if prior and get_vlm_prior_config(config) is not None:
        argv = [*argv, "--prior", prior]
        request = replace(request, prior=prior)
        config = read_config(request)
    source, splits = load_data(config)
    apply_auto_config(request, config, (source, splits))
    adapt_config_to_source(config, source)
    run = _ResolvedRun(output_directory / name, argv, config, source, splits)
    if is_finished_run(run.directory) and (difference := _find_difference(run)):
        raise InputError(f"{run.directory} is another run: {difference}. Choose another --out")
    return run


def _generate_priors(config: Config) -> None:
    """Run `act prior` in a subprocess, so that its model leaves the GPU before training starts."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        config_path = Path(temporary_directory) / "config.py"
        config_path.write_text(config.pretty_text, "utf-8")
        if exit_status := subprocess.call([sys.executable, "-m", "act", "prior", config_path]):
            raise InputError(
                f"`act prior` exited with status {exit_status}: see its output above, or pass "
                f"--prior pixels, or a smaller model, such as --prior {DEFAULT_MODEL}"
            )


def _has_labelled_test_split(source: PairSource) -> bool:
    stems = source.file_source.splits.get("test", ()) if source.file_source else ()
    return any(map(source.has_labels, stems))


def _build_job(run: _ResolvedRun) -> Job:
    """Return the commands of `run` whose results are missing."""
    directory = run.directory
    root_arguments = ["--data-root", run.config.data.get("root", ".")]
    commands: list[Command] = []
    if not is_finished_run(directory):
        commands.append(["train", *run.argv, "--work-dir", directory, "--resume"])
    if _has_labelled_test_split(run.source) and not (directory / "test" / "metrics.json").exists():
        paths = [directory / "config.py", directory / "model.safetensors"]
        commands.append(
            ["test", *paths, *root_arguments, "--split", "test", "--out", directory / "test"]
        )
    if run.config.model.get("auxiliary") and not (directory / "pseudo_labels.json").exists():
        commands.append(["pseudo-labels", directory, *root_arguments])
    return Job(directory.name, commands, directory.with_name(f"{directory.name}.log"))


def run_sweep(
    planned_runs: Sequence[PlannedRun], output_directory: Path, prior: str | None = None
) -> tuple[ComparisonReport | None, dict[str, str]]:
    """Train and evaluate the runs, skipping finished work and resuming interrupted runs.

    Args:
        planned_runs: The runs. The data of all is validated before the first one starts.
        output_directory: The parent of the run directories, their logs and the report.
        prior: The vision-language model that replaces the one that a run's config names.

    Returns:
        The report, or None if no run is finished; and the failed runs' error messages by name.
    """
    jobs: list[Job] = []
    failures: dict[str, str] = {}
    for planned in planned_runs:
        with _record_failure(planned.name, failures):
            run = _resolve_run(planned, output_directory, prior)
            if run.uses_vlm_priors and not is_finished_run(run.directory):
                _generate_priors(run.config)
            jobs.append(_build_job(run))
    pending_jobs = [job for job in jobs if job.commands]
    finished_count = len(jobs) - len(pending_jobs)
    print(f"{len(pending_jobs)} runs are pending; {finished_count} are finished.", flush=True)
    failures |= JobScheduler(list_devices()).run_jobs(pending_jobs)

    finished_runs = list(filter(is_finished_run, (output_directory / job.name for job in jobs)))
    if not finished_runs:
        return None, failures
    report_directory = get_default_output_directory("report", False, output_directory)
    return write_comparison_report(finished_runs, report_directory), failures


def estimate_sweep(
    planned_runs: Sequence[PlannedRun], output_directory: Path, prior: str | None = None
) -> tuple[SweepEstimate, dict[str, str]]:
    """Estimate the cost of `run_sweep` with the same arguments, without writing any run.

    Returns:
        The estimate, and the invalid runs' error messages by name.
    """
    costs: dict[str, Cost | None] = {}
    failures: dict[str, str] = {}
    uses_vlm_priors = False
    for planned in planned_runs:
        with _record_failure(planned.name, failures):
            run = _resolve_run(planned, output_directory, prior)
            if is_finished_run(run.directory):
                costs[planned.name] = None
            else:
                costs[planned.name] = estimate_cost(run.config, run.source, run.splits)
            uses_vlm_priors |= run.uses_vlm_priors
    return SweepEstimate(costs, len(list_devices()), uses_vlm_priors), failures
