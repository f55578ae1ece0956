"""Multilinear analysis 1."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.graphical import multilinear
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.plasma import VB, delayed_input, fixed_blood


def ma1(
    frames: Frames,
    tacs: ArrayLike,
    input: InputFunction,
    *,
    t_star: float,
    weights: Weights = "counts",
    vb: float = VB,
    delay: float = 0.0,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """VT by multilinear regression (Ichise et al., J Cereb Blood Flow Metab 22:1271, 2002).

    Parameters
    ----------
    tacs : (..., n_frames), in the unit of `input`
    t_star : minutes from which the plot is straight
    vb : the fraction of blood, which is removed first
    delay : minutes by which the input reaches the tissue later than it was sampled

    Returns
    -------
    Fit with VT
    """
    plasma = delayed_input(frames, input, delay)
    fit = multilinear(
        frames,
        tacs,
        [plasma.integral(frames.mid)],
        lambda c: {"VT": -c[0] / c[1]},
        t_star=t_star,
        weights=weights,
        blood=fixed_blood(frames, plasma, vb),
        errors=errors,
        fitted=fitted,
    )
    fit.info["Delay"] = float(delay)
    return fit
