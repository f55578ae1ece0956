"""Checks on the regional curves themselves, for faults that no sidecar shows."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

ARRIVAL_SHARE = 0.1
"""A frame under this share of the tissue's peak comes before the tracer's arrival."""

_TRANSIT = 10 / 60  # minutes: no tracer reaches the brain from an arm any sooner
_SETTLED = 8.0  # minutes, after which a bolus no longer makes sharp turns in tissue
_LEAST_STEP = 0.15  # in the curve's logarithm
_LONG = 10.0  # minutes between two frames
_NOISE_MULTIPLE = 6.0


class Step(NamedTuple):
    """A sudden change in most regions, between `frame` and the frame before it."""

    frame: int
    ratio: float


def typical_curve(curves: Array) -> Array:
    """The median of ``(n_regions, n_frames)`` curves that are each scaled to a mean of 1."""
    level = curves.mean(axis=1)
    if not (level > 0).any():
        raise DataError("no region holds any activity; check the image and its labels")
    return np.median(curves[level > 0] / level[level > 0, None], axis=0)


def check_order(frames: Frames, curve: Array) -> None:
    """Refuse frames stored last to first: they start level, and end in a cliff."""
    if len(frames) < 6 or frames.start[0] > 1:
        return
    level = curve[:3].min() > max(0.7 * curve[:3].max(), 0.01 * curve.max())
    if level and curve[-1] < 0.6 * curve[-4:-1].max():
        raise DataError(
            "the frames seem to be stored in reverse: activity is steady in the first and drops "
            "away in the last; store them in the order of FrameTimesStart"
        )


def check_arrival(frames: Frames, curve: Array) -> None:
    """Refuse a scan that misses the tracer's arrival, since integrals start at injection."""
    share = curve[0] / curve.max()
    if share < ARRIVAL_SHARE:
        return
    if frames.start[0] > _TRANSIT:
        cause = f"starts {frames.start[0] * 60:g} s after injection and"
    elif share > 0.5 and curve[0] > 0.9 * curve[1] and frames.duration[0] < frames.end[-1] / 10:
        cause = "should start at injection (check InjectionStart) but"
    else:
        return
    raise DataError(
        f"the scan misses the tracer's arrival: its first frame {cause} already holds "
        f"{share:.0%} of the peak; only SUVR and SUV can do without the early curve"
    )


def find_steps(frames: Frames, curve: Array) -> list[Step]:
    """Jumps that movement, a restarted acquisition or a change of scale leave in a curve.

    A jump is the change between two frames beyond what the slopes on either side bracket, so
    that a smooth curve has none, however quickly it turns.
    """
    level = np.maximum(curve, 1e-3 * curve.max())
    interval = np.diff(frames.mid)
    slopes = np.diff(np.log(level)) / interval
    risen = np.maximum.accumulate(level)[:-1] > 0.5 * level.max()
    settled = np.flatnonzero((frames.mid[:-1] >= _SETTLED) & risen)
    if len(settled) < 4:
        return []
    around = sliding_window_view(np.pad(slopes, 2, mode="reflect"), 5)[settled][:, [0, 1, 3, 4]]
    _, low, high, _ = np.sort(around, axis=1).T
    jumps = np.abs(slopes[settled] - np.clip(slopes[settled], low, high)) * interval[settled]
    # Over a gap or a long frame the trend itself is uncertain.
    least = _LEAST_STEP * np.maximum(interval[settled] / _LONG, 1)
    sudden = settled[jumps > np.maximum(least, _NOISE_MULTIPLE * np.percentile(jumps, 70))]
    return [Step(int(i) + 1, float(level[i + 1] / level[i])) for i in sudden]


def before_steps(frames: Frames, steps: list[Step]) -> Array:
    """The frames on the level that the scan began with, or all if those are the lesser part."""
    offset = np.zeros(len(frames))
    for step in steps:
        offset[step.frame :] += np.log(step.ratio)
    level = np.abs(offset) <= np.maximum.accumulate(np.abs(offset)) / 2
    return level | (frames.duration @ level < frames.duration.sum() / 2)
