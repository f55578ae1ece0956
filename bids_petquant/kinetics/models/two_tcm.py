"""The reversible two-tissue compartment model."""

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics.compartments import REVERSIBLE, Compartments, fit_compartments, volume
from bids_petquant.kinetics.fit import Array, Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.plasma import VB


def _parameters(a: Array, b: Array, rate_a: Array, rate_b: Array) -> dict[str, Array]:
    k1 = a + b
    k2 = (a * rate_a + b * rate_b) / k1
    k3 = a * b * (rate_a - rate_b) ** 2 / (k1**2 * k2)
    k4 = rate_a * rate_b / k2 * np.where(k3.real > 0, 1, np.nan)
    return {"VT": volume(a, rate_a) + volume(b, rate_b), "K1": k1, "k2": k2, "k3": k3, "k4": k4}


TWO_TISSUES = Compartments(REVERSIBLE, n_rates=2, trapped=False, parameters=_parameters)


def two_tcm(
    frames: Frames,
    tacs: ArrayLike,
    input: InputFunction,
    *,
    weights: Weights = "counts",
    vb: float | None = VB,
    delay: float = 0.0,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Fit two reversible compartments (Innis et al., J Cereb Blood Flow Metab 27:1533, 2007).

    Parameters
    ----------
    tacs : (..., n_frames), in the unit of `input`
    vb : the fraction of blood, or None to fit it
    delay : minutes by which the input reaches the tissue later than it was sampled

    Returns
    -------
    Fit with VT, K1, k2, k3, k4 and, if fitted, vB. Where one compartment fits best, k3 is 0,
    k4 is NaN and the status is ``ON_BOUND``.
    """
    return fit_compartments(TWO_TISSUES, frames, tacs, input, weights, vb, delay, errors, fitted)
