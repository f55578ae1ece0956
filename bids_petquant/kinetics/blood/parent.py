"""The fraction of plasma's activity that is still the parent tracer."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.blood.recordings import Samples
from bids_petquant.kinetics.fit import Array

MIN_SAMPLES = 3
_ROUNDING = 1.02
"""A fraction may pass 1 by this much through the error of its measurement."""
_EARLY = 3.0
"""Minutes. Without two samples before this, a fitted initial value is a guess that moves K1."""
_MAX_RESIDUAL = 0.15
"""Fractions that scatter more than this about the best curve describe no metabolism."""


def _hill(t: Array, plateau: float, time: float, power: float) -> Array:
    return plateau + (1 - plateau) / (1 + (t / time) ** power)


def _sigmoid(t: Array, plateau: float, time: float, power: float) -> Array:
    return plateau + (1 - plateau) / (1 + (t / time) ** 3) ** power


def _exponential(t: Array, plateau: float, time: float, rate: float) -> Array:
    return plateau * np.exp(-rate * t) + (1 - plateau) * np.exp(-t / time)


# Each falls from 1. Its last parameter has a range, and a value to keep when samples are few.
_SHAPES: dict[str, tuple[Callable[..., Array], str, tuple[float, float], float]] = {
    "hill": (_hill, "Power", (0.3, 8.0), 1.0),
    "sigmoid": (_sigmoid, "Power", (0.02, 5.0), 1 / 3),
    "exponential": (_exponential, "SlowRate", (0.0, 0.1), 0.0),
}
_TIME_RANGE = (0.1, 2000.0)


class ParentCurve(NamedTuple):
    """A fitted curve; call it with minutes since injection."""

    model: str
    plateau: float
    time: float
    shape: float
    initial: float = 1.0

    def __call__(self, time: Array) -> Array:
        function = _SHAPES[self.model][0]
        return self.initial * function(np.maximum(time, 0), self.plateau, self.time, self.shape)


def fit_parent(samples: Samples, model: str = "auto") -> tuple[ParentCurve, dict[str, Any]]:
    """The Hill, sigmoid or exponential curve with the lowest corrected AIC, and its record.

    Each is tried from 1 and, given early samples, from a fitted initial value. Residuals are those
    of the square root, as for counts, so that the small late fractions, which set VT, matter too.
    """
    if model != "auto" and model not in _SHAPES:
        raise UsageError(f"unknown parent-fraction model {model!r}; choose {', '.join(_SHAPES)}")
    n = len(samples.time)
    if samples.values.max(initial=0) > _ROUNDING:
        raise DataError(
            f"a parent fraction is {samples.values.max():g}; give fractions of 1, not percentages"
        )
    if n < MIN_SAMPLES:
        raise DataError(
            f"{n} parent fractions after injection are too few; {MIN_SAMPLES} are needed"
        )
    # The correction to AIC needs two samples more than parameters.
    most = 4 if np.sum(samples.time < _EARLY) >= 2 else 3
    sizes = [size for size in range(3, most + 1) if size + 2 <= n] or [2]
    fits = []
    for name, size in product(_SHAPES if model == "auto" else [model], sizes):
        curve, cost = _fit(samples, name, size)
        penalty = 2 * size * n / max(n - size - 1, 1)
        fits.append((n * np.log(max(cost / n, 1e-12)) + penalty, curve))
    curve = min(fits)[1]
    residual = float(np.sqrt(np.mean((curve(samples.time) - samples.values) ** 2)))
    if residual > _MAX_RESIDUAL:
        raise DataError(
            f"parent fractions scatter by {residual:.2f} about the best falling curve; check the "
            "column metabolite_parent_fraction, and write n/a where it was not measured"
        )
    names = ("Plateau", "Time", _SHAPES[curve.model][1], "Initial")
    return curve, {
        "ParentFractionModel": curve.model,
        "ParentFractionParameters": dict(zip(names, curve[1:], strict=True)),
        "ParentFractionResidual": residual,
        "ParentFractionAICc": {
            name: float(min(score for score, c in fits if c.model == name))
            for name in dict.fromkeys(c.model for _, c in fits)
        },
    }


def _fit(samples: Samples, model: str, size: int) -> tuple[ParentCurve, float]:
    """Fit the first `size` parameters, from the best point of a coarse grid."""
    from scipy.optimize import least_squares

    _, _, shapes, usual = _SHAPES[model]
    lower, upper = np.array([(0, 1), np.log(_TIME_RANGE), shapes, (0.3, 1)]).T[:, :size]

    def curve(free: Array) -> ParentCurve:
        rest = free[2:].tolist() or [usual]
        return ParentCurve(model, float(free[0]), float(np.exp(free[1])), *rest)

    def residuals(free: Array) -> Array:
        return np.sqrt(curve(free)(samples.time)) - np.sqrt(samples.values)

    grid = product((0.02, 0.2, 0.5, 0.8), np.log([1, 3, 10, 30, 100]), [usual + 0.002], [0.97])
    start = min((np.array(p[:size]) for p in grid), key=lambda p: np.sum(residuals(p) ** 2))
    best = least_squares(residuals, start, bounds=(lower, upper), x_scale="jac")
    return curve(best.x), 2 * best.cost
