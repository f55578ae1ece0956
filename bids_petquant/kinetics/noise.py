"""The noise in each frame of a curve, estimated from that curve's own roughness."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

MAX_DEGREE = 7
"""Of the smooth curve: enough for uptake, peak and washout, at a quarter of the frames or less."""

NEIGHBOURS = 16
"""Frames that share one noise level: enough to measure it, too few for it to drift far."""

FLOOR = 0.2
"""Scatter and randoms give noise to an empty frame, as if it held this share of the mean."""

SETTLED = 8.0
"""Minutes after injection by which a tissue curve has stopped changing quickly."""

MIN_STEP = 0.15
"""The smallest jump between frames, in the curve's logarithm, that is reported as a fault."""


class NoiseModel:
    """Splits curves into a smooth part and the variance of each frame about it.

    The smooth part is a polynomial in log time, multiplied by `guide` if there is one. With the
    reference curve as the guide, what the two curves share (a frame scaled wrongly) is not noise,
    and the reference's own noise is. Variance follows activity over counts (duration and decay),
    at a level measured from the residuals of the neighbouring frames. It is widened by Student's
    t for the few frames that measure it, so that 1.96 standard errors make a 95% interval.

    Parameters
    ----------
    frames
    guide : (n_frames,), optional
    """

    def __init__(self, frames: Frames, guide: Array | None = None) -> None:
        from scipy.special import ndtri, stdtrit

        n = len(frames)
        guide = np.ones(n) if guide is None else guide
        self._counts = frames.weights("counts")[:, None]
        root = np.sqrt(self._counts / floored(guide[:, None]))
        time = np.log1p(np.maximum(frames.mid, 0))
        time = 2 * (time - time[0]) / (np.ptp(time) or 1) - 1
        degree = min(MAX_DEGREE, max(n // 4, 1 if n > 2 else 0))
        basis = np.polynomial.legendre.legvander(time, degree) * guide[:, None]
        self._smoother = basis @ np.linalg.pinv(root * basis) * root.T

        first = np.clip(np.arange(n) - NEIGHBOURS // 2, 0, max(n - NEIGHBOURS, 0))[:, None]
        near = (np.arange(n) >= first) & (np.arange(n) < first + NEIGHBOURS)
        freedom = near @ (1 - np.diag(self._smoother))
        freedom = np.where(freedom > 0.5, freedom, np.nan)
        widening = (stdtrit(freedom, 0.975) / ndtri(0.975)) ** 2
        self._pooling = near * (widening / freedom)[:, None]

    def split(self, curves: Array) -> tuple[Array, Array]:
        """The smooth part and the variance (NaN for a single frame) of ``(n_frames, m)`` curves."""
        smooth = self._smoother @ curves
        shape = floored(smooth) / self._counts
        return smooth, shape * (self._pooling @ ((curves - smooth) ** 2 / shape))


def floored(curves: Array) -> Array:
    """Activity as it drives noise: ``(n_frames, m)`` curves, raised to `FLOOR` of their mean."""
    return np.maximum(curves, FLOOR * np.abs(curves).mean(axis=0))


def sudden_steps(frames: Frames, curve: Array) -> Array:
    """The frames at whose start a regional curve jumps in a way that tissue cannot.

    A jump is the change between two frames beyond what the slopes on either side predict. It
    is a step if it exceeds `MIN_STEP` and, for its frame's noise, is far outside the other jumps.
    Head motion and faults in reconstruction cause such steps.
    """
    late = np.flatnonzero((frames.mid >= SETTLED) & (curve > 0))
    if len(late) < 6:
        return late[:0]
    interval = np.diff(frames.mid[late])
    slopes = np.diff(np.log(curve[late])) / interval
    around = sliding_window_view(np.pad(slopes, 2, constant_values=np.nan), 5)
    jumps = np.abs(slopes - np.nanmedian(around, axis=1)) * interval
    # Over a gap or a long frame the trend itself is uncertain.
    limit = MIN_STEP * np.maximum(interval / 10, 1)
    scores = jumps * np.sqrt(frames.weights("counts") * curve.clip(0))[late[1:]]
    return late[1:][(jumps > limit) & (scores > 6 * np.percentile(scores, 70))]
