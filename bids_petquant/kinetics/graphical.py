"""The linearised fits that reference-tissue and plasma-input models share.

Each takes ``(..., n_frames)`` curves and a function `name` that turns its coefficients into the
model's parameters. Other keywords (`guide`, `blood`, `errors`, `fitted`) go to `fit_curves`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.curves import Naming, Solution, fit_curves, fitted_frames, influence
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames, Weights
from bids_petquant.kinetics.lines import least_squares_lines, york_lines

MIN_POINTS = 3
"""Two points fit any line, and so cannot show that it is one."""

MAX_EXTRAPOLATION = 10.0
"""A distribution volume (or ratio) over this many times the ratio of the areas under the tissue
and input curves has run away: the scan would have seen under a tenth of the tissue's response."""

EXACT = 1e-12
"""A sum of squares that is this small beside its total is rounding error in float32 curves."""


def logan_plot(
    frames: Frames,
    tacs: ArrayLike,
    numerator: Array,
    name: Naming,
    *,
    t_star: float,
    weights: Weights = "uniform",
    regression: str = "lsc",
    **keywords: Any,
) -> Fit:
    """Fit ``∫C / C = slope * numerator / C + intercept`` from `t_star` on.

    ``regression="lsc"`` is the least-squares cubic of Shigwedha et al. (2020), with its own
    weights (their equation 6), and ``"ols"`` is ordinary least squares. A frame that is exactly
    zero has no point on the plot and is left out; negative frames stay in.
    """
    if regression not in ("lsc", "ols"):
        raise UsageError(f"unknown regression {regression!r}; choose lsc or ols")
    all_weights, info = fitted_frames(frames, t_star, weights, MIN_POINTS)
    late = np.flatnonzero(all_weights)
    if regression == "lsc":
        all_weights = (all_weights > 0).astype(float)
        info = {"TStar": info["TStar"], "FramesUsed": info["FramesUsed"], "Weights": "relative"}
    integral, x_top, w = frames.integration_matrix[late], numerator[late, None], all_weights[late]

    def solve(block: Array) -> Solution:
        area, inverse = integral @ block, 1 / block[late]
        x, y = x_top * inverse, area * inverse
        lines = least_squares_lines(x, y, w)
        line, r, n_points = lines[:2], lines[2], lines[3]
        if regression == "lsc":
            line = _least_squares_cubic(x, y, line, r)
        slope, intercept = line
        status = plausibility(slope, area[-1] / x_top[-1])
        status[np.isnan(slope)] = Status.NOT_CONVERGED
        status[n_points < MIN_POINTS] = Status.NO_SIGNAL

        def gradient(smooth: Array) -> Array:
            level = smooth[late]
            if regression == "lsc":
                spread = 2 * np.abs(slope * x_top * area) * np.maximum(1 - r, EXACT)
                point_weights = 1 / ((intercept * level) ** 2 + spread)
            else:
                point_weights = w[:, None] / level**2
            # The plot's equation times C is linear in the frames: ∫C - intercept C = slope x_top.
            by_point = influence([x_top, level], point_weights)
            by_frame = integral.T @ by_point
            by_frame[:, late] -= intercept * by_point
            return by_frame

        def curves() -> Array:
            through_origin = np.abs(intercept) < np.sqrt(EXACT) * frames.end[-1]
            level = np.where(through_origin, block[late], (area - slope * x_top) / intercept)
            return _in_frames(level, late, len(frames))

        def bias(variance: Array) -> Array:
            return np.nan_to_num(line - _least_squares_cubic(x, y, line, r))

        return Solution(line, status, gradient, curves, bias if regression == "ols" else None)

    info |= {"Regression": regression.upper(), "PlotIntegral": numerator.tolist()}
    return fit_curves(frames, tacs, solve, name, weights=all_weights, info=info, **keywords)


def patlak_plot(
    frames: Frames,
    tacs: ArrayLike,
    curve: Array,
    integral: Array,
    name: Naming,
    *,
    t_star: float,
    weights: Weights = "uniform",
    **keywords: Any,
) -> Fit:
    """Fit ``C / curve = slope * integral / curve + intercept`` from `t_star` on."""
    w, info = fitted_frames(frames, t_star, weights, MIN_POINTS)
    # Until the tracer arrives the plot has no points.
    late = np.flatnonzero((w > 0) & (curve > 0))
    if len(late) < MIN_POINTS:
        raise DataError(
            f"the input curve is above zero in only {len(late)} frames past t* = {t_star:g} min; "
            "check it, or give an earlier --t-star"
        )
    info |= {
        "FramesUsed": late.tolist(),
        "PlotIntegral": integral.tolist(),
        "PlotInput": curve.tolist(),
    }
    design = np.stack([integral[late], curve[late]], axis=1)
    root = np.zeros(len(frames))
    root[late] = np.sqrt(w[late]) / curve[late]
    estimator = np.zeros((2, len(frames)))
    estimator[:, late] = np.linalg.pinv(design * root[late, None]) * root[late]

    def solve(block: Array) -> Solution:
        line = estimator @ block
        return Solution(
            line,
            Status.OK,
            lambda smooth: estimator[:, :, None],
            lambda: _in_frames(design @ line, late, len(frames)),
        )

    return fit_curves(frames, tacs, solve, name, weights=root**2, info=info, **keywords)


