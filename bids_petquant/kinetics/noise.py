"""The noise in each frame of a curve, estimated from that curve's own roughness."""

import numpy as np

from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

MAX_DEGREE = 7
"""Of the smooth curve: enough for uptake, peak and washout, at a quarter of the frames or less."""

NEIGHBOURS = 3.0
"""The SD, in frames, of the window that measures the noise: wide enough to hold several
residuals, and narrow enough to follow noise that does not go with the counts."""

FLOOR = 0.2
"""Scatter and randoms give noise to an empty frame, as if it held this share of the mean."""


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

        near = np.exp(-0.5 * ((np.arange(n)[:, None] - np.arange(n)) / NEIGHBOURS) ** 2)
        kept = np.maximum(1 - np.diag(self._smoother), 0) if n > 1 else np.full(1, np.nan)
        freedom = (near @ kept) ** 2 / (near**2 @ kept)  # Satterthwaite's
        widening = (stdtrit(freedom, 0.975) / ndtri(0.975)) ** 2
        self._pooling = near * (widening / (near @ kept))[:, None]

    def split(self, curves: Array) -> tuple[Array, Array]:
        """The smooth part and the variance (NaN for a single frame) of ``(n_frames, m)`` curves."""
        smooth = self._smoother @ curves
        shape = floored(smooth) / self._counts
        return smooth, shape * (self._pooling @ ((curves - smooth) ** 2 / shape))


def floored(curves: Array) -> Array:
    """Activity as it drives noise: ``(n_frames, m)`` curves, raised to `FLOOR` of their mean."""
    return np.maximum(curves, FLOOR * np.abs(curves).mean(axis=0))
