"""The robust variant's vessel curve: vessels fitted as tubes, then read in every frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from nibabel.affines import voxel_sizes
from scipy import ndimage

from bids_petquant.core.errors import DataError
from bids_petquant.core.threads import map_threads, single_threaded_blas
from bids_petquant.imaging.stc import FWHM_PER_SIGMA
from bids_petquant.imaging.vessels import tube
from bids_petquant.imaging.vessels.clustering import Vessels, grown
from bids_petquant.imaging.vessels.course import read_segment
from bids_petquant.imaging.vessels.noise import noise_correlation
from bids_petquant.imaging.vessels.scale import Scale, fit_scale
from bids_petquant.imaging.vessels.segments import Grid, Ridges
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.stare.vessel_curve import REMEDY, VesselCurve, check_plausible

_USUAL_FLOW = 0.5
"""Through the whole brain, in mL/cm^3/min. With no flow given, it only sizes an error."""
_FLOW_ERROR = 0.4
"""Relative, for a correction of about 4%: flow varies, and so does the share of veins."""
_WIDEST_ARTERY = 2.75
"""The radius in mm of a large internal carotid. A wider vessel of the head is a vein."""
_LARGEST_ERROR = 0.25
"""In the curve's area. Beyond it, a 95% interval spans nearly a factor of three."""
_FWHM_DOUBT = 0.25
"""The fitted blur holds a little of the vessels' irregularity too, so less means nothing."""
_READ_SEGMENTS = 40
"""The strongest are read in each frame; the thinner rest serve only to measure the blur."""
_SIZE_ERROR = 0.04
"""Relative error in the cross-sections that no fit shows: vessels are not quite such tubes."""
_SPILL_ERROR = 0.025
"""Of the brain's activity: the spill that is misjudged in the same way all along a sinus."""
_SPILL_PER_SIZE = 0.5
"""Spill is as uncertain as the tubes' radii, whose relative error is half that of their area."""


def tube_curve(
    data: Array,
    affine: Array,
    frames: Frames,
    fwhm: Sequence[float] | Array,
    vessels: Vessels,
    *,
    stc: VesselCurve | None = None,
    blood_flow: float | None = None,
) -> VesselCurve:
    """Whole blood in each frame, and the covariance of its errors.

    Parameters
    ----------
    data : (X, Y, Z, n_frames)
    fwhm : (3,) the stated resolution in mm, which the fit refines
    stc : the curve of the published method, to be compared in ``info``
    blood_flow : mL/cm^3/min through the brain; None leaves the veins' curve as it is
    """
    size, fwhm = voxel_sizes(affine), np.asarray(fwhm, float)
    grid = Grid(vessels.candidates, size, fwhm)
    with single_threaded_blas():
        scale = _fit_tubes(data, frames, fwhm, size, grid, vessels)
        mean, covariance, venous = _read_tubes(data, grid, scale, vessels.tissue)
    taken = venous * _uptake(frames, vessels.tissue) / (blood_flow or _USUAL_FLOW)
    covariance += np.outer(taken, taken) * (_FLOW_ERROR if blood_flow else 1) ** 2
    if blood_flow:
        mean += taken
    check_plausible(frames, mean, vessels.tissue)
    area = frames.duration @ mean
    error = float(np.sqrt(frames.duration @ covariance @ frames.duration) / area)
    if error > _LARGEST_ERROR:
        raise DataError(
            f"the vessels are too faint to give the blood's activity (its area is uncertain by "
            f"{error:.0%}); {REMEDY}"
        )
    info = {
        **vessels.info,
        **_describe(scale, grid),
        "StatedFWHM": fwhm.tolist(),
        "VenousShare": float(np.average(venous, weights=frames.duration)),
        "BloodFlow": blood_flow,
        "AreaRelativeError": error,
    }
    if stc is not None:
        info["STCAreaRatio"] = float(frames.duration @ stc.mean / area)
    if warnings := _warnings(info):
        info["Warnings"] = warnings
    return VesselCurve(mean, covariance=covariance, info=info)


def _describe(scale: Scale, grid: Grid) -> dict[str, Any]:
    variance = grid.blur * np.exp(2 * scale.shared[1]) - grid.size**2 / 12
    radii = [tube.radius(segment.parameters(scale.shared)) for segment in scale.segments]
    return {
        "Anchor": "tubes",
        "VesselSegments": len(radii),
        "VesselDiameter": 2 * float(np.median(radii)),
        "FittedFWHM": (FWHM_PER_SIGMA * np.sqrt(np.maximum(variance, 0))).tolist(),
        "FittedHalo": float(scale.shared[2]),
    }


