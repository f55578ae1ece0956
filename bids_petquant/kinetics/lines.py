"""Straight lines through many small sets of points, vectorised across the sets.

Points are C-ordered float64 arrays of shape ``(n_points, n_sets)``.
"""

import numpy as np

from bids_petquant.kinetics.compiled import kernel
from bids_petquant.kinetics.fit import Array

TILE = 128
"""Sets worked on together: a whole number of vectors that stays in the first-level cache."""

TOLERANCE = 1e-10
"""The relative change of slope at which York's iteration stops (Shigwedha et al. 2020)."""

NEAR = 3e-3
"""Below this relative step the iteration is linear, so a secant finds its own fixed point."""

PLAIN_ITERATIONS = 200
"""An iteration that has not settled by now is cycling, and is damped from here on."""

MAX_ITERATIONS = 400


@kernel
def least_squares_lines(x: Array, y: Array, weights: Array) -> Array:
    """Weighted least squares of `y` on `x`, leaving out points whose `x` is not finite.

    Returns
    -------
    (4, n_sets): slope, intercept, coefficient of determination, number of points used
    """
    n_points, n_sets = x.shape
    result = np.empty((4, n_sets))
    sums = np.empty((7, TILE))
    for first in range(0, n_sets, TILE):
        size = min(TILE, n_sets - first)
        for k in range(7):
            for s in range(TILE):
                sums[k, s] = 0.0
        for i in range(n_points):
            xs, ys, weight = x[i, first:], y[i, first:], weights[i]
            for s in range(size):
                x_s, y_s = xs[s], ys[s]
                used = abs(x_s) < np.inf
                sums[0, s] += weight if used else 0.0
                sums[1, s] += weight * x_s if used else 0.0
                sums[2, s] += weight * y_s if used else 0.0
                sums[3, s] += 1.0 if used else 0.0
        for s in range(size):
            sums[1, s] /= sums[0, s]
            sums[2, s] /= sums[0, s]
        for i in range(n_points):
            xs, ys, weight = x[i, first:], y[i, first:], weights[i]
            for s in range(size):
                u, v = xs[s] - sums[1, s], ys[s] - sums[2, s]
                used = abs(u) < np.inf
                sums[4, s] += weight * u * u if used else 0.0
                sums[5, s] += weight * u * v if used else 0.0
                sums[6, s] += weight * v * v if used else 0.0
        for s in range(size):
            slope = sums[5, s] / sums[4, s]
            result[0, first + s] = slope
            result[1, first + s] = sums[2, s] - slope * sums[1, s]
            result[2, first + s] = slope * sums[5, s] / sums[6, s]
            result[3, first + s] = sums[3, s]
    return result


@kernel
def york_lines(x: Array, y: Array, sd_x: Array, sd_y: Array, r: Array, start: Array) -> Array:
    """The least-squares cubic: lines through points with correlated errors in both variables.

    Equations 3 to 5 of Shigwedha et al. (2020), who follow York, iterated from the slopes `start`.
    The signs of `sd_x` and `sd_y` are ignored; `r` is each set's correlation of errors. Points
    whose `x` is not finite are left out.

    Returns
    -------
    (2, n_sets): slope and intercept, NaN where the iteration does not converge
    """
    n_points, n_sets = x.shape
    result = np.empty((2, n_sets))
    # For each point: x, y, their variances and covariance, and York's weight W.
    points = np.empty((n_points, 6, TILE))
    # For each set: the slope, the last slope and step, the damping, the iterations and its index.
    state = np.empty((6, TILE))
    sums = np.empty((6, TILE))
    active = waiting = 0
    while active or waiting < n_sets:
        # Sets that have finished give their places to the next, so the vectors stay full.
        size = min(TILE - active, n_sets - waiting)
        for i in range(n_points):
            for s in range(size):
                # Unsigned indices need no check for wrapping, which would stop vectorisation.
                j, to = np.uint64(waiting + s), np.uint64(active + s)
                used = abs(x[i, j]) < np.inf
                points[i, 0, to] = x[i, j] if used else 0.0
                points[i, 1, to] = y[i, j] if used else 0.0
                points[i, 2, to] = sd_x[i, j] ** 2 if used else 0.0
                points[i, 3, to] = sd_y[i, j] ** 2 if used else 1e100
                points[i, 4, to] = r[j] * abs(sd_x[i, j] * sd_y[i, j]) if used else 0.0
        for s in range(size):
            state[0, active + s] = start[waiting + s]
            state[1, active + s] = state[2, active + s] = np.nan
            state[3, active + s] = 1.0
            state[4, active + s] = 0.0
            state[5, active + s] = waiting + s
        active += size
        waiting += size

        for k in range(5):
            for s in range(TILE):
                sums[k, s] = 0.0
        for i in range(n_points):
            for s in range(active):
                a = state[0, s]
                w = 1 / (a * (a * points[i, 2, s] - 2 * points[i, 4, s]) + points[i, 3, s])
                points[i, 5, s] = w
                sums[0, s] += w
                sums[1, s] += w * points[i, 0, s]
                sums[2, s] += w * points[i, 1, s]
        for s in range(active):
            sums[1, s] /= sums[0, s]
            sums[2, s] /= sums[0, s]
        for i in range(n_points):
            for s in range(active):
                a, w, cov = state[0, s], points[i, 5, s], points[i, 4, s]
                u, v = points[i, 0, s] - sums[1, s], points[i, 1, s] - sums[2, s]
                wb = w * w * (u * (points[i, 3, s] - a * cov) + v * (a * points[i, 2, s] - cov))
                sums[3, s] += wb * v
                sums[4, s] += wb * u

        for s in range(active):
            a, last_step, count = state[0, s], state[2, s], state[4, s]
            step = sums[3, s] / sums[4, s] - a
            secant = (a - state[1, s]) / (last_step - step)
            late = count > PLAIN_ITERATIONS
            damping = state[3, s] * (0.5 if late & (step * last_step < 0) else 1.0)
            # The secant's factor is above a half only where the plain iteration converges.
            near = (abs(last_step) < NEAR * abs(a)) & (secant > (0.0 if late else 0.5))
            near &= abs(secant * step) < NEAR * abs(a)
            converged = abs(step) <= TOLERANCE * abs(a)
            lost = (count > MAX_ITERATIONS) | (not abs(step) < np.inf)
            sums[5, s] = 1.0 if converged | lost else 0.0
            state[0, s] = np.nan if lost else a + step * (secant if near else damping)
            state[1, s], state[2, s], state[3, s], state[4, s] = a, step, damping, count + 1

        for s in range(active - 1, -1, -1):
            if sums[5, s]:
                result[0, int(state[5, s])] = state[0, s]
                result[1, int(state[5, s])] = sums[2, s] - state[0, s] * sums[1, s]
                active -= 1
                for k in range(6):
                    state[k, s] = state[k, active]
                for i in range(n_points):
                    for k in range(5):
                        points[i, k, s] = points[i, k, active]
    return result
