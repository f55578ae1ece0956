"""Least squares with one non-linear rate, by basis functions (Gunn et al. 1997).

The best of a grid of rates is refined by interpolating between the basis functions, which are
smooth in the rate's logarithm. That gives the true optimum, to about one part in 10^5.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.curves import Solution, influence
from bids_petquant.kinetics.fit import Array, Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.graphical import EXACT, plausibility

N_BASES = 96
"""Rates about 8% apart."""

SLOWEST = 0.2
"""The slowest washout rate times the scan's length: anything slower looks irreversible."""

FASTEST = 3.0
"""The fastest washout rate, per minute: several times what blood flow can carry away."""

_NODES = np.arange(-2, 3)
_TO_POLYNOMIAL = np.linalg.inv(np.vander(_NODES, increasing=True))


class Bases(NamedTuple):
    """The reference curve convolved with ``exp(-rate * t)``, averaged over each frame."""

    rates: Array
    """``(N_BASES,)`` per minute, evenly spaced in their logarithm."""
    curves: Array
    """``(N_BASES, n_frames)``."""
    slopes: Array
    """The derivatives of `curves` by the rate."""


def convolved_reference(frames: Frames, reference: Array) -> Bases:
    """The basis functions over every washout rate that the scan can measure."""
    rates = np.geomspace(min(SLOWEST / frames.end[-1], FASTEST / 10), FASTEST, N_BASES)
    return Bases(rates, *FramedCurve.of(frames, *frames.interpolate(reference)).convolve(rates))


def basis_solver(
    frames: Frames,
    reference: Array,
    weights: Array,
    bases: Bases,
    volume_ratio: Callable[[Array], Array],
    *,
    with_reference: bool,
) -> Callable[[Array], Solution]:
    """A solver for ``C = amplitude * basis(rate) [+ R1 * reference]``.

    Its coefficients are ``(amplitude, rate[, R1])``, and `volume_ratio` turns them into the DVR.
    """
    on_reference = weights * reference / (weights @ reference**2) * with_reference
    overlap = bases.curves @ on_reference
    remainder = bases.curves - overlap[:, None] * reference
    norm = np.sqrt(remainder**2 @ weights)
    projector = (remainder * weights / norm[:, None]).T
    area_ratio = frames.duration / (frames.duration @ reference)

    def solve(block: Array) -> Solution:
        projections = block.T @ projector
        nodes, position = _peaks(projections, signed=with_reference)
        shares = _TO_POLYNOMIAL.T @ np.vander(position - nodes[2], len(_NODES), increasing=True).T

        def at_peak(table: Array) -> Array:
            return np.einsum("km,km...->...m", shares, table[nodes])

        height = np.einsum("km,km->m", shares, projections[np.arange(len(position)), nodes])
        amplitude = height * np.exp(-at_peak(np.log(norm)))
        rate = bases.rates[0] * (bases.rates[1] / bases.rates[0]) ** position
        direct = on_reference @ block
        r1 = direct - amplitude * at_peak(overlap)
        coefficients = np.array([amplitude, rate, r1][: 2 + with_reference])

        ratio, seen = volume_ratio(coefficients), area_ratio @ block
        status = plausibility(ratio, seen)
        # At the slowest rate it is the bound, not the data, that stops a large value from growing.
        status[(position <= 0) & (ratio > 2 * seen)] = Status.IMPLAUSIBLE
        on_bound = (position <= 0) | (position >= N_BASES - 1)
        status[on_bound & (status == Status.OK)] = Status.ON_BOUND
        alike = height**2 <= EXACT * direct**2 * (weights @ reference**2)
        status[alike] = Status.NOT_IDENTIFIABLE

        def gradient(smooth: Array) -> Array:
            columns = [at_peak(bases.curves), amplitude * at_peak(bases.slopes), reference[:, None]]
            return np.where(alike, 0, influence(columns[: len(coefficients)], weights[:, None]))

        def curves() -> Array:
            return amplitude * at_peak(bases.curves) + r1 * reference[:, None]

        return Solution(coefficients, status, gradient, curves)

    return solve


def _peaks(projections: Array, signed: bool) -> tuple[Array, Array]:
    """Where each row peaks, by Newton's method on the quartic through its five best bases.

    Returns the ``(5, m)`` indices of those bases, and the peaks' ``(m,)`` fractional indices.
    """
    rows = np.arange(len(projections))
    best = (np.abs(projections) if signed else projections).argmax(axis=1)
    centre = np.clip(best, 2, N_BASES - 3)
    nodes = centre + _NODES[:, None]
    values = projections[rows, nodes] * np.sign(projections[rows, best])
    _, a, b, c, d = _TO_POLYNOMIAL @ values
    x = (best - centre).astype(float)
    low, high = np.maximum(x - 1, -2), np.minimum(x + 1, 2)
    for _ in range(3):
        slope, bend = a + x * (2 * b + x * (3 * c + x * 4 * d)), 2 * b + x * (6 * c + x * 12 * d)
        x = np.clip(np.where(bend < 0, x - slope / bend, x), low, high)
    return nodes, centre + x
