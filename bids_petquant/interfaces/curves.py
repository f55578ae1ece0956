"""Steps that give the curves to fit: of regions, from an image or a table, and of voxels."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bids_petquant.core.anatomy import FIRST_MERGED_INDEX, MERGED, members, plain
from bids_petquant.core.errors import DataError
from bids_petquant.dataset.images import Header
from bids_petquant.dataset.timeline import Timeline
from bids_petquant.imaging import regions
from bids_petquant.interfaces.labelling import Parcellation
from bids_petquant.interfaces.series import Series, frame_fields
from bids_petquant.interfaces.stage import Stage
from bids_petquant.kinetics.checks import check_arrival, typical_curve
from bids_petquant.kinetics.fit import Array
from bids_petquant.planning.curve_checks import brain_curves, check_curves, of_tissue, table_curves
from bids_petquant.planning.plan import Labels, Pet


@dataclass(frozen=True, eq=False)
class Curves:
    """The curves of the labels that have any, in Bq/mL."""

    timeline: Timeline
    labels: dict[int, str]
    values: Array
    volumes: Array | None
    """In mL, where known."""
    entities: dict[str, str | None]
    uncorrected: Array
    """Before any partial volume correction: these go with the voxels."""
    steady: Array
    """The frames that precede any sudden step."""

    @property
    def names(self) -> list[str]:
        return list(self.labels.values())

    def of_tissue(self, *kinds: str) -> Array:
        return of_tissue(self.names, *kinds)

    def pooled(self, rows: Array | list[int], values: Array | None = None) -> Array:
        """The mean curve of some labels, by volume where that is known."""
        weights = None if self.volumes is None else self.volumes[rows]
        return np.average((self.values if values is None else values)[rows], 0, weights)

    def merged(self) -> dict[int, tuple[str, list[int]]]:
        """The name and rows of each merged region, by index. They need volumes."""
        taken = {plain(name) for name in self.names}
        first = FIRST_MERGED_INDEX + (max(self.labels) >= FIRST_MERGED_INDEX) * max(self.labels)
        found = {first + i: (name, members(name, self.names)) for i, name in enumerate(MERGED)}
        known = self.volumes is not None
        return {
            i: pair
            for i, pair in found.items()
            if known and pair[1] and plain(pair[0]) not in taken
        }

    def rows(self) -> tuple[dict[int, str], Array]:
        """The labels and the merged regions, as tables list them, and their curves."""
        merged = self.merged()
        names = self.labels | {index: name for index, (name, _) in merged.items()}
        return names, np.array([*self.values, *(self.pooled(rows) for _, rows in merged.values())])

    @property
    def brain(self) -> Array:
        return brain_curves(self.names, self.uncorrected)

    def require_arrival(self) -> None:
        check_arrival(self.timeline.frames, typical_curve(self.brain))


@dataclass(frozen=True, eq=False)
class Voxels:
    """The curves of the voxels that maps cover."""

    path: Path
    mask: Array
    header: Header
    info: dict[str, Any]

    @property
    def curves(self) -> Array:
        return np.asarray(np.load(self.path, mmap_mode="r"))


def write_curves(
    out: Stage,
    timeline: Timeline,
    curves: Mapping[str, Array],
    sidecar: Mapping[str, Any],
    suffix: str = "tacs",
    /,
    **entities: Any,
) -> None:
    frames = timeline.frames
    times = {
        "frame_start": timeline.seconds(frames.start),
        "frame_end": timeline.seconds(frames.end),
    }
    fields = {"Units": "Bq/mL", **frame_fields(timeline), **sidecar}
    out.table(suffix, times | dict(curves), fields, **entities)


def curves_from_table(out: Stage, pet: Pet, labels: Labels, timeline: Timeline) -> Curves:
    values = table_curves(pet, timeline)
    names = list(labels.names.values())
    whole = np.isfinite(values.sum(axis=1))
    if partial := [
        n for n, row in zip(names, values, strict=True) if 0 < np.isnan(row).sum() < len(row)
    ]:
        out.warn(f"left out for missing values: {', '.join(partial)}")
    kept = {
        index: name for (index, name), ok in zip(labels.names.items(), whole, strict=True) if ok
    }
    volumes = np.array([labels.volumes.get(name, np.nan) for name in kept.values()])
    known = volumes if (volumes > 0).all() else None
    return _finished(out, timeline, kept, values[whole], known, {"seg": labels.seg}, None, {})


def regional_curves(
    out: Stage,
    series: Series,
    parcellation: Parcellation,
    seg: str | None,
    gtm_fwhm: tuple[float, ...] | None,
) -> Curves:
    """Each label's mean or, given the scanner's resolution, its value by the GTM."""
    names = {i: name for i, name in parcellation.names.items() if parcellation.in_view[i][0]}
    if not names:
        raise DataError("no listed label has a voxel in the field of view; check the label table")
    means, counts = regions.region_curves(series.data, parcellation.image, list(names))
    volumes = counts * abs(np.linalg.det(series.grid.affine[:3, :3])) / 1000
    if not gtm_fwhm:
        return _finished(out, series.timeline, names, means, volumes, {"seg": seg}, None, {})
    from bids_petquant.imaging.gtm import gtm_curves

    size = series.grid.voxel_size
    corrected, record = gtm_curves(series.data, parcellation.image, list(names), size, gtm_fwhm)
    entities = {"seg": seg, "pvc": "gtm"}
    sidecar = {"PartialVolumeCorrection": record}
    return _finished(out, series.timeline, names, means, volumes, entities, corrected, sidecar)


def _finished(
    out: Stage,
    timeline: Timeline,
    names: dict[int, str],
    means: Array,
    volumes: Array | None,
    entities: dict[str, str | None],
    corrected: Array | None,
    sidecar: dict[str, Any],
) -> Curves:
    """Check the curves and write them."""
    values = means if corrected is None else corrected
    steady, warnings = check_curves(timeline, brain_curves(names.values(), means))
    curves = Curves(timeline, names, values, volumes, entities, means, steady)
    out.warnings.extend(warnings)
    titles, rows = curves.rows()
    parts = {name: [curves.names[row] for row in rows] for name, rows in curves.merged().values()}
    columns = dict(zip(titles.values(), rows, strict=True))
    write_curves(out, timeline, columns, sidecar | {"MergedRegions": parts}, **entities)
    return curves


def voxel_curves(out: Stage, series: Series, parcellation: Parcellation) -> Voxels:
    return _stored(
        out, regions.voxel_curves(series.data, parcellation.mapped), series, parcellation, {}
    )


def denoising(out: Stage, series: Series, parcellation: Parcellation) -> Voxels:
    from bids_petquant.imaging.denoise import denoise

    frames, size = series.timeline.frames, series.grid.voxel_size
    curves, record = denoise(series.data, parcellation.mapped, frames, size)
    return _stored(out, curves, series, parcellation, {"Denoising": record})


def _stored(
    out: Stage, curves: Array, series: Series, parcellation: Parcellation, info: dict[str, Any]
) -> Voxels:
    np.save(out.folder / "voxels.npy", curves)
    return Voxels(out.folder / "voxels.npy", parcellation.mapped, series.header, info)
