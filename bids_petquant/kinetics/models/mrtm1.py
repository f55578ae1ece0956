"""The multilinear reference tissue model."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.graphical import multilinear
from bids_petquant.kinetics.reference import binding, reference_curve, without_unknown_rates


def mrtm1(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    t_star: float = 0.0,
    weights: Weights = "counts",
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Fit ``C = k2 ∫C_ref + R1 C_ref - k2 / DVR ∫C``.

    Ichise et al., J Cereb Blood Flow Metab 23:1096 (2003).

    Parameters
    ----------
    tacs : (..., n_frames)
    reference : (n_frames,)
        In the unit of `tacs`.
    t_star
        Minutes; frames whose middle is earlier are not fitted.

    Returns
    -------
    ``BPND``, ``DVR``, ``R1``, and ``k2`` and ``k2prime`` per minute. The rates are NaN for a curve
    too like the reference to tell them.
    """
    reference = reference_curve(frames, reference)
    fit = multilinear(
        frames,
        tacs,
        [frames.integrate(reference), reference],
        lambda c: {**binding(-c[0] / c[2]), "R1": c[1], "k2": c[0], "k2prime": c[0] / c[1]},
        t_star=t_star,
        weights=weights,
        guide=reference,
        errors=errors,
        fitted=fitted,
    )
    return without_unknown_rates(fit)
