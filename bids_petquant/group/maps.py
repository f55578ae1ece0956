"""Maps in template space: their mean and SD, and the linear model at each voxel."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant.core.errors import PetQuantError
from bids_petquant.core.settings import Settings
from bids_petquant.dataset.images import Header, read_frames, read_header, same_grid
from bids_petquant.dataset.names import Entities
from bids_petquant.dataset.writing import write_image
from bids_petquant.group.design import Request
from bids_petquant.group.folder import write_sidecar
from bids_petquant.group.map_series import Series
from bids_petquant.group.moments import divide
from bids_petquant.group.scans import Scan, condition_name, conditions
from bids_petquant.group.statistics import contrast_fields, model_fields, run_test
from bids_petquant.imaging.resample import Volume, resample_map
from bids_petquant.kinetics.fit import Array

_ALPHA = 0.05
_COVERAGE = 0.8
"""The share of the scans that must have a voxel for it to be tested. The edge is left out."""


@dataclass(frozen=True, eq=False)
class Maps:
    """One series' files, and the grid that most of them have."""

    series: Series
    scans: list[Scan]
    files: list[Path]
    header: Header

    def read(self, rows: Sequence[int]) -> Iterator[Array]:
        """One map at a time, on the common grid."""
        for file in (self.files[row] for row in rows):
            (data,), grid = read_frames(file), read_header(file).grid
            if not same_grid(grid, self.header.grid):
                data = resample_map(Volume(data, grid.affine), self.header.grid)
            yield data

    def write(
        self, stage: Path, entities: Entities, ending: str, data: Array, fields: dict[str, Any]
    ) -> None:
        kind, measure, space, desc = self.series
        stem = kind.stem(measure, space=space, **entities, **({"desc": desc} if desc else {}))
        path = stage / f"{stem}_{ending}.nii.gz"
        write_image(path, data.astype(np.float32), self.header)
        shared = kind.fields(measure) | {"Space": space, "Denoised": desc == "denoised"}
        write_sidecar(path, shared | fields)


def summarise(
    series: Series,
    files: dict[Scan, Path],
    request: Request | None,
    settings: Settings,
    stage: Path,
) -> list[str]:
    """Write the group's maps of one series to `stage`, and return warnings."""
    maps = _on_one_grid(series, files)
    count = _write_moments(maps, stage)
    return _write_tests(maps, count, request, settings, stage) if request else []


def _on_one_grid(series: Series, files: dict[Scan, Path]) -> Maps:
    headers = [read_header(file) for file in files.values()]
    grids = [(h.grid.shape, *h.grid.affine.round(3).flat) for h in headers]
    commonest = headers[grids.index(Counter(grids).most_common(1)[0][0])]
    return Maps(series, list(files), list(files.values()), commonest)


def running_moments(maps: Iterator[Array], shape: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """The count, mean and SD of each voxel's finite values, by Welford's update."""
    count, mean, squares = (np.zeros(shape, order="F") for _ in range(3))
    for data in maps:
        known = np.isfinite(data)
        count += known
        step = np.where(known, data - mean, 0)
        share = step / np.maximum(count, 1)
        mean += share
        squares += step * (step - share)
    return count, np.where(count > 0, mean, np.nan), np.sqrt(divide(squares, count - 1))


def _write_moments(maps: Maps, stage: Path) -> Array:
    """Write each condition's maps, and return the number of all scans that have each voxel."""
    shape = maps.header.grid.shape
    total = np.zeros(shape)
    for entities, rows in conditions(maps.scans):
        count, mean, sd = running_moments(maps.read(rows), shape)
        total += count
        if len(rows) < 2:
            continue
        mean[count <= len(rows) / 2] = sd[count <= len(rows) / 2] = np.nan
        names = [maps.scans[row].name for row in rows]
        fields: dict[str, Any] = {"Condition": condition_name(entities), "Scans": names}
        for name, data in (("mean", mean), ("sd", sd), ("count", count)):
            own = {"Statistic": name} | ({"Units": "scans"} if name == "count" else {})
            maps.write(stage, entities, f"stat-{name}_mimap", data, fields | own)
    return total


def _write_tests(
    maps: Maps, count: Array, request: Request, settings: Settings, stage: Path
) -> list[str]:
    mask = count >= _COVERAGE * len(maps.scans)
    if not mask.any():
        return [f"{maps.series.title} have no linear model: they share no voxel."]
    try:
        design = request.design(maps.scans)
    except PetQuantError as error:
        return [f"{maps.series.title} have no linear model: {error}."]
    values = np.empty((len(maps.scans), int(mask.sum())), np.float32)
    for row, data in enumerate(maps.read(range(len(values)))):
        values[row] = data[mask]
    volume = np.full(mask.shape, np.nan, np.float32)
    for number, hypothesis in enumerate(design.hypotheses, start=1):
        tested = run_test(hypothesis, values, settings)
        fields = model_fields(settings) | contrast_fields(hypothesis, maps.scans)
        fields["VoxelsTested"] = np.isfinite(tested.p).sum()
        fields["VoxelsSignificant"] = (significant := tested.corrected < _ALPHA).sum()
        if significant.any():
            voxel = np.argwhere(mask)[np.nanargmin(tested.p)]
            fields["Peak"] = (maps.header.grid.affine @ [*voxel, 1])[:3]
        results = {
            fields["Test"]: tested.statistic,
            "thresholded": np.where(significant, tested.statistic, np.nan),
            "p": tested.p,
            "pcorrected": tested.corrected,
        }
        results |= {"effect": tested.effect} if fields["Test"] == "t" else {}
        for name, data in results.items():
            volume[mask] = data
            own = {"Statistic": name} | ({} if name == "effect" else {"Units": "unitless"})
            maps.write(stage, {}, f"contrast-{number}_stat-{name}_statmap", volume, fields | own)
    return []
