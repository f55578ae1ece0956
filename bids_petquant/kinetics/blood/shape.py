"""A continuous curve through blood samples: straight up to the peak, exponentials after it."""

from typing import Any

import numpy as np

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.blood.recordings import ARRIVED, Samples
from bids_petquant.kinetics.exponentials import decay, fit_decay
from bids_petquant.kinetics.fit import Array

MODELS = ("auto", "exponentials", "interpolation")

_BIN = 0.1
"""Readings within this share of the time since the peak are averaged into one sample."""
_MIN_FOR_EXPONENTIALS = 8
"""Three exponentials have six parameters; two more samples can show whether they fit."""
_MAX_AREA_ERROR = 0.02
_MAX_CORRELATION = 0.3
"""Of neighbouring residuals. With more, the exponentials miss a feature and not just noise."""
_KNOTS = 150
"""After the peak, even in log time: straight lines between them err by under 0.1% of the area."""


def check_peak(samples: Samples, bolus: bool) -> None:
    """Refuse samples that do not show the tracer's arrival and, for a bolus, its peak."""
    time, level = samples.time, samples.values / samples.values.max()
    peak, rise = level.argmax(), np.argmax(level > ARRIVED)
    if time[peak] <= 0:
        raise DataError(
            f"blood peaks {-time[peak] * 60:.0f} s before the injection; its times must be "
            "seconds from TimeZero, like InjectionStart"
        )
    gaps = np.diff(np.concatenate([[min(time[0], 0)], time, [np.inf]]))
    # The higher the first sample that shows the tracer, the sooner it must follow the one before.
    if level[rise] > 0.8:
        seen = gaps[rise] <= 0.5 + 1e-6 and (rise > 0 or time[peak] > time[0] + 0.1)
    else:
        seen = gaps[rise] <= 1 + 1e-6 or (level[rise] < 0.5 and (gaps[rise + 1] <= 1 or not bolus))
    if not seen:
        raise DataError(
            f"blood sampling missed the peak: the first sample with activity, at {time[rise]:.3g} "
            f"min, is already {level[rise]:.0%} of the highest; add the early samples"
        )
    if peak + 1 < len(time) and gaps[peak + 1] > 2.5 and level[peak + 1] < 0.5:
        raise DataError(
            f"blood sampling missed the peak: there is no sample from {time[peak]:.3g} min, when "
            f"it is highest, to {time[peak + 1]:.3g} min; add the samples between"
        )


def follow(samples: Samples, end: float, model: str = "auto") -> tuple[Samples, dict[str, Any]]:
    """Knots of a curve that follows `samples` and goes on to `end` minutes, and its record.

    After the peak it is three exponentials if they follow the samples. Otherwise it passes
    through every sample, bending between and beyond them as the exponentials do.
    """
    if model not in MODELS:
        raise UsageError(f"unknown blood curve model {model!r}; choose {', '.join(MODELS)}")
    peak = int(samples.values.argmax())
    origin = samples.time[peak]
    tail = Samples(samples.time[peak:] - origin, samples.values[peak:])
    # A lone zero in the tail is a missing sample; an autosampler's noise is averaged first.
    tail = _binned(tail)
    tail = tail.where(tail.values > 0)
    span = max(end - origin, tail.time[-1], 1.0)
    knots = np.union1d(np.expm1(np.linspace(0, np.log1p(span * 10), _KNOTS)) / 10, tail.time)
    knots = knots[np.append(True, np.diff(knots) > 1e-9)]

    level = tail.values
    for _ in range(2):  # errors are relative: to the samples at first, and then to their fit
        amplitudes, rates = fit_decay(tail.time, tail.values, (level / level[0] + 1e-4) ** -2)
        level = decay(tail.time, amplitudes, rates) + 1e-9 * tail.values[0]
    fitted = decay(knots, amplitudes, rates) + 1e-9 * tail.values[0]
    misfit = np.log(tail.values / level)
    through = fitted * np.exp(np.interp(knots, tail.time, misfit))

    rise = _rise(samples.where(np.arange(len(samples.time)) <= peak))
    steps = np.gradient(knots)
    area = np.trapezoid(rise.values, rise.time) + np.cumsum(through * steps)
    area_error = float(np.abs(np.cumsum((fitted - through) * steps) / area)[knots >= 0.99].max())
    correlation = misfit[1:] @ misfit[:-1] / (misfit @ misfit + 1e-6)
    if model == "auto":
        follows = area_error <= _MAX_AREA_ERROR and correlation <= _MAX_CORRELATION
        enough = len(tail.time) >= _MIN_FOR_EXPONENTIALS
        model = "exponentials" if follows and enough else "interpolation"
    values = fitted if model == "exponentials" else through
    return Samples(
        np.append(rise.time[:-1], origin + knots), np.append(rise.values[:-1], values)
    ), {
        "Model": model,
        "PeakTime": float(origin),
        "ExponentialAmplitudes": amplitudes.tolist(),
        "ExponentialRates": rates.tolist(),
        "ExponentialResidual": float(np.sqrt(np.mean(misfit**2))),
        "ExponentialAreaError": area_error,
    }


def _binned(tail: Samples) -> Samples:
    bins = np.floor(np.log1p(tail.time / 0.1) / _BIN).astype(int)
    bins[1:] += 1  # the peak stays a sample of its own
    count = np.bincount(bins)
    return Samples(*(np.bincount(bins, column)[count > 0] / count[count > 0] for column in tail))


def _rise(samples: Samples) -> Samples:
    """The samples up to the peak, from zero: at injection, or where their line meets it."""
    time, values = samples.time, np.maximum(samples.values, 0)
    # Activity that shows a little before the stated injection is kept; the delay moves it.
    start = min(0.0, time[max(int(np.argmax(values > ARRIVED * values[-1])) - 1, 0)])
    if time[0] > 0 and values[-1] > values[0]:
        start = max(0.0, time[0] - values[0] * (time[-1] - time[0]) / (values[-1] - values[0]))
    keep: Array = time > start
    return Samples(np.append(start, time[keep]), np.append(0.0, values[keep]))
