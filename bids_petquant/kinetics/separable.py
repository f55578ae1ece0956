"""Least squares for a non-negative sum of up to three terms, some with a rate to be found.

Compartment models and sums of exponentials are of this kind. Amplitudes are solved exactly for
any rates (variable projection), so only rates
are searched: first over a whole grid, then by Levenberg-Marquardt from the best node in each part
of it. Terms are interpolated in a table, so a fit costs the same however finely blood was sampled.
"""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bids_petquant.kinetics.compiled import kernel
from bids_petquant.kinetics.fit import Array

Row = int | np.int64
"""Constant rows are passed as ``np.int64``, or numba would compile a kernel for each."""
Triple = tuple[float, float, float]
Gram = tuple[float, float, float, float, float, float]
"""The upper triangle of a symmetric 3 x 3 matrix, by rows."""

_NODES = 43
"""Enough for cubic interpolation between the nodes to be right to about one part in 10^6."""
_KNEE = 0.01
"""Nodes are even in log(rate + this): over a scan, a term is nearly linear in slower rates."""
_SEARCH = {1: (2, 1), 2: (1, 3), 3: (3, 2)}
"""For each number of rates: the stride over the nodes, and the parts of each rate's range."""
_TOLERANCE = 1e-9
_MAX_STEPS = 200
_LONGEST_STEP = 4.0


class RateGrid(NamedTuple):
    """The range of a rate, per minute. Positions in it count the nodes of a table."""

    slowest: float
    fastest: float

    @property
    def step(self) -> float:
        return float(np.log((self.fastest + _KNEE) / (self.slowest + _KNEE))) / (_NODES - 1)

    @property
    def nodes(self) -> Array:
        return self.rate(np.arange(_NODES))

    def rate(self, position: Array) -> Array:
        return self.slowest + (self.slowest + _KNEE) * np.expm1(self.step * position)

    def per_position(self, rate: Array) -> Array:
        """How fast the rate grows with the position."""
        return (rate + _KNEE) * self.step


class Terms(NamedTuple):
    """The terms of a sum: `n_rates` taken from a table, and then the `fixed` ones."""

    grid: RateGrid
    values: Array
    """``(n_nodes, n)``: the term at each of `grid.nodes`."""
    slopes: Array
    """Its derivative in the rate."""
    n_rates: int
    fixed: Array
    """``(n_fixed, n)``."""


class Sums(NamedTuple):
    """The best sum for each curve."""

    amplitudes: Array
    """``(n_curves, n_terms)``."""
    rates: Array
    """``(n_curves, n_rates)``, in no set order."""
    on_bound: Array
    """``(n_curves,)``: whether an amplitude is zero or a rate is at an end of its range."""
    cost: Array
    """``(n_curves,)``: the weighted sum of squared residuals."""
    terms: Array
    """``(n_curves, n_terms + n_rates, n)``: each term at unit amplitude, then slopes in rate."""


def fit_terms(terms: Terms, curves: Array, weights: Array) -> Sums:
    """Minimise the weighted squared residuals of ``(n_curves, n)`` finite curves."""
    grid, n_rates, n_terms = terms.grid, terms.n_rates, terms.n_rates + len(terms.fixed)
    curves, weights = (np.array(a, float, order="C") for a in (curves, weights))
    table = np.concatenate([terms.values, terms.fixed, np.zeros((3, len(weights)))])
    slopes = terms.slopes * grid.per_position(grid.nodes)[:, None]
    starts, parts = _starts(n_rates)
    results = np.empty((len(curves), 7))
    rows = np.zeros((len(curves), 6, len(weights)))
    weighted = table * weights
    gram, moments = weighted @ table.T, curves @ weighted.T
    chosen = _search(gram, moments, starts, parts, n_terms)
    _refine(table, slopes, curves, weights, chosen, n_rates, n_terms, results, rows)
    amplitudes, positions = results[:, :n_terms], results[:, 3 : 3 + n_rates]
    rates = grid.rate(positions)
    rows[:, n_terms : n_terms + n_rates] = (
        rows[:, 3 : 3 + n_rates] / grid.per_position(rates)[..., None]
    )
    at_end = (positions <= 0) | (positions >= _NODES - 1)
    on_bound = (amplitudes == 0).any(axis=1) | at_end.any(axis=1)
    return Sums(amplitudes, rates, on_bound, results[:, 6], rows[:, : n_terms + n_rates])


