"""The ``group`` folder. Results are staged elsewhere, and replace the old once all are made."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant import __version__
from bids_petquant.core.errors import DataError, MissingInputError
from bids_petquant.dataset.description import NAME
from bids_petquant.dataset.names import sibling
from bids_petquant.dataset.text import read_json
from bids_petquant.dataset.writing import atomically, locked, write_json, write_table, writing

CONTENTS = "contents.json"
"""Lists the files of the last run, so that the next removes those and none of the user's."""
REPORT = "group.html"


def write_sidecar(path: Path, fields: Mapping[str, Any]) -> None:
    software = {"SoftwareName": NAME, "SoftwareVersion": __version__}
    write_json(sibling(path, ".json"), {**fields, **software})


def write_result(
    path: Path, columns: Mapping[str, Iterable[Any]], fields: Mapping[str, Any]
) -> None:
    """A table and its sidecar."""
    write_table(path, columns)
    write_sidecar(path, fields)


def stacked(blocks: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """One table from several.

    A single value holds for all the rows of its block, and a column that a block lacks is blank.

    >>> stacked([{"name": ["a", "b"], "n": 2}, {"name": ["c"], "t": [1.5]}])
    {'name': ['a', 'b', 'c'], 'n': [2, 2, None], 't': [None, None, 1.5]}
    """
    table: dict[str, list[Any]] = {title: [] for block in blocks for title in block}
    for block in blocks:
        plain = {t: v.tolist() if isinstance(v, np.ndarray) else v for t, v in block.items()}
        length = max(len(values) for values in plain.values() if isinstance(values, list))
        for title, column in table.items():
            values = plain.get(title)
            column += values if isinstance(values, list) else [values] * length
    return table


def publish(stage: Path, folder: Path, warnings: Sequence[str]) -> None:
    """Put the staged files in the place of all that the last run wrote, its report included.

    Until all are in place the contents list the old files and the new, so that a run which is
    killed here is cleaned up after, and its mixture is never reported.
    """
    new = sorted(file.name for file in stage.iterdir())
    with locked(folder.parent / "logs" / CONTENTS), writing(folder):
        old = _listed(folder)
        write_json(folder / CONTENTS, {"Complete": False, "Files": sorted({*old, *new})})
        for name in {*old, REPORT} - set(new):
            (folder / name).unlink(missing_ok=True)
        for partial in folder.glob(".*.partial"):
            partial.unlink()
        for name in new:
            with atomically(folder / name) as partial:
                shutil.move(stage / name, partial)
        write_json(folder / CONTENTS, {"Complete": True, "Files": new, "Warnings": warnings})


def _listed(folder: Path) -> list[str]:
    with suppress(MissingInputError, DataError):
        names = map(str, read_json(folder / CONTENTS).get("Files") or ())
        return [name for name in names if Path(name).name == name and (folder / name).is_file()]
    return []
