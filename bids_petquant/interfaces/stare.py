"""STARE's steps, from the vessels in the image to the input that the rotations imply."""

from typing import TYPE_CHECKING

import numpy as np

from bids_petquant.core.anatomy import ROTATING, STARE_REGIONS, resolve
from bids_petquant.core.errors import DataError
from bids_petquant.interfaces.curves import Curves, write_curves
from bids_petquant.interfaces.inputs import Input
from bids_petquant.interfaces.labelling import Parcellation
from bids_petquant.interfaces.series import Masks, Series
from bids_petquant.interfaces.stage import Stage
from bids_petquant.planning.plan import Stare

if TYPE_CHECKING:
    from bids_petquant.imaging.vessels import Vessels
    from bids_petquant.kinetics.stare import VesselCurve


def vasculature_clustering(
    out: Stage,
    stare: Stare,
    series: Series,
    masks: Masks,
    parcellation: Parcellation,
    curves: Curves,
) -> "Vessels":
    from bids_petquant.imaging.vessels import find_vessels

    curves.require_arrival()
    given = series.load_mask(stare.mask, parcellation.pose) if stare.mask else None
    vessels = find_vessels(
        series.data,
        series.grid.affine,
        series.timeline.frames,
        stare.fwhm,
        masks.head,
        masks.brain,
        mask=given,
        seed=stare.seed,
    )
    sidecar = {"Type": "ROI", "Vessels": vessels.info, "Sources": [stare.mask] * bool(stare.mask)}
    out.image("mask", vessels.mask, series.header, sidecar, label="vessels")
    description = {"Description": "How much of each voxel's early curve is the bolus"}
    out.image("petref", vessels.bolus, series.header, description, desc="bolus")
    return vessels


def stc(stare: Stare, series: Series, vessels: "Vessels") -> "VesselCurve":
    from bids_petquant.imaging.vessels import stc_curve

    return stc_curve(series.data, series.grid.affine, vessels.mask, stare.fwhm)


def vessel_anchor(
    stare: Stare, series: Series, vessels: "Vessels", stc: "VesselCurve"
) -> "VesselCurve":
    from bids_petquant.imaging.vessels import tube_curve

    frames = series.timeline.frames
    return tube_curve(
        series.data,
        series.grid.affine,
        frames,
        stare.fwhm,
        vessels,
        stc=stc,
        blood_flow=stare.blood_flow,
    )


def stare_fitting(
    out: Stage,
    stare: Stare,
    curves: Curves,
    vessels: "Vessels",
    stc: "VesselCurve",
    anchor: "VesselCurve",
) -> Input:
    from bids_petquant.kinetics.stare import solve_stare

    rotating = _rotating(stare, curves)
    solution = solve_stare(
        curves.timeline.frames,
        np.array([curves.pooled(rows) for rows in rotating.values()]),
        anchor,
        vb=stare.vb,
        variant=stare.variant,
        seed=stare.seed,
        plasma_to_blood=stare.plasma_to_blood,
        blood_sample=stare.blood_sample,
    )
    sidecar = {
        "Regions": list(rotating),
        "PSFFWHM": stare.fwhm,
        "Vessels": vessels.info,
        "STC": stc.info,
        "Anchor": anchor.info,
        "Sources": [stare.mask] * bool(stare.mask),
    }
    out.warnings.extend(anchor.info.get("Warnings", ()))
    columns = {
        "time": curves.timeline.seconds(curves.timeline.frames.mid),
        "whole_blood_radioactivity": solution.blood,
        "plasma_radioactivity": solution.plasma,
        "stc": stc.mean,
    }
    write_curves(out, curves.timeline, columns, sidecar, "inputfunction", model="STARE")
    return Input(solution, sidecar)


def _rotating(stare: Stare, curves: Curves) -> dict[str, list[int]]:
    """The rows of each region that takes a turn as the source."""
    if stare.regions:
        return {name: resolve([name], curves.names, "--stare-regions") for name in stare.regions}
    assert curves.volumes is not None
    grey = np.flatnonzero(curves.of_tissue("grey"))
    largest = np.sort(grey[np.argsort(-curves.volumes[grey], kind="stable")[: len(STARE_REGIONS)]])
    if len(largest) not in ROTATING:
        raise DataError("STARE needs two grey regions or more; name them with --stare-regions")
    return {curves.names[row]: [int(row)] for row in largest}