def _warnings(info: dict[str, Any]) -> list[str]:
    stated, fitted = np.mean(info["StatedFWHM"]), np.mean(info["FittedFWHM"])
    error, warnings = info["AreaRelativeError"], []
    if abs(fitted / stated - 1) > _FWHM_DOUBT:
        warnings.append(
            f"the vessels suggest a resolution of {fitted:.1f} mm and --psf-fwhm gives "
            f"{stated:.1f}; check it, since STARE's Ki depends on it"
        )
    if error > _LARGEST_ERROR / 2:
        warnings.append(
            f"the area of STARE's vessel curve is uncertain by {error:.0%}, and so is Ki; "
            "a --blood-sample would narrow that"
        )
    return warnings


def _fit_tubes(
    data: Array, frames: Frames, fwhm: Array, size: Array, grid: Grid, vessels: Vessels
) -> Scale:
    usable = grid.take(_measured(data, vessels, int(np.ceil(fwhm[2] / 2 / size[2])))) > 0.99
    candidates, bolus = grid.take(vessels.candidates) > 0.4, grid.take(vessels.bolus)
    if not (candidates & usable).any():
        raise _no_tubes()
    # A first guess: the middle of the widest vessels, which blur has dimmed a little.
    smooth = ndimage.gaussian_filter(bolus, 1.5 / grid.size)[candidates & usable]
    guess = 1.5 * np.percentile(smooth, 98)
    if not guess > 0:
        raise _no_tubes()
    bolus /= guess
    # Half-way through the frames that cancel tissue, the bolus has long passed.
    after_bolus = int(np.flatnonzero(vessels.weights)[-1] + np.argmax(vessels.weights)) // 2
    near = grown(candidates, grid.size, grid.radius) & usable
    correlation = noise_correlation(data, frames, grid, vessels.tissue, after_bolus, near)
    scale = fit_scale(Ridges(grid, bolus, candidates & usable, usable), bolus, correlation)
    if scale is None:
        raise _no_tubes()
    return scale


def _no_tubes() -> DataError:
    return DataError(f"too few vessels look like tubes of blood to anchor STARE; {REMEDY}")


def _measured(data: Array, vessels: Vessels, rim: int) -> Array:
    """The voxels that the scanner saw in all frames, away from its ends."""
    blank = vessels.bolus == 0
    for frame in range(np.flatnonzero(vessels.weights)[-1], data.shape[3]):
        blank |= data[..., frame] == 0
    blank = np.pad(ndimage.binary_opening(blank, np.ones((3, 3, 1))), 1, constant_values=True)
    parts = ndimage.label(blank)[0]
    outside = parts == parts[0, 0, 0]
    return ~ndimage.maximum_filter1d(outside, 2 * rim + 1, axis=2)[1:-1, 1:-1, 1:-1]


def _read_tubes(data: Array, grid: Grid, scale: Scale, tissue: Array) -> tuple[Array, ...]:
    """The segments' readings pooled by precision, their covariance, and the share from veins."""
    shape = tissue / tissue.max()
    best = np.argsort([segment.covariance[0, 0] for segment in scale.segments])[:_READ_SEGMENTS]
    segments = [scale.segments[index] for index in best]
    parameters = [segment.parameters(scale.shared) for segment in segments]
    voxels = tuple(np.concatenate([segment.patch.voxels for segment in segments]).T)
    curves = np.array(map_threads(lambda f: grid.take(data[..., f])[voxels], range(len(tissue))))
    parts = np.split(curves.T / tissue.max(), np.cumsum([len(s.values) for s in segments])[:-1])
    readings = map_threads(
        lambda i: read_segment(segments[i], parameters[i], parts[i], shape),
        range(len(segments)),
    )
    blood, variance, surroundings = np.stack(readings, axis=1)
    weights = np.array([min(segment.weight, 1) for segment in segments])[:, None] / variance
    weights /= weights.sum(axis=0)
    mean = (weights * blood).sum(axis=0)
    excess = mean - (weights * surroundings).sum(axis=0)
    scatter = weights * (blood - mean) / np.sqrt(np.maximum(1 - weights, 0.1))
    covariance = (
        scatter.T @ scatter
        + np.outer(excess, excess) * (scale.covariance[0, 0] + _SIZE_ERROR**2)
        + np.outer(shape, shape) * (_SPILL_ERROR**2 + _SPILL_PER_SIZE**2 * scale.covariance[0, 0])
    )
    radii = np.array([tube.radius(row) for row in parameters])
    return mean * tissue.max(), covariance * tissue.max() ** 2, (radii > _WIDEST_ARTERY) @ weights


def _uptake(frames: Frames, tissue: Array) -> Array:
    """The brain's gain per minute: by Fick's principle, flow times artery less vein."""
    time, values = frames.interpolate(tissue)
    gain = np.interp(frames.end, time, values) - np.interp(frames.start, time, values)
    return gain / frames.duration
