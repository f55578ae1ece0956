"""The curve that anchors STARE, and the checks that it must pass."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.kinetics.checks import check_arrival
from bids_petquant.kinetics.exponentials import decay, fit_decay
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames

REMEDY = "check --psf-fwhm and head motion, or draw the large vessels and give --vessel-mask"

_SHORTEST_SCAN = 20.0
"""Minutes: before this, trapping cannot be told from free tracer."""
_SHORT_FRAME = 0.35
"""Minutes. Whatever the clock says, a first frame this short cannot hold the whole first pass."""
_LATEST_PEAK = 6.0
"""Minutes after arrival, which allows for a slow injection by pump."""
_HIGHEST_TAIL = 0.5
"""Of the peak. After a bolus of FDG it is about 0.1, and 0.25 with one-minute frames."""
_SAMPLE_ERROR = 0.03
"""Relative error of one blood sample, with the cross-calibration of its counter."""
_EARLIEST_SAMPLE = 10.0
"""Minutes. Earlier, blood changes too fast and differs between arm and head."""


@dataclass(frozen=True, eq=False)
class VesselCurve:
    """Whole-blood activity in the vessels, corrected for partial volume."""

    mean: Array
    """``(n_frames,)``."""
    spread: Array | None = None
    """``(n_frames,)``: the standard deviation over voxels, which the published bootstrap uses."""
    covariance: Array | None = None
    """``(n_frames, n_frames)``: of the errors in `mean`, where they are known."""
    info: dict[str, Any] = field(default_factory=dict)

    def scaled_to(self, frames: Frames, time: float, activity: float) -> Self:
        """The curve, made to agree with whole blood sampled at `time` minutes.

        Without a `covariance` the whole curve is scaled. With one, the disagreement is shared
        between the curve's size and its tail as their errors imply: scaling a sound peak to mend
        a contaminated tail would make matters worse.
        """
        if not (_EARLIEST_SAMPLE <= time <= frames.end[-1] * 1.1 and activity > 0):
            raise UsageError(
                f"the blood sample must be above zero and taken between {_EARLIEST_SAMPLE:g} min "
                f"and the end of the scan, not {activity:g} at {time:g} min"
            )
        reading = _local_line(frames, time)
        ratio = activity / (reading @ self.mean)
        if not 0.5 < ratio < 2:
            raise DataError(
                f"the blood sample is {ratio:.3g} times the vessel curve at {time:g} min; check "
                "its unit and decay correction"
            )
        info = self.info | {"BloodSampleTime": time * 60, "BloodSampleRatio": float(ratio)}
        if self.covariance is None:
            spread = None if self.spread is None else self.spread * ratio
            return replace(self, mean=self.mean * ratio, spread=spread, info=info)
        shared = self.covariance @ reading
        gain = shared / (reading @ shared + (_SAMPLE_ERROR * activity) ** 2)
        mean = self.mean + gain * (activity - reading @ self.mean)
        covariance = self.covariance - np.outer(gain, shared)
        return replace(self, mean=mean, covariance=covariance, info=info)


def _local_line(frames: Frames, time: float) -> Array:
    """Weights that read a curve at `time` from a line through the frames around it."""
    offset = frames.mid - time
    reach = max(time / 4, np.sort(np.abs(offset))[1])
    root = np.sqrt(frames.duration * np.exp(-0.5 * (offset / reach) ** 2) * (frames.mid > time / 3))
    return np.linalg.pinv(np.stack([root, root * offset], axis=1))[0] * root


def arrival(frames: Frames, tissue: Array) -> float:
    """When tracer reaches the brain, in minutes; refuses a scan that STARE cannot use."""
    if not tissue.max() > 0:
        raise DataError("the brain holds no activity; check that this is the reconstructed scan")
    if frames.end[-1] - frames.start[0] < _SHORTEST_SCAN or len(frames) < 10:
        raise DataError(
            f"STARE needs at least 10 frames over {_SHORTEST_SCAN:g} min from injection, not "
            f"{len(frames)} over {frames.end[-1] - frames.start[0]:.3g} min; choose other --models"
        )
    check_arrival(frames, tissue)
    early = tissue[: max(2, np.searchsorted(frames.mid, frames.start[0] + 8))].max()
    if frames.duration[0] <= _SHORT_FRAME and tissue[0] > max(0.3 * early, 0.9 * tissue[1]):
        raise DataError(
            "the scan missed the bolus: its first frame already holds "
            f"{tissue[0] / tissue.max():.0%} of the brain's peak. STARE needs a scan from "
            "injection, and no --vessel-mask can make up for that; choose other --models"
        )
    return float(frames.start[np.argmax(tissue > 0.15 * early)])


def check_plausible(frames: Frames, curve: Array, tissue: Array) -> None:
    """Refuse a vessel curve that is not that of a bolus in blood."""
    start, peak = arrival(frames, tissue), int(np.argmax(curve))
    late = frames.end > (frames.end[-1] + start) / 2
    tail = np.average(curve[late], weights=frames.duration[late])
    if not np.isfinite(curve).all() or curve[peak] <= 0:
        fault = "is not finite or is nowhere above zero"
    elif frames.start[peak] > start + _LATEST_PEAK:
        fault = f"peaks at {frames.mid[peak]:.3g} min, long after the tracer's arrival"
    elif tail > _HIGHEST_TAIL * curve[peak]:
        fault = f"stays at {tail / curve[peak]:.0%} of its peak"
    elif tail <= 0:
        fault = "falls below zero"
    else:
        return
    raise DataError(f"the vessel curve {fault}, so it is not that of a bolus in blood; {REMEDY}")


def three_exponentials(frames: Frames, curves: Array, peak: int) -> Array:
    """``(..., n_frames)`` curves, replaced from frame `peak` on by three decaying exponentials."""
    time = frames.mid[peak:]
    terms = fit_decay(time, curves[..., peak:], np.sqrt(frames.duration[peak:]))
    return np.concatenate([curves[..., :peak], decay(time - time[0], *terms)], axis=-1)
