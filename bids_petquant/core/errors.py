"""Errors that a user can act on, and the exit codes of the BIDS execution specification."""

from enum import IntEnum
from os import PathLike


class ExitCode(IntEnum):
    """What the command returns."""

    OK = 0
    FAILED = 1
    INVALID_BIDS = 16
    NOTHING_MATCHED = 18
    USAGE = 64
    BAD_DATA = 65
    MISSING_INPUT = 66
    CANNOT_WRITE = 73


class PetQuantError(Exception):
    """A problem that is shown as one line, without a traceback.

    The message says what is wrong and how to mend it; `file` and `field` say where.
    """

    exit_code = ExitCode.FAILED

    def __init__(
        self, message: str, file: str | PathLike[str] | None = None, field: str | None = None
    ) -> None:
        super().__init__(message, file, field)
        self.message, self.file, self.field = message, file, field

    def __str__(self) -> str:
        return ": ".join(str(part) for part in (self.file, self.field, self.message) if part)


class InvalidBIDSError(PetQuantError):
    """The input folder is not a BIDS dataset."""

    exit_code = ExitCode.INVALID_BIDS


class NothingMatchedError(PetQuantError):
    """The filters select no scan."""

    exit_code = ExitCode.NOTHING_MATCHED


class UsageError(PetQuantError, ValueError):
    """An option or argument is wrong or missing."""

    exit_code = ExitCode.USAGE


class DataError(PetQuantError, ValueError):
    """The data cannot give a number that can be trusted."""

    exit_code = ExitCode.BAD_DATA


class MissingInputError(PetQuantError):
    """A file that the run needs is not there."""

    exit_code = ExitCode.MISSING_INPUT


class OutputError(PetQuantError):
    """A result cannot be written."""

    exit_code = ExitCode.CANNOT_WRITE
