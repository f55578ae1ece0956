"""The standardised uptake value ratio."""

from numpy.typing import ArrayLike

from bids_petquant.kinetics.curves import frame_values
from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.window import Window, window_ratio


def suvr(
    frames: Frames,
    tacs: ArrayLike,
    reference: ArrayLike,
    *,
    window: Window = None,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Mean activity in a time window, over that of the reference region.

    Parameters
    ----------
    tacs : (..., n_frames)
    reference : (n_frames,)
        In the unit of `tacs`.
    window
        Start and end in minutes since injection; by default the whole scan.

    Returns
    -------
    ``SUVR``. A single frame has no standard error.
    """
    reference = frame_values(frames, reference, "reference curve")
    return window_ratio(
        frames, tacs, reference, window, "SUVR", guide=reference, errors=errors, fitted=fitted
    )
