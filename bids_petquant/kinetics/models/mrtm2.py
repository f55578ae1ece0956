"""The multilinear reference tissue model with a fixed k2'."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.graphical import multilinear
from bids_petquant.kinetics.reference import (
    binding,
    checked_k2prime,
    reference_curve,
    reference_integral,
)


def mrtm2(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    k2prime: float,
    t_star: float = 0.0,
    weights: Weights = "counts",
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Fit ``C = k2 (∫C_ref + C_ref / k2') - k2 / DVR ∫C``.

    Ichise et al., J Cereb Blood Flow Metab 23:1096 (2003).

    Parameters
    ----------
    tacs : (..., n_frames)
    reference : (n_frames,)
        In the unit of `tacs`.
    k2prime
        The reference region's efflux rate, per minute.
    t_star
        Minutes; frames whose middle is earlier are not fitted.

    Returns
    -------
    ``BPND``, ``DVR``, ``R1``, and ``k2`` per minute.
    """
    reference, k2prime = reference_curve(frames, reference), checked_k2prime(k2prime)
    fit = multilinear(
        frames,
        tacs,
        [reference_integral(frames, reference, k2prime)],
        lambda c: {**binding(-c[0] / c[1]), "R1": c[0] / k2prime, "k2": c[0]},
        t_star=t_star,
        weights=weights,
        guide=reference,
        errors=errors,
        fitted=fitted,
    )
    fit.info["K2Prime"] = k2prime
    return fit
