"""The reference Logan plot, fitted by ordinary least squares."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.reference import reference_logan


def logan_ref(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    k2prime: float | None,
    t_star: float,
    weights: Weights = "uniform",
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Binding potential as Logan et al., J Cereb Blood Flow Metab 16:834 (1996). Noise lowers it.

    Parameters
    ----------
    tacs : (..., n_frames)
    reference : (n_frames,)
        In the unit of `tacs`.
    k2prime
        The reference region's efflux rate, per minute; None drops its term.
    t_star
        Minutes; frames whose middle is earlier are not fitted.

    Returns
    -------
    ``BPND``, ``DVR`` and the plot's ``intercept`` in minutes.
    """
    return reference_logan(
        frames,
        tacs,
        reference,
        k2prime,
        t_star=t_star,
        weights=weights,
        regression="ols",
        errors=errors,
        fitted=fitted,
    )
