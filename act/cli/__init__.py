"""The `act` command. Each subcommand's module imports nothing slow until its function runs."""

import errno
import re
import signal
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import NoReturn

from cyclopts import App

from act.cli.options import UsageError
from act.cli.parser import PARSER_SETTINGS, parse_arguments
from act.errors import (
    AggregateInputError,
    InputError,
    TrainingInterrupted,
    escape_control_characters,
)
from act.formats.live.locations import redact_urls
from act.runtime.process import InterruptHandler, configure_process
from act.version import __version__

_COMMANDS = (
    *("demo", "check", "train", "test", "predict", "export", "info", "select"),
    *("prior", "sweep", "pseudo-labels", "report", "demo-data"),
)
# The messages of torch, of the C++ library, and of a loader whose worker the kernel has killed.
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|bad_alloc|killed by signal: Kill")
# A loader prepends its worker's traceback, which ends with the exception's qualified name.
_WORKER_TRACEBACK = re.compile(r"\ACaught \w+ in DataLoader.*\n[\w.]+Error: ", re.DOTALL)


def _build_app() -> App:
    app = App(
        name="act",
        help="Train oriented vehicle detectors on RGB and IR pairs, from few labels.",
        version=__version__,
        help_format="plaintext",
        **PARSER_SETTINGS,
    )
    for position, name in enumerate(_COMMANDS):
        module = import_module(f"act.cli.{name.replace('-', '_')}")
        app.command(module.run_command, name=name, sort_key=position, version_flags=())
    return app


def _explain_error(error: Exception, command: str) -> str | None:
    """Return the one-line message for an error that the user can remedy, or None for a bug."""
    if isinstance(error, AggregateInputError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return escape_control_characters(
            f"cannot write {error.filename or 'the output'} ({error.strerror}): free disk space, "
            "and repeat the command"
        )
    if isinstance(error, InputError | OSError):
        return escape_control_characters(" ".join(_WORKER_TRACEBACK.sub("", str(error)).split()))
    if isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error))
    ):
        if command in ("train", "demo"):
            return (
                "out of memory: lower labelled_pairs and unlabelled_pairs in "
                "train_dataloader.dataset, and raise optim_wrapper.accumulative_counts to "
                "compensate; or lower geometry.0.size and cache_gb there, or "
                "train_dataloader.num_workers"
            )
        return "out of memory: close other programs, or use smaller images"
    if isinstance(error, ImportError) and re.search("libGL|libgthread|libxcb", str(error)):
        version = metadata.version("opencv-python-headless")
        return (
            f"OpenCV needs a desktop library ({error}): run `{sys.executable} -m pip install "
            f"--force-reinstall --no-deps opencv-python-headless=={version}`"
        )
    return None


def main(argv: Sequence[str]) -> int:
    """Run the command line `argv`, without the program's name, and return its exit status."""
    command = argv[0] if argv and argv[0] in _COMMANDS else ""
    interrupt_handler = InterruptHandler()
    try:
        if not argv:
            raise UsageError(f"a command is required, one of {', '.join(_COMMANDS)}")
        with interrupt_handler:
            function, arguments = parse_arguments(_build_app(), argv)
            function(*arguments.args, **arguments.kwargs)
    except UsageError as error:
        message = escape_control_characters(" ".join(redact_urls(str(error), argv).split()))
        help_command = " ".join(filter(None, ["act", command, "--help"]))
        print(f"error: {message.rstrip('.')} (see `{help_command}`)", file=sys.stderr)
        return 2
    except TrainingInterrupted as interruption:
        print("\nStopped. Repeat the command with --resume to continue.", file=sys.stderr)
        return 128 + interruption.signal_number
    except (KeyboardInterrupt, Exception) as error:
        # A library may convert the interrupt into another exception.
        if isinstance(error, KeyboardInterrupt) or interrupt_handler.signal_number:
            print("\nInterrupted. Any results are incomplete.", file=sys.stderr)
            return 128 + (interrupt_handler.signal_number or signal.SIGINT)
        if (explanation := _explain_error(error, command)) is None:
            raise
        print(f"error: {redact_urls(explanation, argv)}", file=sys.stderr)
        return 1
    return 0


def run_process(*leading_arguments: str) -> NoReturn:
    """Configure this process, run its command line after `leading_arguments`, and exit."""
    configure_process()
    sys.exit(main([*leading_arguments, *sys.argv[1:]]))
