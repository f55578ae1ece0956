"""Exact frame means of a piecewise-linear curve convolved with decaying exponentials."""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics.compiled import kernel
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

_SERIES_BELOW = 0.25
"""Below this rate times step the closed forms cancel, and ten terms of the series are exact."""


class FramedCurve(NamedTuple):
    """A piecewise-linear curve with a knot at every frame edge. Kernels accept it as it is."""

    time: Array
    values: Array
    first: Array
    """The knot at which each frame starts."""
    last: Array
    duration: Array

    @classmethod
    def of(cls, frames: Frames, time: ArrayLike, values: ArrayLike) -> Self:
        """The curve through the knots: zero before the first, and level after the last."""
        time, values = np.asarray(time, float), np.asarray(values, float)
        start, end = np.maximum(frames.start, time[0]), np.maximum(frames.end, time[0])
        knots = np.unique(np.concatenate([time[time < end[-1]], start, end]))
        first, last = np.searchsorted(knots, start), np.searchsorted(knots, end)
        return cls(knots, np.interp(knots, time, values), first, last, frames.duration)

    def means(self) -> Array:
        """``(n_frames,)``: the mean of the curve itself over each frame."""
        areas = np.diff(self.time) * (self.values[1:] + self.values[:-1]) / 2
        total = np.append(0.0, np.cumsum(areas))
        return (total[self.last] - total[self.first]) / self.duration

    def convolve(self, rates: ArrayLike) -> tuple[Array, Array]:
        """Frame means of the curve convolved with ``exp(-rate * t)``, and their slopes in rate.

        Both have shape ``rates.shape + (n_frames,)``. Rate 0 gives the running integral.

        Examples
        --------
        >>> step = FramedCurve.of(Frames([0, 2], [2, 2]), [0, 4], [1, 1])
        >>> step.convolve(0.0)[0]
        array([1., 3.])
        """
        rates = np.asarray(rates, float)
        means, slopes = np.empty((2, rates.size, len(self.duration)))
        convolve_into(self, rates.flatten(), means, slopes)
        shape = (*rates.shape, len(self.duration))
        return means.reshape(shape), slopes.reshape(shape)


@kernel
def _phi(x: float) -> tuple[float, float, float, float, float]:
    """``exp(-x)`` and the functions phi_1 to phi_4 of exponential integrators, at ``-x``."""
    if abs(x) < _SERIES_BELOW:
        series = 1.0
        for k in range(14, 4, -1):
            series = 1 - x * series / k
        p4 = series / 24
        p3 = 1 / 6 - x * p4
        p2 = 1 / 2 - x * p3
        p1 = 1 - x * p2
        return 1 - x * p1, p1, p2, p3, p4
    p0 = math.exp(-x)
    p1 = (1 - p0) / x
    p2 = (1 - p1) / x
    p3 = (1 / 2 - p2) / x
    return p0, p1, p2, p3, (1 / 6 - p3) / x


@kernel
def convolve_into(curve: FramedCurve, rates: Array, means: Array, slopes: Array) -> None:
    """`FramedCurve.convolve` for kernels: fills `means` and `slopes`, ``(n_rates, n_frames)``."""
    time, values, first, last, duration = curve
    area, area_slope = np.empty(len(time)), np.empty(len(time))
    area[0] = area_slope[0] = 0.0
    for r in range(len(rates)):
        y = y_slope = 0.0
        p0 = p1 = p2 = p3 = p4 = known = -1.0
        for k in range(1, len(time)):
            h = time[k] - time[k - 1]
            if abs(h - known) > 1e-11 * h:  # evenly spaced knots share one exponential
                p0, p1, p2, p3, p4 = _phi(rates[r] * h)
                known = h
            level, rise = h * values[k - 1], h * (values[k] - values[k - 1])
            d1, d2, d3 = p2 - p1, 2 * p3 - p2, 3 * p4 - p3
            area[k] = area[k - 1] + h * (y * p1 + level * p2 + rise * p3)
            area_slope[k] = area_slope[k - 1] + h * (
                y_slope * p1 + h * (y * d1 + level * d2 + rise * d3)
            )
            y_slope = y_slope * p0 + h * (level * d1 + rise * d2 - y * p0)
            y = y * p0 + level * p1 + rise * p2
        for f in range(len(duration)):
            means[r, f] = (area[last[f]] - area[first[f]]) / duration[f]
            slopes[r, f] = (area_slope[last[f]] - area_slope[first[f]]) / duration[f]
