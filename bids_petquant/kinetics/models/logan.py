"""The Logan plot with a plasma input."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.graphical import logan_plot
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.plasma import VB, delayed_input, fixed_blood


def logan(
    frames: Frames,
    tacs: ArrayLike,
    input: InputFunction,
    *,
    t_star: float,
    weights: Weights = "uniform",
    vb: float = VB,
    regression: str = "lsc",
    delay: float = 0.0,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """VT as the slope of the Logan plot (Logan et al., J Cereb Blood Flow Metab 10:740, 1990).

    Parameters
    ----------
    tacs : (..., n_frames), in the unit of `input`
    t_star : minutes from which the plot is straight
    vb : the fraction of blood, which is removed first
    regression : "lsc", which noise hardly biases and which has its own weights, or "ols"
    delay : minutes by which the input reaches the tissue later than it was sampled

    Returns
    -------
    Fit with VT and the intercept in minutes
    """
    plasma = delayed_input(frames, input, delay)
    fit = logan_plot(
        frames,
        tacs,
        plasma.integral(frames.mid),
        lambda line: {"VT": line[0], "intercept": line[1]},
        regression=regression,
        t_star=t_star,
        weights=weights,
        blood=fixed_blood(frames, plasma, vb),
        errors=errors,
        fitted=fitted,
    )
    fit.info["Delay"] = float(delay)
    return fit
