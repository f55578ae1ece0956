"""The fit that all compartment models with a plasma input share.

A voxel holds ``(1 - vB) * tissue + vB * whole blood``, and tissue is plasma convolved with a sum
of exponentials. Their amplitudes and rates are what is fitted; the rate constants follow, and are
positive exactly when those are.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.curves import Solution, fit_curves, fitted_frames
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.noise import floored
from bids_petquant.kinetics.plasma import delayed_input, fixed_blood
from bids_petquant.kinetics.separable import RateGrid, Sums, Terms, fit_terms

FASTEST = 3.0
"""Per minute. Faster than water leaves the brain; a faster term only mimics the blood."""
REVERSIBLE = RateGrid(1e-4, FASTEST)
"""A term at the slow end is trapped for the length of any scan."""

_MAX_RELATIVE_ERROR = 0.5
"""An outcome with a larger standard error has zero in its 95% interval: it is not identified."""
_MAX_VB = 0.8
"""With more blood than this, the little tissue that is left cannot be measured."""
_NEAR = 3.0
"""Frames. The width of the Gaussian window over which residuals set the level of noise."""
_WIDENING = 1.7
"""Student's (t / 1.96)² is near 1 + 2.4 / freedom, and the window's freedom is √2 times its sum."""


def volume(amplitude: Array, rate: Array) -> Array:
    """What one exponential adds to VT; NaN if it never washes out, as the bound would set it."""
    trapped = (amplitude.real > 0) & (rate.real <= REVERSIBLE.slowest)
    return amplitude / rate * np.where(trapped, np.nan, 1)


class Compartments(NamedTuple):
    """A model: the exponentials of its impulse response, and its parameters from those."""

    grid: RateGrid
    n_rates: int
    trapped: bool
    """Whether there is a further term, of rate zero."""
    parameters: Callable[..., dict[str, Array]]
    """From each amplitude and then each rate, the outcome first; plain arithmetic only."""

    def terms(self, plasma: FramedCurve, blood: Array | None = None) -> Terms:
        """The terms for one input, with the frame means of whole blood if vB is to be fitted."""
        values, slopes = plasma.convolve(np.append(self.grid.nodes, 0.0))
        fixed = ([values[-1]] if self.trapped else []) + ([] if blood is None else [blood])
        return Terms(
            self.grid,
            values[:-1],
            slopes[:-1],
            self.n_rates,
            np.reshape(fixed, (-1, len(values.T))),
        )


def fit_compartments(
    model: Compartments,
    frames: Frames,
    tacs: ArrayLike,
    input: InputFunction,
    weights: Weights,
    vb: float | None,
    delay: float,
    errors: bool,
    fitted: bool,
) -> Fit:
    """Fit `model` to ``(..., n_frames)`` curves by weighted least squares."""
    plasma = delayed_input(frames, input, delay)
    terms = model.terms(plasma.framed(frames), plasma.blood_means(frames) if vb is None else None)
    n_tissue, n_terms = model.n_rates + model.trapped, model.n_rates + len(terms.fixed)
    w, info = fitted_frames(frames, None, weights, at_least=n_terms + model.n_rates + 2)
    info |= {"Delay": float(delay), "RateBounds": list(model.grid), "BloodVolumeFitted": vb is None}

    blood = None if vb is None else fixed_blood(frames, plasma, vb)
    spill = np.zeros(len(frames)) if blood is None else blood.curve * blood.fraction

    def solve(block: Array) -> Solution:
        curves = np.where(np.isfinite(block).all(axis=0), block, 0.0).T
        best = fit_terms(terms, curves, w)
        modelled = (best.amplitudes[:, None] @ best.terms[:, :n_terms])[:, 0]
        status = np.where(best.on_bound, np.uint8(Status.ON_BOUND), np.uint8(Status.OK))
        status[best.amplitudes[:, n_tissue:].sum(axis=1) > _MAX_VB] = Status.IMPLAUSIBLE
        status[~best.amplitudes[:, :n_tissue].any(axis=1)] = Status.NO_SIGNAL
        jacobian, influence = _linearise(best, w)
        variance = _variance(frames, w, curves - modelled, modelled + spill, jacobian, influence)
        return Solution(
            np.vstack([best.amplitudes.T, best.rates.T]),
            status,
            lambda smooth: influence.transpose(1, 2, 0),
            lambda: modelled.T.copy(),
            variance=lambda: variance.T,
        )

    def name(free: Array) -> dict[str, Array]:
        blood = {"vB": free[n_tissue]} if vb is None else {}
        return (
            model.parameters(*free[:n_tissue] / (1 - blood.get("vB", 0)), *free[n_terms:]) | blood
        )

    fit = fit_curves(
        frames, tacs, solve, name, weights=w, info=info, blood=blood, errors=True, fitted=fitted
    )
    outcome = next(iter(fit))
    vague = ~(fit.se[outcome] <= _MAX_RELATIVE_ERROR * fit[outcome])
    fit.status[vague & (fit.status < Status.NO_SIGNAL)] = Status.NOT_IDENTIFIABLE
    return fit if errors else replace(fit, se={})


def _linearise(best: Sums, weights: Array) -> tuple[Array, Array]:
    """How each parameter moves each frame, and each frame moves each parameter.

    Both are ``(n_curves, n_parameters, n_frames)``. An exponential without amplitude is left out.
    """
    n_rates = best.rates.shape[1]
    amplitude = best.amplitudes[:, :n_rates]
    scale = np.hstack([amplitude > 0, np.ones_like(best.amplitudes[:, n_rates:]), amplitude])
    jacobian = best.terms * scale[..., None]
    weighted = jacobian * weights
    normal = weighted @ jacobian.swapaxes(1, 2)
    diagonal = np.einsum("cii->ci", normal)
    diagonal[:] = np.where(diagonal > 0, diagonal * (1 + 1e-12), 1.0)
    return jacobian, np.linalg.inv(normal) @ weighted


def _variance(
    frames: Frames,
    weights: Array,
    residuals: Array,
    level: Array,
    jacobian: Array,
    influence: Array,
) -> Array:
    """``(n_curves, n_frames)`` noise: activity over counts, scaled to the residuals nearby.

    The weights need not be the inverse of the variance, so the share of each frame's noise that
    stays in its residual is worked out in full. Student's t widens the result for the few frames
    that measure it.
    """
    shape = floored(level.T).T / frames.weights("counts")
    covariance = (influence * shape[:, None]) @ influence.swapaxes(1, 2)
    leverage = np.einsum("cpf,cpf->cf", jacobian, influence)
    kept = 1 - 2 * leverage + np.einsum("cpf,cpf->cf", jacobian, covariance @ jacobian) / shape
    index = np.arange(len(frames))
    near = np.exp(-0.5 * ((index[:, None] - index) / _NEAR) ** 2) * (weights > 0)
    # Where other frames' errors swell a residual, it counts as no more than one measurement.
    share = 1 / np.maximum(kept, 1)
    freedom = (kept * share) @ near.T
    scale = (residuals**2 / shape * share) @ near.T / freedom
    return shape * scale * (1 + _WIDENING / freedom)
