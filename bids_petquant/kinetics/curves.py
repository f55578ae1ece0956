"""Runs a model over any number of curves: blocks, threads, statuses and standard errors."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.core.threads import map_chunks, single_threaded_blas
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.noise import NoiseModel

BLOCK = 8192
"""Curves fitted at once: enough to hide Python's overhead, few enough to stay in the cache."""

Naming = Callable[[Array], dict[str, Array]]
"""From ``(p, m)`` coefficients to named ``(m,)`` parameters, by plain arithmetic."""


class Blood(NamedTuple):
    """Blood in the tissue, to be removed as ``(C - fraction * curve) / (1 - fraction)``."""

    fraction: float
    curve: Array
    """``(n_frames,)`` whole blood."""


class Solution(NamedTuple):
    """A model's answer for a block of ``m`` curves. The functions are called only if needed."""

    coefficients: Array
    """``(p, m)``."""
    status: Array | Status
    gradient: Callable[[Array], Array]
    """From the smoothed curves to ``(p, n_frames, m or 1)``: each coefficient by each frame."""
    curves: Callable[[], Array]
    """``(n_frames, m)`` model curves, NaN in frames that are not described."""
    bias: Callable[[Array], Array] | None = None
    """From each frame's variance to the ``(p, m)`` shift of the coefficients by noise. Where
    it rivals the scatter it belongs in the error, or intervals would miss the noise-free value."""
    variance: Callable[[], Array] | None = None
    """``(n_frames, m)`` noise, for a model that measures it better than `NoiseModel` does."""


def frame_values(frames: Frames, values: ArrayLike, what: str) -> Array:
    """Check that an input curve has a finite value in each frame, and some activity."""
    values = np.asarray(values, float)
    if values.shape != (len(frames),):
        raise UsageError(f"the {what} has shape {values.shape}, but there are {len(frames)} frames")
    if not np.isfinite(values).all() or values @ frames.duration <= 0:
        raise DataError(f"the {what} must be finite and hold some activity")
    return values


def fitted_frames(
    frames: Frames, t_star: float | None, weights: Weights, at_least: int
) -> tuple[Array, dict[str, Any]]:
    """The weight of each frame, zero before `t_star`, and the record of both for a sidecar."""
    if t_star is not None and not t_star >= 0:
        raise UsageError(f"--t-star must be zero or more minutes, not {t_star}")
    values = frames.weights(weights) * (frames.past(t_star, at_least) if t_star else 1)
    used = np.flatnonzero(values)
    if len(used) < at_least:
        raise DataError(f"the fit needs {at_least} frames with a weight, and there are {len(used)}")
    info = {
        "FramesUsed": used.tolist(),
        "Weights": weights if isinstance(weights, str) else "given",
        "FrameWeights": values.tolist(),
    }
    return values, info if t_star is None else {"TStar": float(t_star), **info}


