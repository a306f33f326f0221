"""Strict parsing of a command line with Cyclopts."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from inspect import BoundArguments
from types import NoneType
from typing import Any, get_args

from cyclopts import App, CycloptsError, Parameter, Token, convert

from act.cli.options import UsageError

_MULTI_VALUE_FLAGS = ("--cfg-options", "--format")


def _contains_int(annotation: Any) -> bool:
    return annotation is int or any(map(_contains_int, get_args(annotation)))


def _convert_tokens(annotation: Any, tokens: Sequence[Token]) -> Any:
    """Convert a parameter's tokens without Cyclopts' implicit coercions.

    By default it rounds 2.5 to an integer, reads "none" and "null" as an absent option, and accepts
    "nan" and "inf" as floats.
    """
    if NoneType in (members := get_args(annotation)):
        (annotation,) = (member for member in members if member is not NoneType)
    if _contains_int(annotation):
        for token in tokens:
            if not re.fullmatch(r"[+-]?\d+", token.value):
                raise UsageError(f"{token.keyword} must be an integer, got '{token.value}'")
    value = convert(annotation, tokens)
    if isinstance(value, float) and not math.isfinite(value):
        raise UsageError(f"{tokens[-1].keyword} must be a finite number, got '{tokens[-1].value}'")
    return value


PARSER_SETTINGS: dict[str, Any] = dict(
    default_parameter=Parameter(
        converter=_convert_tokens,
        negative=(),
        show_default=False,
        json_list=False,
        allow_repeating=True,
    ),
    exit_on_error=False,
    print_error=False,
)


def _expand_multi_value_flags(argv: Sequence[str]) -> Iterator[str]:
    """Rewrite `--format A B` as `--format=A --format=B`.

    With Cyclopts' `consume_multiple`, `--format=A MODEL` would also consume the positional MODEL.
    """
    flag = None
    for index, argument in enumerate(argv):
        if argument == "--":
            yield from argv[index:]
            return
        if not argument.startswith("-"):
            yield f"{flag}={argument}" if flag else argument
            continue
        has_value = index + 1 < len(argv) and not argv[index + 1].startswith("-")
        flag = argument if argument in _MULTI_VALUE_FLAGS and has_value else None
        if flag is None:
            yield argument


def parse_arguments(app: App, argv: Sequence[str]) -> tuple[Callable[..., Any], BoundArguments]:
    """Return the function that `argv` selects and its arguments, or raise `UsageError`."""
    try:
        function, arguments, _ = app.parse_args(list(_expand_multi_value_flags(argv)))
    except CycloptsError as error:
        raise UsageError(str(error)) from None
    return function, arguments
