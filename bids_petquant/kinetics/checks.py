"""Checks on the regional curves themselves, for faults that no sidecar shows."""

from typing import NamedTuple

import numpy as np

from bids_petquant.core.errors import DataError
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

ARRIVAL_SHARE = 0.1
"""A frame under this share of the tissue's peak comes before the tracer's arrival."""

_TRANSIT = 10 / 60  # minutes: no tracer reaches the brain from an arm any sooner
_SHORT = 0.6  # minutes: too short a frame to hold the whole rise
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
    """Refuse frames stored last to first: they have no rise at the start, but a fall at the end."""
    if len(frames) < 6 or frames.start[0] > 1 or curve[0] < max(0.6 * curve[1], 0.01 * curve.max()):
        return
    cliff = (curve[-5:] < 0.5 * curve[-6:-1]).any() and curve[-1] < 0.35 * curve[-6:].max()
    late_peak = curve.argmax() >= 0.7 * len(frames) and curve[-1] < 0.9 * curve.max()
    if cliff or (late_peak and curve[0] > 0.8 * curve[1]):
        raise DataError(
            "the frames seem to be stored in reverse: activity is steady in the first and drops "
            "away in the last; store them in the order of FrameTimesStart"
        )


def check_arrival(frames: Frames, curve: Array) -> None:
    """Refuse a scan that misses the tracer's arrival, since integrals start at injection."""
    share = curve[0] / curve.max()
    if share < ARRIVAL_SHARE:
        return
    # A long first frame can hold the whole rise, but then the curve goes on to change.
    no_rise = share > 0.5 and curve[0] > 0.9 * curve[1]
    if frames.start[0] > _TRANSIT:
        cause = f"starts {frames.start[0] * 60:g} s after injection and"
    elif no_rise and (frames.duration[0] <= _SHORT or curve.min() > 0.6 * curve.max()):
        cause = "should start at injection (check InjectionStart) but"
    else:
        return
    raise DataError(
        f"the scan misses the tracer's arrival: its first frame {cause} already holds "
        f"{share:.0%} of the peak; only SUVR and SUV can do without the early curve"
    )


def find_empty(curve: Array) -> int | None:
    """The first frame that holds next to nothing after the tracer has arrived."""
    arrived = np.maximum.accumulate(curve)[:-1] > 0.25 * curve.max()
    empty = np.flatnonzero(arrived & (curve[1:] < 0.02 * curve[:-1]))
    return int(empty[0]) + 1 if len(empty) else None


def find_steps(frames: Frames, curves: Array) -> list[Step]:
    """Jumps that movement, a restart or a new scale leave in most of ``(n, n_frames)`` curves.

    A jump is the change between two frames beyond what the slopes on either side bracket, so
    that a smooth curve has none, however quickly it turns.
    """
    curves = curves[curves.mean(axis=1) > 0]
    typical = typical_curve(curves)
    risen = np.maximum.accumulate(typical)[:-1] > 0.5 * typical.max()
    settled = np.flatnonzero((frames.mid[:-1] >= _SETTLED) & risen)
    if len(settled) < 3:
        return []
    interval = np.diff(frames.mid)
    slopes = np.diff(np.log(np.maximum(curves, 1e-3 * curves.max(axis=1)[:, None]))) / interval
    padded = np.pad(slopes, ((0, 0), (2, 2)), mode="reflect")
    around = np.sort([padded[:, settled + shift] for shift in (0, 1, 3, 4)], axis=0)
    trend = np.clip(slopes[:, settled], around[1], around[2]) * interval[settled]
    jumps = np.median(slopes[:, settled] * interval[settled] - trend, axis=0)
    sizes = np.abs(jumps)
    # A step disturbs its neighbours' trends, so those say nothing of the noise.
    others = sizes[np.abs(np.arange(len(sizes)) - sizes.argmax()) > 2]
    noise = np.percentile(others, 70) if len(others) else 0
    # The trend itself is uncertain where it is steep, and over a gap or a long frame.
    least = _LEAST_STEP * np.maximum(interval[settled] / _LONG, 1)
    least += np.median(np.abs(trend), axis=0) / 2
    sudden = sizes > np.maximum(least, _NOISE_MULTIPLE * noise)
    pairs = zip(settled[sudden].tolist(), np.exp(jumps[sudden]).tolist(), strict=True)
    return [Step(frame + 1, ratio) for frame, ratio in pairs]


def before_steps(frames: Frames, steps: list[Step]) -> Array:
    """The frames on the level that the scan began with, or all if those are the lesser part."""
    offset = np.zeros(len(frames))
    for step in steps:
        offset[step.frame :] += np.log(step.ratio)
    level = np.abs(offset) <= np.maximum.accumulate(np.abs(offset)) / 2
    return level | (frames.duration @ level < frames.duration.sum() / 2)