def fit_curves(
    frames: Frames,
    tacs: ArrayLike,
    solve: Callable[[Array], Solution],
    name: Naming,
    *,
    weights: Array,
    info: dict[str, Any],
    guide: Array | None = None,
    blood: Blood | None = None,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Fit ``(..., n_frames)`` curves block by block, never copying them all.

    Parameters
    ----------
    solve
        Fits a C-ordered float64 block of shape ``(n_frames, m)``.
    weights : (n_frames,)
        For the measures of quality.
    guide : (n_frames,), optional
        The reference curve; see `NoiseModel`.
    """
    tacs = np.asarray(tacs)
    if tacs.shape[-1:] != (len(frames),):
        raise UsageError(f"curves of shape {tacs.shape} must end in the {len(frames)} frames")
    if blood is not None:
        if not 0 <= blood.fraction < 1:
            raise UsageError(f"--vb must be at least 0 and below 1, not {blood.fraction}")
        info = {
            **info,
            "BloodVolumeFraction": float(blood.fraction),
            "BloodCurve": blood.curve.tolist(),
        }
    order: Any = "F" if np.isfortran(tacs) else "C"
    table = tacs.reshape(-1, len(frames), order=order)
    noise = NoiseModel(frames, guide) if errors else None

    @np.errstate(all="ignore")
    def fit_block(rows: slice) -> dict[str, dict[str, Array]]:
        block = np.array(table[rows].T, dtype=float, order="C")
        if blood is not None:
            block -= blood.fraction * blood.curve[:, None]
            block /= 1 - blood.fraction
        solution = solve(block)
        status = _status(solution, frames.duration @ block)
        results = {"parameters": name(solution.coefficients)}
        if noise is not None:
            results["se"] = _standard_errors(solution, name, *noise.split(block))
        if fitted:
            curves = solution.curves()
            results["fitted"] = {"": curves}
            results["quality"] = _quality(block, curves, weights, len(solution.coefficients))
            if blood is not None:
                curves[:] = curves * (1 - blood.fraction) + blood.fraction * blood.curve[:, None]
        failed = np.flatnonzero(status >= Status.NO_SIGNAL)
        for group in results.values():
            for values in group.values():
                values[..., failed] = np.nan
        return {**results, "status": {"": status}}

    with single_threaded_blas() if len(table) > BLOCK else nullcontext():
        blocks = map_chunks(fit_block, len(table), BLOCK) or [fit_block(slice(0))]

    def gather(group: str) -> dict[str, Array]:
        joined = {
            key: np.concatenate([block[group][key] for block in blocks], axis=-1).T
            for key in blocks[0].get(group, ())
        }
        shape = tacs.shape[:-1]
        return {key: v.reshape(shape + v.shape[1:], order=order) for key, v in joined.items()}

    return Fit(
        gather("parameters"),
        gather("status")[""],
        se=gather("se"),
        fitted=gather("fitted").get(""),
        quality=gather("quality"),
        info=info,
    )


def influence(columns: Sequence[Array], weights: Array) -> Array:
    """``(p, n, m)``: how each of n responses moves each coefficient of m weighted regressions.

    The p `columns` and the `weights` broadcast to ``(n, m)``.
    """
    design = np.array(np.broadcast_arrays(*columns))
    result = design * weights
    normal = np.einsum("pfm,qfm->pqm", result, design)
    # Gauss-Jordan elimination on all the normal equations at once; they need no pivoting.
    for k in range(len(design)):
        result[k] /= normal[k, k]
        normal[k] = normal[k] / normal[k, k]
        for j in range(len(design)):
            if j != k:
                result[j] -= normal[j, k] * result[k]
                normal[j] -= normal[j, k] * normal[k]
    return result


def _status(solution: Solution, area: Array) -> Array:
    status = np.full(area.shape, solution.status, np.uint8)
    status[(status == Status.OK) & ~np.isfinite(solution.coefficients[0])] = Status.IMPLAUSIBLE
    status[area <= 0] = Status.NO_SIGNAL
    status[~np.isfinite(area)] = Status.NOT_FINITE
    return status


def _standard_errors(
    solution: Solution, name: Naming, smooth: Array, variance: Array
) -> dict[str, Array]:
    """Carry the variance of each frame to the coefficients, and on to the named parameters."""
    if solution.variance is not None:
        variance = solution.variance()
    gradient = np.broadcast_to(
        solution.gradient(smooth), (len(solution.coefficients), *variance.shape)
    )
    covariance = np.einsum("pfm,qfm->pqm", gradient * variance, gradient)
    if solution.bias is not None:
        bias = solution.bias(variance)
        covariance += bias * bias[:, None]
    # A complex step differentiates plain arithmetic exactly, whatever the scale.
    step = 1e-100
    nudged = [
        name(solution.coefficients + 1j * step * unit[:, None]) for unit in np.eye(len(gradient))
    ]
    errors = {}
    for key in nudged[0]:
        slopes = np.array([values[key].imag for values in nudged]) / step
        errors[key] = np.sqrt(np.abs(np.einsum("pm,pqm,qm->m", slopes, covariance, slopes)))
    return errors


def _quality(block: Array, curves: Array, weights: Array, n_parameters: int) -> dict[str, Array]:
    """Akaike's criterion, and the weighted RMS residual as a share of the mean activity."""
    used = weights > 0
    share = weights[used] / weights.sum()
    mean_square = share @ (block[used] - curves[used]) ** 2
    floor = np.finfo(float).tiny
    return {
        "AIC": used.sum() * np.log(np.maximum(mean_square, floor)) + 2 * n_parameters,
        "residual": np.sqrt(mean_square) / (share @ np.abs(block[used])),
    }
