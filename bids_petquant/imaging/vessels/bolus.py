"""An image of the bolus on its first pass, in which blood is bright and tissue cancels."""

import numpy as np
from scipy import ndimage

from bids_petquant.imaging.masks import mean_image
from bids_petquant.imaging.regions import region_curves
from bids_petquant.imaging.stc import FWHM_PER_SIGMA
from bids_petquant.kinetics.fit import Array
from bids_petquant.kinetics.frames import Frames
from bids_petquant.kinetics.stare.vessel_curve import arrival

SMOOTHING_FWHM = 4.5
"""In mm: less than a sinus is wide, and enough to quieten single voxels."""
_BRIGHTEST_MM3 = 2500.0
"""A small part of the large vessels in any field of view."""
_PAST_PEAK = 1.0
"""Minutes: by then the bolus has passed through arteries and veins alike."""
_TISSUE_WINDOW = 6.0
"""Minutes: short enough for all tissues to have much the same shape of curve."""


def smooth(image: Array, voxel_size: Array) -> Array:
    return ndimage.gaussian_filter(image, SMOOTHING_FWHM / FWHM_PER_SIGMA / voxel_size)


def weighted_sum(data: Array, weights: Array) -> Array:
    """The sum of frames with weights of either sign."""
    added, taken = np.maximum(weights, 0), np.maximum(-weights, 0)
    total = mean_image(data, added) * np.float32(added.sum())
    return total - mean_image(data, taken) * np.float32(taken.sum()) if taken.any() else total


def bolus_weights(
    data: Array, frames: Frames, voxel_size: Array, search: Array, tissue: Array
) -> Array:
    """Frame weights that average the first pass and cancel the curve `tissue`.

    A plain mean over the whole pass suits counting noise, and gives a late, wide venous bolus the
    same value as a sharp arterial one. `search` masks where the vessels may be.
    """
    start = arrival(frames, tissue)
    count = int(np.clip(_BRIGHTEST_MM3 / voxel_size.prod(), 1, search.sum()))
    weights = _window(frames, tissue, start, start + 0.5 + _PAST_PEAK)
    for _ in range(2):
        image = smooth(weighted_sum(data, weights), voxel_size)
        brightest = search & (image >= np.partition(image[search], -count)[-count])
        early = data[..., : np.searchsorted(frames.mid, start + _TISSUE_WINDOW) + 1]
        blood = region_curves(early, brightest, [1])[0][0]
        peak = max(start, frames.mid[np.argmax(blood - tissue[: len(blood)])])
        weights = _window(frames, tissue, start, peak + _PAST_PEAK)
    return weights


def _window(frames: Frames, tissue: Array, start: float, end: float) -> Array:
    first = (frames.start >= start) & ((frames.mid <= end + 1e-9) | (frames.start == start))
    after = min(np.flatnonzero(first)[-1] + 1, len(frames) - 1)
    later = (frames.start >= frames.start[after]) & (frames.start < end + _TISSUE_WINDOW)
    later[after] = True
    added, taken = frames.duration * first, frames.duration * later
    return (added - taken * (added @ tissue) / (taken @ tissue)) / added.sum()
