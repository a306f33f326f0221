"""Errors that commands print without a traceback, and helpers for their messages."""

import difflib
import importlib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class InputError(Exception):
    """An error in a user's files, config or machine. The message names the cause and the remedy."""


class CorruptImageError(InputError):
    """An image file that cannot be decoded."""


class AggregateInputError(InputError):
    """Several input errors, one on each line of a message that is already escaped."""


class TrainingInterrupted(KeyboardInterrupt):
    """The end of a run on the signal `signal_number`."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prepend `location`, usually a path, to the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{location}: {error}") from None


def escape_control_characters(text: str) -> str:
    """Escape control characters and lone surrogates, so that a terminal prints `text` literally."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def import_extra(module_name: str, extra: str) -> Any:
    """Import a module of the optional dependency group `extra`, or say how to install it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"this command needs {error.name}, from the extra '{extra}': install "
            f"act-viod[{extra}] from the same source as ACT, as in `pip install '.[{extra}]'`"
        ) from None


def suggest_key(key: str, valid_keys: Collection[str]) -> str:
    """Return the remedy for an unknown `key`: the closest of `valid_keys`, or all of them."""
    matches = difflib.get_close_matches(key.lower(), list(valid_keys), 1)
    return f"did you mean '{matches[0]}'?" if matches else f"use {', '.join(sorted(valid_keys))}"
