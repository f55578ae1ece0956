"""Estimating k2', the reference region's efflux rate."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.graphical import multilinear
from bids_petquant.kinetics.models.mrtm1 import mrtm1
from bids_petquant.kinetics.reference import reference_curve
from bids_petquant.kinetics.t_star import Choice, json_number, pool_regions

MIN_BINDING, MAX_RELATIVE_ERROR = 0.25, 1.0
"""Under this BPND, blood volume and non-specific uptake decide the estimate; over this, noise."""

BETTER_BINDING, BETTER_RELATIVE_ERROR = 0.5, 0.25
"""What an estimate needs to beat a published value. In an amyloid-negative scan the non-specific
uptake of white matter and the pons stays under this BPND."""

PLAUSIBLE = (0.005, 1.0)
"""Per minute: slower could not wash out during a scan, and faster would outrun blood flow."""


def estimate_k2prime(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    volumes: ArrayLike | None = None,
    eligible: ArrayLike | None = None,
    names: Sequence[str] | None = None,
    published: float | None = None,
) -> Choice:
    """k2' per minute, by MRTM1 on the pooled curve of the highest-binding regions.

    As Ichise et al., J Cereb Blood Flow Metab 23:1096 (2003). Where nothing binds, or the
    estimate is imprecise, the value is `published`, which may be None.

    Parameters
    ----------
    tacs : (n_regions, n_frames)
    reference : (n_frames,)
    volumes : (n_regions,) millilitres, optional
    eligible : (n_regions,) booleans, optional
        The regions that may be pooled, such as grey matter.
    names : (n_regions,), optional
        For the record only.
    """
    reference = reference_curve(frames, reference)
    pools = pool_regions(frames, tacs, volumes, eligible, float(reference @ frames.duration))
    fit = mrtm1(frames, pools.highest, reference, errors=True)
    value, error = float(fit["k2prime"]), float(fit.se["k2prime"])
    least_binding, most_error = MIN_BINDING, MAX_RELATIVE_ERROR
    if published is not None:
        least_binding, most_error = BETTER_BINDING, BETTER_RELATIVE_ERROR
    record = {
        "Method": "MRTM1 on the pooled highest-binding regions",
        "Regions": [int(row) if names is None else str(names[row]) for row in pools.members],
        "Estimate": json_number(value),
        "StandardError": json_number(error),
        "PooledBPND": json_number(fit["BPND"]),
    }
    precise = error <= most_error * value
    if fit["BPND"] >= least_binding and precise and PLAUSIBLE[0] <= value <= PLAUSIBLE[1]:
        return Choice(value, record)
    record["Method"] = "none" if published is None else "the tracer's published value"
    record["Reason"] = (
        f"nothing binds (pooled BPND under {least_binding:g})"
        if fit["BPND"] < least_binding
        else "MRTM1 gave no precise and plausible estimate"
    )
    return Choice(published, record)


def voxelwise_k2prime(
    frames: Frames, tacs: ArrayLike, reference: ArrayLike, slices: ArrayLike, *, t_star: float
) -> Choice:
    """The recipe of Shigwedha et al. (2020), for comparison: it does not measure k2'.

    MRTM1 is fitted to each voxel of the reference region and the absolute k2' is averaged over
    each slice. The value is the mean of the slices. These voxels differ from the reference curve
    only by noise, so the result follows `t_star` and not the true rate.

    Parameters
    ----------
    tacs : (n_voxels, n_frames)
    reference : (n_frames,)
    slices : (n_voxels,) the index of each voxel's slice
    """
    reference = reference_curve(frames, reference)
    columns = [frames.integrate(reference), reference]
    rates = multilinear(
        frames, tacs, columns, lambda c: {"k2prime": c[0] / c[1]}, t_star=t_star, weights="uniform"
    )["k2prime"]
    known = np.isfinite(rates)
    if not known.any():
        raise DataError("MRTM1 fits no voxel of the reference region; give --k2prime")
    indices, members = np.unique(np.asarray(slices)[known], return_inverse=True)
    means = np.bincount(members, np.abs(rates[known])) / np.bincount(members)
    record = {
        "Method": "mean absolute MRTM1 estimate over the reference region's voxels, by slice",
        "TStar": float(t_star),
        "Slices": indices.tolist(),
        "SliceValues": means.tolist(),
    }
    return Choice(float(means.mean()), record)
