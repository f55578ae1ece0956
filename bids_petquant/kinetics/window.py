"""The mean of curves over a time window, as a multiple of some standard."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.curves import Solution, fit_curves
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames

Window = tuple[float, float] | None
"""Start and end in minutes since injection; None is the whole scan."""

MISMATCH = 0.15
"""The share of a window that may go unscanned, or by which its frames may lie off its centre."""


def window_shares(frames: Frames, window: Window) -> Array:
    """``(n_frames,)``, summing to one: each frame's share of the scanned time in the window."""
    start, end = (0.0, np.inf) if window is None else window
    if not start < end:
        raise UsageError(f"--window must end after it starts, not {start:g} to {end:g} min")
    overlap = np.maximum(np.minimum(frames.end, end) - np.maximum(frames.start, start), 0)
    slack = MISMATCH * (end - start)
    if window is not None and (
        overlap.sum() < end - start - slack
        or abs(np.average(frames.mid, weights=overlap) - (start + end) / 2) > slack
    ):
        raise DataError(
            f"the frames, from {frames.start[0]:g} to {frames.end[-1]:g} min, do not measure the "
            f"window of {start:g} to {end:g} min; give a --window that follows them"
        )
    return overlap / overlap.sum()


def window_ratio(
    frames: Frames, tacs: ArrayLike, standard: Array, window: Window, label: str, **keywords: Any
) -> Fit:
    """The parameter `label`: the mean of `tacs` over that of the ``(n_frames,)`` `standard`.

    `keywords` are those of `fit_curves`.
    """
    shares = window_shares(frames, window)
    if shares @ standard <= 0:
        raise DataError("the reference region holds no activity in the window; check --ref-region")
    estimator = shares[None] / (shares @ standard)

    def solve(block: Array) -> Solution:
        ratio = estimator @ block
        return Solution(
            ratio,
            Status.OK,
            lambda smooth: estimator[:, :, None],
            lambda: np.where(shares[:, None] > 0, ratio * standard[:, None], np.nan),
        )

    info = {
        "Window": [float(time) for time in window or (max(frames.start[0], 0), frames.end[-1])],
        "FramesUsed": np.flatnonzero(shares).tolist(),
        "FrameWeights": shares.tolist(),
    }
    return fit_curves(
        frames, tacs, solve, lambda c: {label: c[0]}, weights=shares, info=info, **keywords
    )
