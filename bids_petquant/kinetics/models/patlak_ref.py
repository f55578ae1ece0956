"""The Patlak plot with a reference region."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.graphical import patlak_plot
from bids_petquant.kinetics.reference import reference_curve


def patlak_ref(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    t_star: float,
    weights: Weights = "uniform",
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """The net influx rate of an irreversible tracer, relative to a region that does not trap it.

    Patlak and Blasberg, J Cereb Blood Flow Metab 5:584 (1985).

    Parameters
    ----------
    tacs : (..., n_frames)
    reference : (n_frames,)
        In the unit of `tacs`.
    t_star
        Minutes; frames whose middle is earlier are not fitted.

    Returns
    -------
    ``Ki`` per minute, and the plot's unitless ``intercept``.
    """
    reference = reference_curve(frames, reference)
    return patlak_plot(
        frames,
        tacs,
        reference,
        frames.integrate(reference),
        lambda line: {"Ki": line[0], "intercept": line[1]},
        t_star=t_star,
        weights=weights,
        guide=reference,
        errors=errors,
        fitted=fitted,
    )
