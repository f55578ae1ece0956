"""Collecting every problem of a scan, rather than stopping at the first."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bids_petquant.core.errors import DataError, PetQuantError


@dataclass
class Problems:
    """Errors stop a scan; warnings go with its results."""

    errors: list[PetQuantError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, error: PetQuantError) -> None:
        if str(error) not in map(str, self.errors):
            self.errors.append(error)

    def error(self, message: str, file: Path, field: str | None = None) -> None:
        self.add(DataError(message, file, field))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def extend(self, other: "Problems") -> None:
        for error in other.errors:
            self.add(error)
        for message in other.warnings:
            self.warn(message)

    @contextmanager
    def collect(self, file: Path | None = None, field: str | None = None) -> Iterator[None]:
        """Record an error of the block, placed at `file` and `field` unless it says otherwise."""
        try:
            yield
        except PetQuantError as error:
            self.add(type(error)(error.message, error.file or file, error.field or field))
