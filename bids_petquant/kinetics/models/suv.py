"""The standardised uptake value."""

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import UsageError
from bids_petquant.kinetics.fit import Fit
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.window import Window, window_ratio


def suv(
    frames: Frames,
    tacs: ArrayLike,
    dose_per_mass: float,
    *,
    window: Window = None,
    errors: bool = False,
    fitted: bool = False,
) -> Fit:
    """Mean activity in a time window, over the injected dose for each gram of the body.

    Zasadny and Wahl, Radiology 189:847 (1993).

    Parameters
    ----------
    tacs : (..., n_frames)
        Bq/mL, decay-corrected to injection.
    dose_per_mass
        Bq/g at injection.
    window
        Start and end in minutes since injection; by default the whole scan.

    Returns
    -------
    ``SUV`` in g/mL. A single frame has no standard error.
    """
    if not 0 < dose_per_mass < np.inf:
        raise UsageError(f"the dose per body mass must be above zero Bq/g, not {dose_per_mass}")
    standard = np.full(len(frames), float(dose_per_mass))
    return window_ratio(frames, tacs, standard, window, "SUV", errors=errors, fitted=fitted)
