"""The input function against the scan: which frames it covers, and its delay."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.blood.recordings import ARRIVED
from bids_petquant.kinetics.curves import frame_values
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.input_function import InputFunction
from bids_petquant.kinetics.models.two_tcm import TWO_TISSUES
from bids_petquant.kinetics.plasma import VB
from bids_petquant.kinetics.separable import Sums, fit_terms

MIN_FRAMES = 8
"""Two tissues, blood and a delay are six parameters."""
MIN_MINUTES = 20.0
"""Blood that cuts a scan shorter than this (or than half of it) ends before any tracer settles."""
MAX_DELAY = 3.0
"""Minutes either way. Tubing and circulation explain half a minute; the rest allows for clocks."""

_EARLY = 10.0
"""Minutes after the tracer's arrival that are fitted: later frames say nothing of the delay."""
_VB_SPREAD = 0.025
"""Of the whole brain's blood volume about `VB`. Long frames let more blood mimic less delay."""
_VAGUE = 1.0
"""Minutes. A wider 95% interval shows that the frames are too long to time the arrival."""
_LONG_FRAME = 2.0
"""Minutes. If the tracer arrives in a longer frame, the delay is taken as zero."""
_MAX_RESIDUAL = 0.25
"""Of the curve's size. Real whole-brain curves leave a few percent."""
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

    def fit(delay: float) -> Sums:
        blood = input.shifted(delay)
        terms = TWO_TISSUES.terms(blood.framed(early), blood.blood_means(early))
        return fit_terms(terms, curve, np.ones(len(early)))

    def score(delay: float) -> float:
        """Minus twice the log posterior."""
        best = fit(delay)
        prior = ((min(best.amplitudes[0, 2], 1) - VB) / _VB_SPREAD) ** 2
        return (n - 6) * np.log(best.cost[0] + 1e-12 * np.sum(curve**2)) + prior

    delay, record = 0.0, {"DelayFitted": False}
    if len(early) >= MIN_FRAMES and frames.duration[frames.end > arrival][:1].sum() <= _LONG_FRAME:
        delay, record = _search(score)
    best = fit(delay)
    residual = float(np.sqrt(best.cost[0] / np.sum(curve**2)))
    if abs(delay) > MAX_DELAY or residual > _MAX_RESIDUAL:
        raise DataError(
            f"the brain does not follow the blood at any delay up to {MAX_DELAY:g} min; blood "
            "times, FrameTimesStart and InjectionStart must all be seconds from TimeZero"
        )
    k1, vb = best.amplitudes[0, :2].sum(), best.amplitudes[0, 2]
    if not _K1_RANGE[0] <= max(k1, vb) <= _K1_RANGE[1]:
        raise DataError(
            f"against this blood the brain's K1 would be {k1:.2g} mL/cm^3/min, which cannot be "
            "right; check the Units of the blood and of the image"
        )
    return delay, {"Delay": delay, **record, "DelayFrames": len(early), "DelayResidual": residual}


def _search(score: Callable[[float], float]) -> tuple[float, dict[str, Any]]:
    """The delay with the lowest score or, if that is vague, the likely one nearest to zero."""
    # Steps of 3 s follow the sharpest bolus, and longer ones show a clock that is further out.
    beyond = np.arange(MAX_DELAY + 0.25, _EARLY, 0.25)
    delays = np.concatenate([np.linspace(-MAX_DELAY, MAX_DELAY, 121), beyond, -beyond])
    scores = np.array([score(delay) for delay in delays])
    finer = delays[scores.argmin()] + np.linspace(-0.05, 0.05, 41)
    delays = np.append(delays, finer).round(6)
    scores = np.append(scores, [score(delay) for delay in finer])
    likely = delays[scores <= scores.min() + 1.96**2]
    sharp = bool(np.ptp(likely) <= _VAGUE)
    delay = delays[scores.argmin()] if sharp else likely[np.abs(likely).argmin()]
    interval = [float(likely.min()), float(likely.max())]
    return float(delay), {"DelayFitted": sharp, "DelayInterval": interval}
