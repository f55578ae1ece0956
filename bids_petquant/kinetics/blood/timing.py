"""The input function against the scan: which frames it covers, and its delay."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.blood.recordings import ARRIVED
from bids_petquant.kinetics.curves import frame_values
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.two_tcm import TWO_TISSUES
from bids_petquant.kinetics.separable import Sums, fit_terms

MIN_FRAMES = 8
"""Two tissues, blood and a delay are six parameters."""
MIN_MINUTES = 20.0
"""Blood that cuts a scan shorter than this (or than half of it) ends before any tracer settles."""
MAX_DELAY = 3.0
"""Minutes either way. Tubing and circulation explain half a minute; the rest allows for clocks."""

_EARLY = 10.0
"""Minutes after the tracer's arrival that are fitted: later frames say nothing of the delay."""
_VAGUE = 1.0
"""Minutes. A wider 95% interval shows that the frames are too long to time the arrival."""
_K1_RANGE = (1e-3, 5.0)
"""No brain takes up tracer faster than the upper value, or slower and with no blood signal."""


def covered_frames(frames: Frames, input: InputFunction) -> slice:
    """The frames that blood models may fit; refuses blood that covers too little of the scan."""
    n = int(input.covers(frames).sum())
    if n < len(frames) and (
        n < MIN_FRAMES or frames.end[n - 1] < min(MIN_MINUTES, frames.end[-1] / 2)
    ):
        raise DataError(
            f"the blood (or its parent fraction) ends at {input.measured_until:.3g} min and covers "
            f"only {n} of {len(frames)} frames; add the later samples, or choose --models that "
            "need no blood"
        )
    return slice(0, n)


def fit_delay(
    frames: Frames, brain: ArrayLike, input: InputFunction
) -> tuple[float, dict[str, Any]]:
    """The minutes by which blood reaches the brain later than it was sampled, and their record.

    The early frames of the ``(n_frames,)`` whole-brain curve are fitted with two tissues and a
    blood volume, which describe reversible and trapped tracers alike, at every delay of a grid.
    """
    brain = frame_values(frames, brain, "whole-brain curve")
    arrival = input.time[np.argmax(input.plasma > ARRIVED * input.plasma.max())]
    n = max(int(np.sum(frames.start < arrival + _EARLY)), MIN_FRAMES)
    early, curve = frames[:n], brain[None, :n]
    if len(early) < MIN_FRAMES:
        return 0.0, {"Delay": 0.0, "DelayFitted": False}

    def fit(delay: float) -> Sums:
        blood = input.shifted(delay)
        terms = TWO_TISSUES.terms(blood.framed(early), blood.blood_means(early))
        return fit_terms(terms, curve, np.ones(n))

    def costs(delays: Array) -> Array:
        return np.array([fit(delay).cost[0] for delay in delays])

    # Steps of 3 s follow the sharpest bolus; then steps of 0.15 s about the best.
    delays = np.linspace(-MAX_DELAY, MAX_DELAY, 121)
    coarse = costs(delays)
    delays = np.append(delays, delays[coarse.argmin()] + np.linspace(-0.05, 0.05, 41))
    cost = np.append(coarse, costs(delays[len(coarse) :]))
    likely = delays[cost <= cost.min() * (1 + 4 / (n - 6))]
    identified = bool(np.ptp(likely) <= _VAGUE)
    delay = float(delays[cost.argmin()] if identified else likely[np.abs(likely).argmin()])

    best = fit(delay)
    k1, vb = best.amplitudes[0, :2].sum(), best.amplitudes[0, 2]
    if abs(delay) > MAX_DELAY - 0.05:
        raise DataError(
            f"blood and brain are {MAX_DELAY:g} min or more apart; blood times, FrameTimesStart "
            "and InjectionStart must all be seconds from TimeZero"
        )
    if max(k1, vb) > _K1_RANGE[1] or max(k1, vb) < _K1_RANGE[0]:
        raise DataError(
            f"against this blood the brain's K1 would be {k1:.2g} mL/cm^3/min, which cannot be "
            "right; check the Units of the blood and of the image"
        )
    return round(delay, 6), {
        "Delay": round(delay, 6),
        "DelayFitted": identified,
        "DelayInterval": [round(float(d), 6) for d in (likely.min(), likely.max())],
        "DelayFrames": n,
        "DelayResidual": float(np.sqrt(best.cost[0] / np.sum(curve**2))),
    }
