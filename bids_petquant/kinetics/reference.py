"""What the reference-tissue models share: their input, and the names of their results."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.curves import frame_values
from bids_petquant.kinetics.fit import Array, Fit, Status
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.graphical import logan_plot

MAX_UNSEEN = 0.02
"""The share of the reference curve's area that may lie before the first frame, as a guess."""


def reference_curve(frames: Frames, reference: ArrayLike) -> Array:
    """Check the reference curve of a model that needs it from injection."""
    reference = frame_values(frames, reference, "reference curve")
    if frames.start[0] * reference[0] / 2 > MAX_UNSEEN * frames.integrate(reference)[-1]:
        raise DataError(
            f"the scan starts {frames.start[0]:g} min after injection, and this model needs the "
            "curve from the tracer's arrival; use --models SUVR"
        )
    return reference


def checked_k2prime(k2prime: float | None) -> float:
    """The reference region's efflux rate, which must be given and above zero."""
    if k2prime is None or not 0 < k2prime < np.inf:
        raise UsageError(f"--k2prime must be a rate per minute above zero, not {k2prime}")
    return float(k2prime)


def reference_integral(frames: Frames, reference: Array, k2prime: float | None) -> Array:
    """``∫C_ref + C_ref / k2'``, which is proportional to the integral of the plasma input."""
    area = frames.integrate(reference)
    return area if k2prime is None else area + reference / checked_k2prime(k2prime)


def binding(dvr: Array) -> dict[str, Array]:
    """The binding potential, and the distribution volume ratio that it comes from."""
    return {"BPND": dvr - 1, "DVR": dvr}


def reference_logan(
    frames: Frames, tacs: ArrayLike, reference: ArrayLike, k2prime: float | None, **keywords: Any
) -> Fit:
    """The Logan plot with a reference region; `keywords` are those of `logan_plot`."""
    reference = reference_curve(frames, reference)
    fit = logan_plot(
        frames,
        tacs,
        reference_integral(frames, reference, k2prime),
        lambda line: {**binding(line[0]), "intercept": line[1]},
        guide=reference,
        **keywords,
    )
    fit.info["K2Prime"] = None if k2prime is None else float(k2prime)
    return fit


def without_unknown_rates(fit: Fit) -> Fit:
    """Blank k2 and k2' where a curve is too like the reference to tell them; BPND stands."""
    unknown = (fit.status == Status.NOT_IDENTIFIABLE) | (fit["k2"] <= 0) | (fit["k2prime"] <= 0)
    fit.status[unknown & (fit.status == Status.OK)] = Status.NOT_IDENTIFIABLE
    for values in (fit.parameters, fit.se):
        for key in values.keys() & {"k2", "k2prime"}:
            values[key][unknown] = np.nan
    return fit
