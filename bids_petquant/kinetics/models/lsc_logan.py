"""The reference Logan plot, fitted by the least-squares cubic."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.reference import reference_logan


def lsc_logan(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    k2prime: float | None,
    t_star: float,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Binding potential with little of the Logan plot's bias from noise.

    Shigwedha et al., BMC Med Imaging (2020), doi:10.1186/s12880-020-0421-6, equations 1 and 3 to 6.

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
        regression="lsc",
        errors=errors,
        fitted=fitted,
    )
