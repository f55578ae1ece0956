"""Tables of regional curves, as PETPrep and this program write them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bids_petquant.core.anatomy import plain
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.acquisition import Acquisition
from bids_petquant.dataset.limits import MAX_LABELS
from bids_petquant.dataset.names import Metadata
from bids_petquant.dataset.text import MISSING, Table, read_table
from bids_petquant.dataset.timing import TOLERANCE
from bids_petquant.kinetics.fit import Array

_START = ("frame_start", "FrameTimesStart")
_END = ("frame_end", "FrameTimesEnd")
_NOT_REGIONS = {plain(name) for name in (*_START, *_END, "frame", "frame_mid", "frame_duration")}


@dataclass(frozen=True, eq=False)
class CurveTable:
    names: list[str]
    values: Array
    """``(n_regions, n_frames)``, as stored."""
    acquisition: Acquisition


def read_curve_table(path: Path, own: Metadata, scan: Acquisition, retimed: bool) -> CurveTable:
    """A table whose rows are the frames of `scan`, or those of them that its sidecar lists.

    If the scan's times were corrected (`retimed`), the table's were copied from the faulty ones.
    """
    table = read_table(path)
    columns = [i for i, name in enumerate(table.header) if plain(name) not in _NOT_REGIONS]
    columns = [i for i in columns if not _holds_remarks(table.text(i))]
    start, end = (table.numbers(table.require(*names)) for names in (_START, _END))
    if not 0 < len(columns) <= MAX_LABELS:
        raise DataError(f"has {len(columns):,} regions; give 1 to {MAX_LABELS:,}", path)
    listed = own.fields.get("FrameTimesStart")
    if len(start) not in (len(scan.start), len(listed) if isinstance(listed, list) else None):
        raise DataError(
            f"has {len(start)} rows, and the scan's FrameTimesStart {len(scan.start)} frames; "
            "give one row for each frame",
            path,
        )
    if retimed and len(start) == len(scan.start):
        frames = np.arange(len(start))
    else:
        frames = _match_frames(table, start, end, scan)
    order = np.argsort(frames)
    kept = replace(
        scan,
        start=tuple(scan.start[i] for i in frames[order]),
        duration=tuple(scan.duration[i] for i in frames[order]),
    )
    curves = {column: table.numbers(column)[order] for column in columns}
    curves = {i: curve for i, curve in curves.items() if not _is_timing(curve, kept)}
    if not curves:
        raise DataError("has no column with a region's curve", path)
    return CurveTable([table.header[i] for i in curves], np.array(list(curves.values())), kept)


def _is_timing(column: Array, scan: Acquisition) -> bool:
    """Whether a column, whatever its name and unit, only restates the frames."""
    start, duration = np.array(scan.start), np.array(scan.duration)
    clocks = (start, start + duration / 2, start + duration, duration)
    if len(start) < 5 or not np.ptp(column) > 0:
        return False
    shape = (column - column.min()) / np.ptp(column)
    return any(
        np.abs(shape - (other - other.min()) / np.ptp(other)).max() < 0.002
        for other in (*clocks, np.arange(len(start)))
        if np.ptp(other)
    )


def _holds_remarks(cells: list[str]) -> bool:
    words = [cell for cell in cells if cell.casefold() not in MISSING]
    return bool(words) and all(word[0].isalpha() for word in words)


def _match_frames(table: Table, start: Array, end: Array, scan: Acquisition) -> Array:
    """The frame of `scan` that each row is."""
    starts, ends = np.array(scan.start), np.add(scan.start, scan.duration)
    frames = np.abs(start[:, None] - starts).argmin(axis=1)
    agree = (np.abs(start - starts[frames]) <= TOLERANCE) & (
        np.abs(end - ends[frames]) <= TOLERANCE
    )
    first = np.isin(np.arange(len(frames)), np.unique(frames, return_index=True)[1])
    if not (agree & first).all():
        row = int(np.argmin(agree & first))
        raise DataError(
            f"line {table.lines[row]} runs from {start[row]:g} to {end[row]:g}, which is no "
            f"{'further ' * int(agree[row])}frame of the raw scan; give its frames, in seconds "
            "from TimeZero",
            table.path,
            "frame_start",
        )
    return frames


def read_volumes(path: Path) -> dict[str, float]:
    """Each region's volume in mL, by name, from PETPrep's ``_morph.tsv``."""
    table = read_table(path)
    volumes = table.numbers(table.require("volume-mm3")) / 1000
    return dict(zip(table.text(table.require("name")), volumes.tolist(), strict=True))
