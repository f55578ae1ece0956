"""Steps that give the reference-tissue models their reference curve and k2'."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bids_petquant.core.anatomy import resolve
from bids_petquant.core.errors import DataError
from bids_petquant.imaging import regions
from bids_petquant.imaging.masks import erode
from bids_petquant.interfaces.curves import Curves, write_curves
from bids_petquant.interfaces.inputs import Input
from bids_petquant.interfaces.labelling import Parcellation
from bids_petquant.interfaces.series import Masks, Series
from bids_petquant.interfaces.stage import Stage
from bids_petquant.kinetics.fit import Array
from bids_petquant.planning.plan import Reference

_LEAST_IN_VIEW, _ENOUGH_IN_VIEW = 0.5, 0.9  # shares of the reference region: to run, not to warn
_FAINTEST = 0.02  # of the brain's mean activity: less is air, not tissue
_LEAST_DELIVERY = (
    0.25  # of the brain's, in the first minutes: white matter gets more, the neck less
)
_ON_BRAIN = 0.7
_EARLY = 5.0  # minutes
_SMALL = 2.0  # mL
_NO_BINDING = 0.6  # the late excess over the reference that a BPND of 0.3 gives after a bolus
_NOMINAL_K2PRIME = 0.1  # per minute: for models that need one where nothing binds, so any will do
_PAPERS_T_STAR = 30.0


def reference_from_table(
    out: Stage, reference: Reference, curves: Curves, listed: list[str]
) -> Input:
    wanted = [listed[row] for row in resolve(reference.regions, listed, "--ref-region")]
    rows = [row for row, name in enumerate(curves.names) if name in wanted]
    if len(rows) < len(wanted):
        missing = ", ".join(sorted(set(wanted) - set(curves.names)))
        raise DataError(
            f"the reference region {missing} has empty cells; give another --ref-region"
        )
    return _finished(out, curves, curves.pooled(rows), {"ReferenceRegion": wanted})


def reference_mask(
    out: Stage, reference: Reference, series: Series, masks: Masks, parcellation: Parcellation
) -> tuple[Array, dict[str, Any]]:
    """The reference region's voxels, and the sidecar fields that describe them."""
    sidecar: dict[str, Any]
    if reference.mask:
        drawn = series.load_mask(reference.mask, parcellation.pose)
        mask = drawn & masks.measured
        seen, whole = mask.sum(), drawn.sum()
        title = reference.mask.name
        sidecar = {"ReferenceRegion": [title], "Sources": [reference.mask]}
    else:
        indices, names = list(parcellation.names), list(parcellation.names.values())
        rows = resolve(reference.regions, names, "--ref-region")
        mask = np.isin(parcellation.image, [indices[row] for row in rows])
        seen, whole = np.sum([parcellation.in_view[indices[row]] for row in rows], axis=0)
        title = " + ".join(reference.regions)
        sidecar = {"ReferenceRegion": [names[row] for row in rows]}
    if seen <= _LEAST_IN_VIEW * whole:
        fault = f"is {1 - seen / whole:.0%}" if whole else "is empty, or lies"
        raise DataError(
            f"the reference region {title} {fault} outside the field of view; give another "
            "--ref-region"
        )
    if seen < _ENOUGH_IN_VIEW * whole:
        out.warn(f"{1 - seen / whole:.0%} of the reference region is outside the field of view")
    mask = erode(mask, series.grid.voxel_size, reference.erosion)
    if not mask.any():
        raise DataError(f"nothing is left of {title} after erosion; give a smaller --ref-erosion")
    out.warnings.extend(_doubts(mask, series, masks))
    sidecar |= {"ReferenceErosion": reference.erosion, "ReferenceVoxels": int(mask.sum())}
    out.image("mask", mask, series.header, {"Type": "ROI", **sidecar}, label="ref")
    return mask, sidecar


def _doubts(mask: Array, series: Series, masks: Masks) -> Iterator[str]:
    """What is unusual in a reference region that can still be used."""
    count, slices = np.count_nonzero(mask), mask.sum(axis=(0, 1))[masks.measured.any(axis=(0, 1))]
    if (volume := count * series.grid.voxel_size.prod() / 1000) < _SMALL:
        yield f"the reference region has only {volume:.2g} mL, and its noise enters every result"
    if (share := np.count_nonzero(mask & masks.brain) / count) < _ON_BRAIN:
        yield f"only {share:.0%} of the reference region lies on the brain that the PET shows"
    if max(slices[0], slices[-1]) > slices.max() / 2:
        yield "the reference region is cut by the end of the field of view, where counts are few"


