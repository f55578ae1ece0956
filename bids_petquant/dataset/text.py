"""Reading JSON files and tables: the one place where their text becomes values."""

import csv
import io
import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np

from bids_petquant.core.errors import DataError, MissingInputError
from bids_petquant.dataset.limits import MAX_TEXT_BYTES
from bids_petquant.kinetics.fit import Array

MISSING = frozenset({"", "n/a", "na", "nan", "#n/a"})
FORMULA = re.compile(r"[=+\-@]")
"""How text starts that a spreadsheet would run. Tables write an apostrophe before it."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a file that is not there, or cannot be opened, as the user's problem."""
    try:
        yield
    except FileNotFoundError:
        remedy = "fetch it, as with 'datalad get'" if path.is_symlink() else "check the path"
        raise MissingInputError(f"the file is not there; {remedy}", path) from None
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise MissingInputError(f"cannot be read ({error.strerror})", path) from None


def read_bytes(path: Path) -> bytes:
    with reading(path):
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise DataError(f"is over the limit of {MAX_TEXT_BYTES // 2**20} MB for text", path)
        return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise DataError("is not UTF-8 text; save it again with that encoding", path) from None


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object. A key given twice with different values is ambiguous, and refused."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields = dict(pairs)
        for key, value in pairs:
            if fields[key] is not value and fields[key] != value:
                raise DataError("is given twice, with different values; keep one", path, key)
        return fields

    text = read_text(path)
    try:
        fields = json.loads(text, object_pairs_hook=unique)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DataError(f"is not valid JSON ({error}); mend it", path) from None
    if not isinstance(fields, dict):
        raise DataError("must hold one JSON object, {...}", path)
    return fields


@dataclass(frozen=True)
class Table:
    """A table of text. Columns are found whatever their letter case."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """The line of the file that each row came from."""

    def find(self, *names: str) -> int | None:
        """The position of the first of `names` that is a column."""
        for name in names:
            found = [i for i, title in enumerate(self.header) if _key(title) == _key(name)]
            if len(found) > 1:
                raise DataError("two columns have this name; keep one", self.path, name)
            if found:
                return found[0]
        return None

    def require(self, *names: str) -> int:
        if (column := self.find(*names)) is None:
            seen = ", ".join(self.header[:6]) + (", ..." if len(self.header) > 6 else "")
            raise DataError(
                f"no such column; the first line must name the columns, and it has: {seen}",
                self.path,
                names[0],
            )
        return column

    def text(self, column: int) -> list[str]:
        return [row[column] for row in self.rows]

    def number(self, row: int, column: int) -> float:
        """One cell's value; NaN where it is missing."""
        cell = self.rows[row][column]
        try:
            if not math.isinf(
                value := float(normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-"))
            ):
                return value
        except ValueError:
            if cell.casefold() in MISSING:
                return math.nan
        raise DataError(
            f"line {self.lines[row]} holds {cell!r}; write a plain number with a decimal point, "
            "or n/a",
            self.path,
            self.header[column],
        )

    def numbers(self, column: int) -> Array:
        return np.array([self.number(row, column) for row in range(len(self.rows))], float)


def read_table(path: Path) -> Table:
    """A table with a header line, without its blank rows and blank columns.

    Tabs part the columns or, in a header that has none, semicolons or commas.
    """
    text = read_text(path)
    first = text.lstrip().partition("\n")[0]
    delimiter = "\t" if "\t" in first else max("\t;,", key=first.count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        found = [(reader.line_num, [_clean(cell) for cell in row]) for row in reader]
    except csv.Error as error:
        raise DataError(f"line {reader.line_num} cannot be read ({error})", path) from None
    found = [(line, row) for line, row in found if any(row)]
    if not found:
        raise DataError("the table is empty", path)
    (_, header), *body = found
    named = [i for i, title in enumerate(header) if title]
    last = named[-1] + 1
    for line, row in body:
        if any(row[last:]):
            raise DataError(
                f"line {line} has more cells than the first line has column names "
                f"({', '.join(header[: min(last, 4)])}); remove any title or note from the table",
                path,
            )
    rows = [[row[i] if i < len(row) else "" for i in named] for _, row in body]
    return Table(path, [header[i] for i in named], rows, [line for line, _ in body])


def _clean(cell: str) -> str:
    cell = normalize("NFC", cell.strip())
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell, 1) else cell


def _key(title: str) -> str:
    return re.sub(r"[\s_-]+", "", title.casefold())
