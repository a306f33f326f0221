"""Option types and option groups that several commands share."""

import math
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter, Token, validators

from act.errors import InputError, escape_control_characters

if TYPE_CHECKING:
    from act.config.resolve import ConfigRequest

LABEL_FORMATS = ("yolo", "xanylabeling", "cvat")


class UsageError(Exception):
    """An invalid combination of arguments. The exit status is 2."""


def warn_of_unused_option(option: str, condition: str) -> None:
    """Print that `option` has no effect under `condition`, to stderr, as stdout may be JSON."""
    message = f"Warning: {option} has no effect {condition}."
    print(escape_control_characters(message), file=sys.stderr)


def _parse_label_formats(_: object, tokens: Sequence[Token]) -> tuple[str, ...]:
    formats = tuple(token.value.lower().replace("-", "") for token in tokens)
    if unknown := set(formats) - set(LABEL_FORMATS):
        raise UsageError(f"--format must be among {', '.join(LABEL_FORMATS)}, got '{min(unknown)}'")
    return formats


Modality = Literal["rgb", "ir"]
PositiveInt = Annotated[int, Parameter(validator=validators.Number(gt=0))]
Seed = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lt=2**31))]
ConfigPath = Annotated[
    Path | None, Parameter(help="A config file, a shipped config's name, or a data file.")
]
OutputDirectory = Annotated[
    Path | None, Parameter(help="A new or empty directory (default: in work_dirs/).")
]
LabelFormats = Annotated[
    tuple[str, ...], Parameter(name="--format", converter=_parse_label_formats)
]
DrawnOn = Annotated[
    Modality | None,
    Parameter(help="The image whose pixels the boxes are in (default: the data's, or ir)."),
]
NoAdapt = Annotated[
    bool,
    Parameter(
        help="Use the images as they are, even if the cameras differ from those of training."
    ),
]


def _parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Parse KEY=VALUE as MMEngine's tools do. Its only public parser is an argparse action."""
    from mmengine.config import DictAction

    try:
        DictAction([], "values")(ArgumentParser(), result := Namespace(values={}), assignments)
    except AssertionError as error:
        raise InputError(f"cannot parse --cfg-options {' '.join(assignments)}: {error}") from None
    for key, value in result.values.items():
        if isinstance(value, float) and math.isnan(value):
            raise UsageError(f"--cfg-options sets {key} to nan: give a number")
    return dict(result.values)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BudgetOptions:
    """The options that select the labelled subset.

    Attributes:
        budget: The percentage of the training pairs that is labelled.
        labelled: A file that lists the stems of the labelled pairs.
        subset_seed: The seed with which the budget is drawn.
    """

    budget: float | None = None
    labelled: Path | None = None
    subset_seed: Seed = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ConfigOptions:
    """The options of every command that takes a config or a data file.

    Attributes:
        data: A YAML data file, which replaces the config's data.
        data_root: The data set's directory.
        cfg_options: One or more config values as KEY=VALUE, such as model.teaching.threshold=0.5.
    """

    data: Path | None = None
    data_root: Path | None = None
    cfg_options: tuple[str, ...] = ()

    def warn_of_unused_keys(self, *used_sections: str) -> None:
        """Warn of each key of --cfg-options outside `data` and the dotted `used_sections`."""
        sections = "data", "custom_imports", *used_sections
        for key in (assignment.partition("=")[0] for assignment in self.cfg_options):
            if not any(
                f"{key}.".startswith(f"{section}.") or section.startswith(f"{key}.")
                for section in sections
            ):
                warn_of_unused_option(f"--cfg-options {key}", "on this command")

    def _classify_paths(self, path: Path | None) -> tuple[Path | None, Path | None]:
        """Return the config file and the data file. Either may have been given as the other."""
        if path and path.suffix.lower() in (".yaml", ".yml"):
            if self.data:
                raise UsageError(f"expected one data file, got {path} and {self.data}")
            return None, path
        if not path and self.data and self.data.suffix.lower() == ".py":
            return self.data, None
        if not (path or self.data):
            raise UsageError("a config, or a data file as --data, is required")
        return path, self.data

    def build_request(
        self,
        path: Path | None = None,
        budget: BudgetOptions | None = None,
        flags: Mapping[str, Any] | None = None,
        prior: str | None = None,
    ) -> "ConfigRequest":
        """Combine a command's arguments. Flags take precedence over --cfg-options.

        Args:
            path: The positional config or data file.
            budget: The budget options, if the command has them.
            flags: The values of further flags by config key, None where a flag is absent.
            prior: The value of --prior.
        """
        config_path, data_path = self._classify_paths(path)
        budget = budget or BudgetOptions()
        if budget.budget is not None and budget.labelled:
            raise UsageError("--budget and --labelled are mutually exclusive")
        if invalid := [text for text in self.cfg_options if "=" not in text]:
            raise UsageError(f"--cfg-options takes KEY=VALUE, got '{invalid[0]}'")
        overrides = _parse_assignments(self.cfg_options)
        has_drawn_budget = budget.budget is not None or any("budget" in key for key in overrides)
        if (
            budget.subset_seed is not None
            and (budget.labelled or data_path)
            and not has_drawn_budget
        ):
            warn_of_unused_option("--subset-seed", "without --budget")
        if budget.budget is not None:
            overrides |= {"budget.count": None, "budget.labelled": None}
        for key, value in {
            "data.root": self.data_root,
            "budget.percent": budget.budget,
            "budget.labelled": budget.labelled,
            "budget.seed": budget.subset_seed,
            **(flags or {}),
        }.items():
            if value is not None:
                overrides[key] = str(value.absolute()) if isinstance(value, Path) else value
        from act.config.resolve import ConfigRequest

        return ConfigRequest(config_path, data_path, overrides, prior)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """The options of `act train`.

    Attributes:
        preset: A variant of ACT+. "fast" predicts over twice as fast, and is less accurate.
            "accurate" takes about twice as long to train and to predict.
        seed: The seed of training.
        work_dir: The run directory (default: in work_dirs/).
        init: An earlier model to start from.
        pretrained: The backbone's timm weights, for use offline.
        prior: The model whose priors from `act prior` are used, or 'pixels'.
        resume: Continue from the run directory's checkpoint, if it has one.
    """

    config: ConfigOptions = field(default_factory=ConfigOptions)
    budget: BudgetOptions = field(default_factory=BudgetOptions)
    preset: Literal["fast", "accurate"] | None = None
    seed: Seed = None
    work_dir: Path | None = None
    init: Path | None = None
    pretrained: Path | None = None
    prior: str | None = None
    resume: bool = False

    def build_request(self, path: Path | None) -> "ConfigRequest":
        """Combine these options with the positional config or data file."""
        flags = {
            "randomness.seed": self.seed,
            "model.pretrained": self.pretrained,
            "load_from": self.init,
        }
        request = self.config.build_request(path, self.budget, flags, self.prior)
        return replace(request, preset=self.preset)


DEFAULT_BUDGET = BudgetOptions()
DEFAULT_OPTIONS = ConfigOptions()
DEFAULT_TRAIN = TrainOptions()
