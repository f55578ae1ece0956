"""The Patlak plot with a plasma input."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.graphical import patlak_plot
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.plasma import VB, delayed_input, fixed_blood


def patlak(
    frames: Frames,
    tacs: ArrayLike,
    input: InputFunction,
    *,
    t_star: float,
    weights: Weights = "uniform",
    vb: float = VB,
    delay: float = 0.0,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Ki as the slope of the Patlak plot (Patlak and Blasberg, JCBFM 5:584, 1985).

    Parameters
    ----------
    tacs : (..., n_frames), in the unit of `input`
    t_star : minutes from which the plot is straight
    vb : the fraction of blood, which is removed first
    delay : minutes by which the input reaches the tissue later than it was sampled

    Returns
    -------
    Fit with Ki and the intercept in mL/cm^3
    """
    plasma = delayed_input(frames, input, delay)
    fit = patlak_plot(
        frames,
        tacs,
        plasma.plasma_means(frames),
        plasma.framed(frames).convolve(0.0)[0],
        lambda line: {"Ki": line[0], "intercept": line[1]},
        t_star=t_star,
        weights=weights,
        blood=fixed_blood(frames, plasma, vb),
        errors=errors,
        fitted=fitted,
    )
    fit.info["Delay"] = float(delay)
    return fit
