"""The irreversible two-tissue compartment model."""

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics.compartments import FASTEST, Compartments, fit_compartments
from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.fit import Array, Fit
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.plasma import VB
from bids_petquant.kinetics.separable import RateGrid, fit_terms

_SLOWEST = 0.04
"""Of k2 + k3, per minute. A slower term has not settled within an hour, so in a noisy curve
it takes the place of the trapped one and Ki falls to zero."""


def _parameters(free: Array, ki: Array, rate: Array) -> dict[str, Array]:
    k1 = free + ki
    return {"Ki": ki, "K1": k1, "k2": rate * free / k1, "k3": rate * ki / k1}


IRREVERSIBLE = Compartments(
    RateGrid(_SLOWEST, FASTEST), n_rates=1, trapped=True, parameters=_parameters
)


def two_tcm3k(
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
    """Fit two compartments with k4 = 0 (Sokoloff et al., J Neurochem 28:897, 1977).

    Parameters
    ----------
    tacs : (..., n_frames), in the unit of `input`
    vb : the fraction of blood, or None to fit it
    delay : minutes by which the input reaches the tissue later than it was sampled

    Returns
    -------
    Fit with Ki, K1, k2, k3 and, if fitted, vB
    """
    return fit_compartments(IRREVERSIBLE, frames, tacs, input, weights, vb, delay, errors, fitted)


def irreversible_rates(
    frames: Frames, tacs: Array, time: Array, plasmas: Array, weights: Array
) -> Array:
    """The fit of `two_tcm3k` for many inputs, without blood volume, checks or errors.

    Parameters
    ----------
    tacs : (n_curves, n_frames), finite and corrected for blood
    time : (n_knots,) minutes
    plasmas : (n_inputs, n_knots)
    weights : (n_frames,), of the squared residuals

    Returns
    -------
    (n_inputs, n_curves, 4): K1, k2, k3 and Ki, NaN where there is no fit
    """
    free = np.empty((len(plasmas), len(tacs), 3))
    for row, plasma in zip(free, plasmas, strict=True):
        best = fit_terms(IRREVERSIBLE.terms(FramedCurve.of(frames, time, plasma)), tacs, weights)
        row[:, :2], row[:, 2:] = best.amplitudes, best.rates
    free[~free[..., :2].any(axis=2)] = np.nan
    values = _parameters(*np.moveaxis(free, 2, 0))
    return np.stack([values[name] for name in ("K1", "k2", "k3", "Ki")], axis=2)
