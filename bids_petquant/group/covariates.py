"""What participants.tsv and each participant's sessions.tsv say about the scans."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bids_petquant.dataset.names import Entities, read_metadata
from bids_petquant.dataset.participants import rows_of, tables_of
from bids_petquant.dataset.text import MISSING, Table, read_table
from bids_petquant.group.scans import Scan, some

ENTITY_COLUMNS = {"session": "ses", "task": "task", "acq": "acq", "rec": "rec", "run": "run"}
"""Entities that a formula can name as if they were columns."""


class Covariate(NamedTuple):
    cells: Mapping[str, str]
    """By the scan's name, without those that are missing."""
    categorical: bool = False
    """Whether its numbers are codes, as ``Levels`` in the table's sidecar declares."""


def read_covariates(root: Path, scans: Sequence[Scan]) -> tuple[dict[str, Covariate], list[str]]:
    """Each column by name, and warnings. A session's value goes before its participant's."""
    read = cache(read_table)
    cells: dict[str, dict[str, str]] = {}
    origins: dict[str, Path] = {}
    ambiguous = []
    for scan in scans:
        for path in reversed(tables_of(root, scan.subject)):
            for title, values in _values(read(path), scan.entities).items():
                origins.setdefault(title, path)
                column = cells.setdefault(title, {})
                if len(values) == 1:
                    column[scan.name] = values.pop()
                elif values:
                    column.pop(scan.name, None)
                    ambiguous.append(f"{title} of sub-{scan.subject} in {path.name}")
    covariates = {
        title: Covariate(column, _has_levels(root, origins[title], title))
        for title, column in cells.items()
    }
    warning = f"Several rows disagree, so the value counts as missing: {some(ambiguous)}."
    return covariates, [warning] if ambiguous else []


def _values(table: Table, entities: Entities) -> dict[str, set[str]]:
    """The different values that each column has in the rows about one scan."""
    rows = [table.rows[row] for row in rows_of(table, entities)]
    identifiers = (table.find("participant_id"), table.find("session_id"))
    found: dict[str, set[str]] = {}
    for column, title in enumerate(table.header):
        if column not in identifiers:
            known = (row[column] for row in rows if row[column].casefold() not in MISSING)
            found.setdefault(title, set()).update(known)
    return found


def _has_levels(root: Path, path: Path, title: str) -> bool:
    entry = read_metadata(root, path).fields.get(title)
    return isinstance(entry, dict) and bool(entry.get("Levels")) and "Units" not in entry


def entity_covariates(scans: Sequence[Scan]) -> dict[str, Covariate]:
    """The entities that any of the scans has."""
    found = {
        title: {scan.name: scan.entities[key] for scan in scans if key in scan.entities}
        for title, key in ENTITY_COLUMNS.items()
    }
    return {title: Covariate(cells, categorical=True) for title, cells in found.items() if cells}


def as_number(cell: str) -> float | None:
    """The finite number that a cell holds, if it holds one."""
    try:
        value = float(cell.replace("\N{MINUS SIGN}", "-").replace("_", " "))
    except ValueError:
        return None
    return value if abs(value) < float("inf") else None