@cache
def _starts(n_rates: int) -> tuple[Array, Array]:
    """The three rows of the table for each point of the search, and the part that it lies in."""
    stride, n_parts = _SEARCH[n_rates]
    nodes = np.array(list(combinations(range(0, _NODES, stride), n_rates)))
    parts = np.unique(nodes * n_parts // _NODES, axis=0, return_inverse=True)[1].ravel()
    others = np.tile(_NODES + np.arange(3 - n_rates), (len(nodes), 1))
    return np.concatenate([nodes, others], axis=1), parts


@kernel
def _solve(gram: Gram, moments: Triple, use: int) -> Triple:
    """Normal equations for the terms whose bit is set in `use`; a redundant term gets zero."""
    g00, g01, g02, g11, g12, g22 = gram
    i0 = 1 / g00 if use & 1 and g00 > 0 else 0.0
    l1, l2 = g01 * i0, g02 * i0
    d1, e = g11 - l1 * g01, g12 - l1 * g02
    i1 = 1 / d1 if use & 2 and d1 > 1e-11 * g11 else 0.0
    d2 = g22 - l2 * g02 - e * e * i1
    i2 = 1 / d2 if use & 4 and d2 > 1e-11 * g22 else 0.0
    q1 = moments[1] - l1 * moments[0]
    a2 = (moments[2] - l2 * moments[0] - e * i1 * q1) * i2
    a1 = (q1 - e * a2) * i1
    return (moments[0] - g01 * a1 - g02 * a2) * i0, a1, a2


@kernel
def _solve_non_negative(
    gram: Gram, moments: Triple, n_terms: int, to_beat: float
) -> tuple[Triple, float]:
    """The best amplitudes and the sum of squares that they explain, if that is over `to_beat`."""
    every = (1 << n_terms) - 1
    best, most = (0.0, 0.0, 0.0), 0.0
    for use in range(every, 0, -1):
        a = _solve(gram, moments, use)
        explained = a[0] * moments[0] + a[1] * moments[1] + a[2] * moments[2]
        if use == every and explained <= to_beat:
            break
        if explained > most and a[0] >= 0 and a[1] >= 0 and a[2] >= 0:
            best, most = a, explained
            if use == every:
                break
    return best, most


@kernel
def _search(gram: Array, moments: Array, starts: Array, parts: Array, n_terms: int) -> Array:
    """``(n_curves, n_parts, 3)``: the best of `starts` in each part."""
    chosen = np.empty((len(moments), parts[-1] + 1, 3))
    most = np.empty(parts[-1] + 1)
    for c in range(len(moments)):
        for part in range(len(most)):
            most[part] = -1.0
        for s in range(len(starts)):
            i, j, k, part = starts[s, 0], starts[s, 1], starts[s, 2], parts[s]
            g = (gram[i, i], gram[i, j], gram[i, k], gram[j, j], gram[j, k], gram[k, k])
            m = (moments[c, i], moments[c, j], moments[c, k])
            explained = _solve_non_negative(g, m, n_terms, most[part])[1]
            if explained > most[part]:
                most[part] = explained
                chosen[c, part, 0], chosen[c, part, 1], chosen[c, part, 2] = i, j, k
    return chosen


@kernel
def _products(rows: Array, first: Row, other: Row, weights: Array) -> tuple[Gram, Triple]:
    """Weighted products of three consecutive rows, with each other and with row `other`."""
    g00 = g01 = g02 = g11 = g12 = g22 = m0 = m1 = m2 = 0.0
    for f in range(len(weights)):
        a, b, c = rows[first, f], rows[first + 1, f], rows[first + 2, f]
        w, y = weights[f], rows[other, f]
        g00, g01, g02 = g00 + w * a * a, g01 + w * a * b, g02 + w * a * c
        g11, g12, g22 = g11 + w * b * b, g12 + w * b * c, g22 + w * c * c
        m0, m1, m2 = m0 + w * a * y, m1 + w * b * y, m2 + w * c * y
    return (g00, g01, g02, g11, g12, g22), (m0, m1, m2)


@kernel
def _remove(rows: Array, target: Row, amplitudes: Triple, weights: Array) -> float:
    """Subtract a sum of the first three rows from row `target`; return the squares left."""
    a, b, c = amplitudes
    left = 0.0
    for f in range(len(weights)):
        rows[target, f] -= a * rows[0, f] + b * rows[1, f] + c * rows[2, f]
        left += weights[f] * rows[target, f] * rows[target, f]
    return left


@kernel
def _interpolate(table: Array, slopes: Array, at: Triple, n_rates: int, rows: Array) -> None:
    """Fill rows 0 to 2 with the terms and rows 3 to 5 with their slopes, by cubic Hermite."""
    for j in range(3):
        node = min(int(at[j]), _NODES - 2)
        t = at[j] - node
        if j >= n_rates:
            for f in range(table.shape[1]):
                rows[j, f], rows[3 + j, f] = table[_NODES + j - n_rates, f], 0.0
            continue
        for f in range(table.shape[1]):
            s0, s1, rise = slopes[node, f], slopes[node + 1, f], table[node + 1, f] - table[node, f]
            square, cube = 3 * rise - 2 * s0 - s1, s0 + s1 - 2 * rise
            rows[j, f] = table[node, f] + t * (s0 + t * (square + t * cube))
            rows[3 + j, f] = s0 + t * (2 * square + 3 * t * cube)


@kernel
def _step(at: Triple, a: Triple, curvature: Gram, descent: Triple, damping: float) -> Triple:
    """A damped Gauss-Newton step for the rates that are free to move."""
    free, top = 0, _NODES - 1.0
    for j in range(3):
        held = (at[j] <= 0 and descent[j] < 0) or (at[j] >= top and descent[j] > 0)
        free += (a[j] > 0 and not held) << j
    h00, h01, h02, h11, h12, h22 = curvature
    more = 1 + damping
    d = _solve((h00 * more, h01, h02, h11 * more, h12, h22 * more), descent, free)
    d0 = d[0] / a[0] if d[0] else 0.0
    d1 = d[1] / a[1] if d[1] else 0.0
    d2 = d[2] / a[2] if d[2] else 0.0
    shrink = max(1.0, max(abs(d0), abs(d1), abs(d2)) * more / _LONGEST_STEP)
    return (
        min(max(at[0] + d0 / shrink, 0.0), top),
        min(max(at[1] + d1 / shrink, 0.0), top),
        min(max(at[2] + d2 / shrink, 0.0), top),
    )


@kernel
def _refine(
    table: Array,
    slopes: Array,
    curves: Array,
    weights: Array,
    starts: Array,
    n_rates: int,
    n_terms: int,
    results: Array,
    terms: Array,
) -> None:
    """Descend from each start; keep the best amplitudes, positions and cost, and their terms."""
    rows = np.empty((7, len(weights)))  # terms, slopes, residual
    for c in range(len(curves)):
        best = (0.0, 0.0, 0.0)
        results[c, 6] = np.inf
        for s in range(starts.shape[1]):
            at = trial = (starts[c, s, 0], starts[c, s, 1], starts[c, s, 2])
            cost, damping = np.inf, 1e-3
            for _ in range(_MAX_STEPS):
                _interpolate(table, slopes, trial, n_rates, rows)
                for f in range(len(weights)):
                    rows[6, f] = curves[c, f]
                gram, moments = _products(rows, np.int64(0), np.int64(6), weights)
                found = _solve_non_negative(gram, moments, n_terms, -1.0)[0]
                new = _remove(rows, np.int64(6), found, weights)
                settled = abs(cost - new) <= _TOLERANCE * new
                if new < cost or cost == np.inf:
                    at, a, cost, damping = trial, found, new, damping / 4
                    used = (a[0] > 0) + 2 * (a[1] > 0) + 4 * (a[2] > 0)
                    for j in range(3, 3 + n_rates):  # what amplitudes cannot make up for
                        shared = _solve(gram, _products(rows, np.int64(0), j, weights)[1], used)
                        _remove(rows, j, shared, weights)
                    curvature, descent = _products(rows, np.int64(3), np.int64(6), weights)
                else:
                    damping = max(damping * 10, 1e-2)
                if settled or damping > 1e6:
                    break
                trial = _step(at, a, curvature, descent, damping)
            if s == 0 or cost < results[c, 6]:
                best, results[c, 6] = at, cost
                for j in range(3):
                    results[c, j], results[c, 3 + j] = a[j], at[j]
        _interpolate(table, slopes, best, n_rates, terms[c])