def multilinear(
    frames: Frames,
    tacs: ArrayLike,
    columns: Sequence[Array],
    name: Naming,
    *,
    t_star: float,
    weights: Weights = "counts",
    **keywords: Any,
) -> Fit:
    """Fit ``C = Σ c[k] * columns[k] + c[-1] * ∫C`` from `t_star` on (Ichise et al. 2002, 2003).

    ``columns[0]`` is the input's integral, so ``-c[0] / c[-1]`` is the distribution volume or its
    ratio. If ``∫C`` is itself a sum of the columns, as for MRTM1 on the reference curve, only that
    ratio is defined: ``c[-1]`` is then vanishingly small and the status is `NOT_IDENTIFIABLE`.
    """
    w, info = fitted_frames(frames, t_star, weights, len(columns) + 2)
    late = np.flatnonzero(w)
    root = np.sqrt(w[late, None])
    design = np.stack(columns, axis=1)[late]
    inverse = np.linalg.pinv(root * design)
    select, integral = root * np.eye(len(frames))[late], root * frames.integration_matrix[late]
    # Projecting the fixed columns out of ∫C leaves one unknown for each curve.
    remainder = integral - (root * design) @ inverse @ integral
    p = len(columns)
    operator = np.concatenate([inverse @ select, inverse @ integral, integral[-1:] / root[-1]])
    rows = slice(late[0], None) if len(late) == len(frames) - late[0] else late

    def solve(block: Array) -> Solution:
        z, products = remainder @ block, operator @ block
        of_curve, of_integral, area = products[:p], products[p:-1], products[-1]
        zz = np.einsum("fm,fm->m", z, z)
        last = np.einsum("f,fm,fm->m", root[:, 0], z, block[rows]) / zz
        coefficients = np.concatenate([of_curve - last * of_integral, last[None]])
        collinear = np.flatnonzero(zz <= EXACT * w[late[-1]] * area**2)
        coefficients[:-1, collinear] = of_curve[:, collinear]
        coefficients[0, collinear] = EXACT * of_integral[0, collinear]
        coefficients[-1, collinear] = -EXACT
        status = plausibility(-coefficients[0] / coefficients[-1], area / design[-1, 0])
        status[collinear] = Status.NOT_IDENTIFIABLE

        def gradient(smooth: Array) -> Array:
            of_last = z / zz
            of_fixed = inverse[:, :, None] - of_integral[:, None] * of_last
            by_point = np.concatenate([of_fixed, of_last[None]])
            by_frame = select.T @ by_point - last * (integral.T @ by_point)
            by_frame[..., collinear] = 0
            return by_frame

        def curves() -> Array:
            level = design @ coefficients[:-1] + coefficients[-1] * (integral @ block) / root
            return _in_frames(level, late, len(frames))

        def bias(variance: Array) -> Array:
            # Each frame's noise enters ∫C as well as the residual, and the two are correlated.
            shared = np.array([(remainder * part).sum(axis=0) for part in (select, integral)])
            with_curve, with_integral = shared @ variance
            shift = (with_curve - last * with_integral) / zz
            shift[collinear] = 0
            return np.concatenate([-of_integral * shift, shift[None]])

        return Solution(coefficients, status, gradient, curves, bias)

    return fit_curves(frames, tacs, solve, name, weights=w, info=info, **keywords)


def plausibility(volume: Array, area_ratio: Array) -> Array:
    """`OK`, or `IMPLAUSIBLE` where a distribution volume is negative or has run away."""
    plausible = (volume >= 0) & (volume <= MAX_EXTRAPOLATION * area_ratio)
    return np.where(plausible, np.uint8(Status.OK), np.uint8(Status.IMPLAUSIBLE))


def _least_squares_cubic(x: Array, y: Array, line: Array, r: Array) -> Array:
    """``(2, m)`` lines, iterated from the ordinary `line`, with errors relative to x and y."""
    # On a straight plot York's weights are singular, and every regression agrees.
    bent = r < 1 - EXACT
    return np.where(bent, york_lines(x, y, x, y, r, np.where(bent, line[0], np.nan)), line)


def _in_frames(values: Array, rows: Array, n_frames: int) -> Array:
    curves = np.full((n_frames, values.shape[1]), np.nan)
    curves[rows] = values
    return curves
