"""An image of the bolus on its first pass, in which blood is bright and tissue cancels."""

import numpy as np
from scipy import ndimage

from bids_petquant.imaging.masks import mean_image
from bids_petquant.imaging.regions import region_curves
from bids_petquant.imaging.stc import FWHM_PER_SIGMA
from bids_petquant.kinetics.convolution import FramedCurve
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.stare.vessel_curve import arrival

SMOOTHING_FWHM = 4.5
"""In mm: less than a sinus is wide, and enough to quieten single voxels."""
_BRIGHTEST_MM3 = 2500.0
"""A small part of the large vessels in any field of view."""
_TRANSIT = 10 / 60
"""Minutes from the carotid arteries to the sinuses."""
_PAST_PEAK = 1.5
"""Minutes: by then the bolus has passed through arteries and veins alike."""
_TISSUE_WINDOW = 6.0
"""Minutes: short enough for all tissues to have much the same shape of curve."""


def smooth(image: Array, voxel_size: Array) -> Array:
    return ndimage.gaussian_filter(image, SMOOTHING_FWHM / FWHM_PER_SIGMA / voxel_size)


def brightest(image: Array, search: Array, voxel_size: Array) -> Array:
    """A mask of the brightest few millilitres within `search`."""
    count = int(np.clip(_BRIGHTEST_MM3 / voxel_size.prod(), 1, search.sum()))
    return search & (image >= np.partition(image[search], -count)[-count])


def weighted_sum(data: Array, weights: Array) -> Array:
    """The sum of frames with weights of either sign."""
    added, taken = np.maximum(weights, 0), np.maximum(-weights, 0)
    total = mean_image(data, added) * np.float32(added.sum())
    return total - mean_image(data, taken) * np.float32(taken.sum()) if taken.any() else total


def bolus_weights(
    data: Array, frames: Frames, voxel_size: Array, search: Array, tissue: Array
) -> Array:
    """Frame weights that average the first pass and cancel the curve `tissue`.

    A mean over the whole pass suits counting noise. It is tilted towards later frames, just so far
    that a late venous bolus gives the same value as an early arterial one. `search` masks where
    the vessels may be.
    """
    start = arrival(frames, tissue)
    flat = _windows(frames, tissue, start, start + _PAST_PEAK)[0]
    for _ in range(2):
        image = smooth(weighted_sum(data, flat), voxel_size)
        blood = region_curves(data, brightest(image, search, voxel_size), [1])[0][0]
        early = frames.start < start + _TISSUE_WINDOW
        peak = max(start, frames.mid[np.argmax((blood - tissue)[early])])
        flat, ramp = _windows(frames, tissue, start, peak + _PAST_PEAK)
    time, values = frames.interpolate(blood)
    change = blood - FramedCurve.of(frames, time - _TRANSIT, values).means()
    tilt = -(flat @ change) / (ramp @ change) if ramp @ change > 0 else 0.0
    return flat + np.clip(tilt, 0, 1) * ramp


def _windows(frames: Frames, tissue: Array, start: float, end: float) -> Array:
    """Weights that are flat over the first pass, and that rise over it. Both cancel `tissue`."""
    first = (frames.end > start - _TRANSIT) & (frames.mid <= end + 1e-9) | (frames.start == start)
    after = min(np.flatnonzero(first)[-1] + 1, len(frames) - 1)
    later = (frames.start >= frames.start[after]) & (frames.start < end + _TISSUE_WINDOW)
    later[after] = True
    flat, taken = frames.duration * first / (frames.duration @ first), frames.duration * later
    added = np.array([flat, flat * (frames.mid - flat @ frames.mid) / (frames.duration @ first)])
    return added - np.outer(added @ tissue, taken / (taken @ tissue))
