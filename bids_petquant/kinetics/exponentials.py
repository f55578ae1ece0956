"""Sums of three decaying exponentials, which describe blood after its peak."""

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.separable import RateGrid, Terms, fit_terms

_RATES = RateGrid(0.0, 20.0)
"""From a level tail to a half-time of two seconds, faster than any bolus clears."""


def fit_decay(
    time: ArrayLike, curves: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Array, Array]:
    """Fit ``sum(amplitudes * exp(-rates * (t - time[0])))``, with nothing below zero.

    Parameters
    ----------
    time : (n,) minutes
    curves : (..., n), finite
    weights : (n,), optional
        Of the squared residuals.

    Returns
    -------
    amplitudes, rates : (..., 3), the slowest first

    Examples
    --------
    >>> time = np.linspace(0, 60, 121)
    >>> fit_decay(time, decay(time, [1, 2, 8], [0.01, 0.2, 3]))[1].round(3)
    array([0.01, 0.2 , 3.  ])
    """
    time, curves = np.asarray(time, float), np.asarray(curves, float)
    elapsed, nodes = time - time[0], _RATES.nodes[:, None]
    values = np.exp(-nodes * elapsed)
    terms = Terms(_RATES, values, -elapsed * values, 3, np.empty((0, len(time))))
    weights = np.ones(len(time)) if weights is None else np.asarray(weights, float)
    best = fit_terms(terms, curves.reshape(-1, len(time)), weights)
    order, shape = np.argsort(best.rates, axis=1), (*curves.shape[:-1], 3)
    return (
        np.take_along_axis(best.amplitudes, order, axis=1).reshape(shape),
        np.take_along_axis(best.rates, order, axis=1).reshape(shape),
    )


def decay(elapsed: ArrayLike, amplitudes: ArrayLike, rates: ArrayLike) -> Array:
    """``(..., m)``: the sums of `fit_decay` at ``(m,)`` minutes after its first time."""
    terms = np.exp(-np.asarray(rates)[..., None] * np.asarray(elapsed))
    return (np.asarray(amplitudes)[..., None] * terms).sum(axis=-2)
