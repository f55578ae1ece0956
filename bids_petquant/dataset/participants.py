"""Glucose and body weight, from a participant's sessions.tsv or from participants.tsv."""

import math
import re
from pathlib import Path
from typing import Literal, NamedTuple

from bids_petquant.core.anatomy import plain
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.names import Entities, read_metadata
from bids_petquant.dataset.text import Table, read_table
from bids_petquant.dataset.units import unit_factor

_COLUMNS = {
    "glucose": re.compile(
        r"^(plasma|blood|serum|fasting)*glucose(conc|concentration|level|mm|mmoll?|mgdl)?$"
    ),
    "mass": re.compile(r"^(body|subject|patient)?weight(kg)?$"),
}
_PLAUSIBLE = {"glucose": (1, 35, "mmol/L"), "mass": (0.01, 500, "kg")}


class Measurement(NamedTuple):
    value: float
    """In mmol/L or kg."""
    source: str


def rows_of(table: Table, entities: Entities) -> list[int]:
    """The rows that are about this participant and, if the table tells them apart, session."""
    rows = list(range(len(table.rows)))
    needed = "participant_id" if table.path.name == "participants.tsv" else "session_id"
    table.require(needed)
    for key, title in (("sub", "participant_id"), ("ses", "session_id")):
        if (column := table.find(title)) is not None and key in entities:
            labels = [cell.removeprefix(f"{key}-") for cell in table.text(column)]
            rows = [row for row in rows if labels[row] == entities[key]]
    return rows


def tables_of(root: Path, subject: str) -> list[Path]:
    """The tables that can describe a participant, the most specific first."""
    paths = (root / f"sub-{subject}" / f"sub-{subject}_sessions.tsv", root / "participants.tsv")
    return [path for path in paths if path.is_symlink() or path.exists()]


def find_measurement(
    root: Path, entities: Entities, kind: Literal["glucose", "mass"]
) -> Measurement | None:
    """The value for this scan's session, or None if there is none."""
    for path in tables_of(root, entities["sub"]):
        table = read_table(path)
        rows = rows_of(table, entities)
        columns = [i for i, name in enumerate(table.header) if _COLUMNS[kind].search(plain(name))]
        found = {table.number(row, column): column for row in rows for column in columns}
        found = {value: column for value, column in found.items() if not math.isnan(value)}
        if len(found) > 1:
            title = table.header[min(found.values())]
            raise DataError(f"sub-{entities['sub']} has several values; keep one", path, title)
        if found:
            value, column = found.popitem()
            return _converted(root, path, table.header[column], value, kind)
        if kind == "glucose" and not columns:
            for title in (title for title in table.header if "glucose" in title.casefold()):
                raise DataError(
                    "if this is the scan's plasma glucose, name it glucose", path, title
                )
        if columns and kind == "glucose":
            return None  # glucose is measured anew in each session
    return None


def _converted(
    root: Path, path: Path, title: str, value: float, kind: Literal["glucose", "mass"]
) -> Measurement:
    metadata = read_metadata(root, path)
    # BIDS gives masses in kilograms unless it is told otherwise.
    unit = metadata.units(title) or ("kg" if kind == "mass" else None)
    try:
        value *= unit_factor(unit, kind)
    except DataError as error:
        raise DataError(error.message, metadata.origin(title), f"{title}.Units") from None
    low, high, name = _PLAUSIBLE[kind]
    if not low <= value <= high:
        raise DataError(f"{value:g} {name} cannot be true; check it and its unit", path, title)
    return Measurement(value, f"{path.name}: {title}")
