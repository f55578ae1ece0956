"""Arterial blood tables, moved to Bq/mL and to the clock and decay state of the injection."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.dataset.acquisition import BOOLEAN, Acquisition, optional
from bids_petquant.dataset.derivatives import File
from bids_petquant.dataset.names import Metadata, read_metadata
from bids_petquant.dataset.problems import Problems
from bids_petquant.dataset.text import Table, read_table
from bids_petquant.dataset.units import unit_factor
from bids_petquant.kinetics.blood import Recording
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.input_function import InputFunction

PLASMA, WHOLE_BLOOD = "plasma_radioactivity", "whole_blood_radioactivity"
PARENT, AIF = "metabolite_parent_fraction", "AIF"

_MANUAL = re.compile(r"(arterial)?(manual|discrete)?(arterial)?")
_AUTOMATIC = re.compile(r"(arterial)?(autosampler|auto|automatic|continuous)(arterial)?")


def read_recording(
    file: File, scan: Acquisition, corrections: Mapping[str, Any], problems: Problems
) -> Recording | None:
    """One ``_blood.tsv``, or None with its faults added to `problems`."""
    label, path = file.entities.get("recording", "").casefold(), file.path
    found = Problems()
    if not (_MANUAL.fullmatch(label) or _AUTOMATIC.fullmatch(label)):
        found.error(
            "the label does not say whether the blood is arterial; rename it to manual, "
            "autosampler or manualvenous",
            path,
            "recording",
        )
    with found.collect(path):
        metadata = read_metadata(file.root, path, corrections)
        time, columns = _read_samples(path, metadata, scan, (PLASMA, WHOLE_BLOOD), found)
    problems.extend(found)
    if found.errors:
        return None
    pending = not optional(metadata, "DispersionCorrected", BOOLEAN)
    return Recording(
        "autosampler" if _AUTOMATIC.fullmatch(label) else "manual",
        time,
        plasma=columns.get(PLASMA),
        whole_blood=columns.get(WHOLE_BLOOD),
        parent_fraction=columns.get(PARENT),
        dispersion=pending * (optional(metadata, "DispersionConstant") or 0.0) / 60,
    )


def read_input_function(file: File, scan: Acquisition, problems: Problems) -> InputFunction | None:
    """A finished ``_inputfunction.tsv``, as bloodstream writes it."""
    known = len(problems.errors)
    with problems.collect(file.path):
        metadata = file.metadata()
        time, columns = _read_samples(file.path, metadata, scan, (AIF, WHOLE_BLOOD), problems)
        if len(problems.errors) == known:
            if AIF not in columns or np.isnan(columns[AIF]).any():
                raise DataError("give the parent in plasma at every time", field=AIF)
            blood = columns.get(WHOLE_BLOOD)
            whole = None if blood is None or np.isnan(blood).any() else blood
            return InputFunction(time, columns[AIF], whole)
    return None


def _read_samples(
    path: Path, metadata: Metadata, scan: Acquisition, wanted: tuple[str, ...], problems: Problems
) -> tuple[Array, dict[str, Array]]:
    """Minutes since injection, sorted and distinct, and the columns that hold any value."""
    table = read_table(path)
    with problems.collect(metadata.origin("time"), "time.Units"):
        per_unit = unit_factor(metadata.units("time") or "s", "time")
        time = table.numbers(table.require("time")) * per_unit
    # Blood is decay-corrected to TimeZero, unless this program moved it already.
    decay = scan.growth((optional(metadata, "DecayCorrectionTime") or 0.0) - scan.injection)
    columns = {}
    for name in wanted:
        with problems.collect(metadata.origin(name), f"{name}.Units"):
            if (values := _column(table, name)) is not None:
                columns[name] = values
                columns[name] = values * _concentration(metadata.units(name)) * decay
    with problems.collect(path):
        if (fraction := _parent_fraction(table, metadata)) is not None:
            columns[PARENT] = fraction
    if not columns and not problems.errors:
        problems.error("no such column holds any value; add the measurements", path, wanted[0])
    if problems.errors:
        return np.empty(0), {}
    return _tidy(table, time, scan.injection, columns)


def _concentration(unit: Any) -> float:
    """bloodstream states an activity where it means one per mL."""
    bare = isinstance(unit, str) and unit.casefold().endswith(("bq", "ci"))
    return unit_factor(f"{unit}/mL" if bare else unit, "concentration")


def _column(table: Table, name: str) -> Array | None:
    column = table.find(name)
    values = None if column is None else table.numbers(column)
    return values if values is not None and (values > 0).any() else None


def _parent_fraction(table: Table, metadata: Metadata) -> Array | None:
    if (values := _column(table, PARENT)) is None:
        return None
    values = values / (100 if str(metadata.units(PARENT)).casefold() in ("%", "percent") else 1)
    if (wrong := np.abs(values - 0.5) > 0.5 + 1e-6).any():
        row = int(wrong.argmax())
        raise DataError(
            f"line {table.lines[row]} holds {values[row]:g}; give fractions from 0 to 1, or "
            "state the unit as %",
            table.path,
            PARENT,
        )
    placeholder = np.nanmin(values) >= 1 and optional(metadata, "MetaboliteAvail", BOOLEAN) is False
    return None if placeholder else np.minimum(values, 1)


def _tidy(
    table: Table, time: Array, injection: float, columns: dict[str, Array]
) -> tuple[Array, dict[str, Array]]:
    """Drop padding and what precedes the injection, and average samples taken at one time."""
    values = np.array(list(columns.values()))
    measured = np.isfinite(values).any(axis=0)
    if (untimed := measured & np.isnan(time)).any():
        line = table.lines[untimed.argmax()]
        raise DataError(f"line {line} has values but no time; give it one", table.path, "time")
    active = (values[[name != PARENT for name in columns]] > 0).any(axis=0)
    padding = ((time == 0) | (time == injection)) & ~active
    keep = measured & (time >= injection) & ~padding
    if not keep.any():
        raise DataError("no sample follows the injection; check these times", table.path, "time")
    times, sample = np.unique(time[keep], return_inverse=True)
    means = {}
    for name, column in zip(columns, values[:, keep], strict=True):
        counts = np.bincount(sample, np.isfinite(column))
        means[name] = np.bincount(sample, np.nan_to_num(column)) / np.where(counts, counts, np.nan)
    return (times - injection) / 60, means