def reference_curve(
    out: Stage,
    reference: Reference,
    region: tuple[Array, dict[str, Any]],
    series: Series,
    curves: Curves,
) -> Input:
    mask, sidecar = region
    (curve,), _ = regions.region_curves(series.data, mask, [1])
    if "pvc" not in curves.entities:
        return _finished(out, curves, curve, sidecar)
    corrected = curves.pooled(resolve(reference.regions, curves.names, "--ref-region"))
    return replace(_finished(out, curves, corrected, sidecar), for_voxels=Input(curve, sidecar))


def _finished(out: Stage, curves: Curves, curve: Array, sidecar: dict[str, Any]) -> Input:
    frames, brain = curves.timeline.frames, np.median(curves.brain, axis=0)
    early = frames.duration * (frames.end <= _EARLY)
    faint = curve @ frames.duration <= _FAINTEST * brain @ frames.duration
    if faint or curve @ early < _LEAST_DELIVERY * brain @ early:
        raise DataError(
            "the reference region takes up far less than the brain, as if it were outside the "
            "brain or the field of view; give another --ref-region"
        )
    write_curves(out, curves.timeline, {"reference": curve}, sidecar, label="ref")
    return Input(curve, sidecar)


def k2prime_mrtm1(out: Stage, reference: Input, curves: Curves, published: float | None) -> Input:
    """The reference, with k2' from the highest-binding regions."""
    from bids_petquant.kinetics.k2prime import estimate_k2prime
    from bids_petquant.kinetics.models.mrtm1 import mrtm1

    curves.require_arrival()
    keep = curves.steady
    frames = curves.timeline.frames[keep]

    def estimated(source: Input, values: Array) -> tuple[Input, list[int]]:
        choice = estimate_k2prime(
            frames,
            values[:, keep],
            source.value[keep],
            volumes=curves.volumes,
            eligible=curves.of_tissue("grey"),
            published=published,
        )
        rows = choice.record["Regions"]
        record = choice.record | {"Regions": [curves.names[row] for row in rows]}
        return _with_k2prime(source, choice.value, record), rows

    result, rows = estimated(reference, curves.values)
    record = result.sidecar["K2PrimeChoice"]
    pooled, fitted = curves.pooled(rows), np.full(len(keep), np.nan)
    fitted[keep] = mrtm1(frames, pooled[keep], reference.value[keep], fitted=True).fitted
    columns = {"measured": pooled, "fitted": fitted}
    write_curves(out, curves.timeline, columns, result.sidecar, desc="highbinding")
    late = keep & (curves.timeline.frames.mid >= frames.end[-1] * 2 / 3)
    if pooled[late].sum() < (1 + _NO_BINDING) * reference.value[late].sum():
        result = replace(result, options=result.options | {"any_k2prime": _NOMINAL_K2PRIME})
    elif "Reason" in record:
        out.warn(f"k2' was not estimated ({record['Reason']}); consider giving --k2prime")
    if reference.for_voxels:
        plain = estimated(reference.for_voxels, curves.uncorrected)[0]
        result = replace(result, for_voxels=replace(plain, options=result.options | plain.options))
    return result


def k2prime_by_voxel(
    reference: Input, region: tuple[Array, dict[str, Any]], series: Series, t_star: float | None
) -> Input:
    """The reference, with k2' by the LSC paper's recipe."""
    from bids_petquant.kinetics.k2prime import voxelwise_k2prime

    mask, plain = region[0], reference.for_voxels or reference
    voxels, slices = regions.voxel_curves(series.data, mask), np.nonzero(mask)[2]
    t_star = _PAPERS_T_STAR if t_star is None else t_star
    choice = voxelwise_k2prime(series.timeline.frames, voxels, plain.value, slices, t_star=t_star)
    for_voxels = reference.for_voxels and _with_k2prime(reference.for_voxels, *choice)
    return replace(_with_k2prime(reference, *choice), for_voxels=for_voxels)


def _with_k2prime(reference: Input, value: float | None, record: dict[str, Any]) -> Input:
    sidecar = reference.sidecar | {"K2PrimeChoice": record}
    return replace(reference, sidecar=sidecar, options={"k2prime": value})
