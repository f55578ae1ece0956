"""The fit that all compartment models with a plasma input share.

A voxel holds ``(1 - vB) * tissue + vB * whole blood``, and tissue is plasma convolved with a sum
of exponentials. Their amplitudes and rates are what is fitted; the rate constants follow, and are
positive exactly when those are (Gunn et al., J Cereb Blood Flow Metab 21:635, 2001).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError
from bids_petquant.core.threads import map_chunks
from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.plasma import blood_fraction, delayed_input
from bids_petquant.kinetics.separable import RateGrid, Solution, Terms, fit_terms

FASTEST = 3.0
"""Per minute. Faster than water leaves the brain; a faster term only mimics the blood."""
REVERSIBLE = RateGrid(1e-4, FASTEST)
"""A term at the slow end is trapped for the length of any scan."""

_MAX_RELATIVE_ERROR = 0.5
"""An outcome with a larger standard error has zero in its 95% interval: it is not identified."""
_MAX_VB = 0.8
"""With more blood than this, the little tissue that is left cannot be measured."""
_CHUNK = 1024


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
    tacs = np.asarray(tacs)
    curves = tacs.reshape(-1, len(frames))
    blood = delayed_input(frames, input, delay)
    w = frames.weights(weights)
    vb = None if vb is None else blood_fraction(vb)
    whole_blood = blood.blood_means(frames)
    terms = model.terms(blood.framed(frames), whole_blood if vb is None else None)
    n_free, n_used = 2 * terms.n_rates + len(terms.fixed), np.count_nonzero(w)
    if n_used <= n_free:
        raise DataError(f"{n_used} frames are too few for {n_free} parameters; use a simpler model")

    def fit_chunk(rows: slice) -> Fit:
        return _fit(model, terms, frames, curves[rows], w, vb, whole_blood, fitted)

    fits = map_chunks(fit_chunk, max(len(curves), 1), _CHUNK)

    def join(group: str) -> dict[str, Array]:
        parts = [getattr(fit, group) for fit in fits]
        return {k: np.concatenate([p[k] for p in parts]).reshape(tacs.shape[:-1]) for k in parts[0]}

    return Fit(
        join("parameters"),
        np.concatenate([fit.status for fit in fits]).reshape(tacs.shape[:-1]),
        join("se") if errors else {},
        np.concatenate([fit.fitted for fit in fits]).reshape(tacs.shape) if fitted else None,
        join("quality"),
        {
            "BloodVolumeFraction": "fitted" if vb is None else vb,
            "Delay": float(delay),
            "RateBounds": list(model.grid),
        },
    )


def _fit(
    model: Compartments,
    terms: Terms,
    frames: Frames,
    curves: Array,
    weights: Array,
    vb: float | None,
    whole_blood: Array,
    fitted: bool,
) -> Fit:
    finite = np.isfinite(curves).all(axis=1)
    curves = np.where(finite[:, None], curves, 0.0).astype(float)
    known = (vb or 0.0) * whole_blood
    best = fit_terms(terms, curves - known, weights)
    n_terms, n_tissue = best.amplitudes.shape[1], model.n_rates + model.trapped
    curve = known + (best.amplitudes[:, None] @ best.terms[:, :n_terms])[:, 0]

    def parameters(free: Array) -> dict[str, Array]:
        blood = {"vB": free[n_tissue]} if vb is None else {}
        tissue = free[:n_tissue] / (1 - blood.get("vB", vb))
        return model.parameters(*tissue, *free[n_terms:]) | blood

    with np.errstate(all="ignore"):
        values, gradients = _with_gradients(parameters, np.hstack([best.amplitudes, best.rates]).T)
        se = _standard_errors(frames, best, gradients, weights, curves - curve, curve)
        n_used = np.count_nonzero(weights)
        aic = n_used * np.log(best.cost / n_used) + 2 * gradients.shape[2]

    outcome = next(iter(values))
    status = np.where(best.on_bound, Status.ON_BOUND, Status.OK).astype(np.uint8)
    status[~(se[:, 0] <= _MAX_RELATIVE_ERROR * values[outcome])] = Status.NOT_IDENTIFIABLE
    status[values.get("vB", 0.0) > _MAX_VB] = Status.IMPLAUSIBLE
    status[~best.amplitudes[:, :n_tissue].any(axis=1) | (curves @ weights <= 0)] = Status.NO_SIGNAL
    status[~finite] = Status.NOT_FINITE
    lost = status >= Status.NO_SIGNAL
    # The rate of a term without amplitude is arbitrary, and so is whatever depends on it.
    empty = best.amplitudes[:, None, : model.n_rates] == 0
    unknown = lost[:, None] | (empty & (np.abs(gradients[..., n_terms:]) > 1e-9)).any(axis=2)
    return Fit(
        {name: np.where(unknown[:, i], np.nan, values[name]) for i, name in enumerate(values)},
        status,
        {name: np.where(unknown[:, i], np.nan, se[:, i]) for i, name in enumerate(values)},
        np.where(lost[:, None], np.nan, curve) if fitted else None,
        {"AIC": np.where(lost, np.nan, aic)} if fitted else {},
    )


def _with_gradients(
    function: Callable[[Array], dict[str, Array]], free: Array
) -> tuple[dict[str, Array], Array]:
    """Values and, by complex steps, ``(n_curves, n_values, n_free)`` gradients."""
    step = 1e-30
    moved = function(free[:, None] + 1j * step * np.eye(len(free))[..., None])
    return function(free), np.stack([v.imag.T / step for v in moved.values()], axis=1)


def _standard_errors(
    frames: Frames, best: Solution, gradients: Array, weights: Array, residuals: Array, curve: Array
) -> Array:
    """``(n_curves, n_values)``, by linearising the fit; a term without amplitude is left out."""
    n_terms, n_rates = best.amplitudes.shape[1], best.rates.shape[1]
    amplitude = best.amplitudes[:, :n_rates]
    scale = np.hstack([np.ones_like(best.amplitudes), amplitude])
    scale[:, :n_rates] = amplitude > 0
    jacobian = best.terms * scale[..., None]
    weighted = jacobian * weights
    normal = weighted @ jacobian.swapaxes(1, 2)
    diagonal = np.einsum("cii->ci", normal)
    diagonal[:] = np.where(diagonal > 0, diagonal * (1 + 1e-12), 1.0)
    influence = np.linalg.inv(normal) @ weighted
    level = np.maximum(curve, 0)
    variance = (level + 0.1 * level.mean(axis=1, keepdims=True)) / frames.weights("counts")
    used = weights > 0
    dof = used.sum() - (scale > 0).sum(axis=1)
    noise = (residuals**2 / variance) @ used / dof
    return np.sqrt(noise[:, None] * ((gradients @ influence) ** 2 @ variance[..., None])[..., 0])
