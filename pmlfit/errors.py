"""The package's exceptions, and the structured hints that their messages can hold."""

import os
import re
import shlex
from dataclasses import dataclass

IS_WINDOWS = os.name == "nt"
UNQUOTED_ARGUMENT = re.compile(r"[\w.:/=+-]+")  # literal in POSIX shells, cmd and PowerShell
EXPANDED_IN_DOUBLE_QUOTES = re.compile(r'[$`"\\!]')


def quote_argument(argument: str) -> str:
    """Quote a command-line argument, so that it pastes into a POSIX shell, cmd or PowerShell."""
    if UNQUOTED_ARGUMENT.fullmatch(argument):
        return argument
    if not EXPANDED_IN_DOUBLE_QUOTES.search(argument):
        return f'"{argument}"'
    if not IS_WINDOWS:
        return shlex.quote(argument)
    if re.search('[$`"]', argument):  # PowerShell expands these in double quotes
        return "'" + argument.replace("'", "''") + "'"
    return f'"{argument}"'


@dataclass(frozen=True)
class Option:
    """A reference to an option inside a message, which each front end spells in its own syntax.

    Parameters
    ----------
    name : str
        The Python keyword, such as ``"header_line"`` for the flag ``--header-line``.
    value : object, optional
        The suggested value. True is a switch, and None names the option alone.
    """

    name: str
    value: object = None

    def format_keyword(self) -> str:
        """Return the option as a keyword argument, such as ``decimal=','``."""
        return f"{self.name}=" + ("..." if self.value is None else repr(self.value))

    def format_flag(self) -> str:
        """Return the option as a command-line flag, such as ``--decimal ","``."""
        flag = "--" + self.name.replace("_", "-")
        if self.value is None or self.value is True:
            return flag
        return f"{flag} {quote_argument(str(self.value))}"


type MessagePart = str | Option


class PmlfitError(Exception):
    """An error whose message is a sequence of strings and `Option` hints.

    Examples
    --------
    >>> error = InputError("'1,234' is ambiguous. Add ", Option("decimal", ","))
    >>> print(error)
    '1,234' is ambiguous. Add decimal=','
    >>> print(error.format_for_shell())
    '1,234' is ambiguous. Add --decimal ","
    """

    def __init__(self, *parts: MessagePart) -> None:
        super().__init__(*parts)
        self.parts = parts

    def __str__(self) -> str:
        return "".join(
            part.format_keyword() if isinstance(part, Option) else part for part in self.parts
        )

    def format_for_shell(self) -> str:
        """Return the message with each `Option` as a command-line flag."""
        return "".join(
            part.format_flag() if isinstance(part, Option) else part for part in self.parts
        )


class InputError(PmlfitError, ValueError):
    """The data or the settings are invalid. Scripts exit with status 2."""


class FitError(PmlfitError, RuntimeError):
    """The input was valid, but the solver reached no verified minimum. Scripts exit with 1."""
