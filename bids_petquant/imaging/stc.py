"""Single-target partial-volume correction (Sari et al. 2017, as used by Bartlett et al. 2022)."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from bids_petquant.kinetics.fit import Array

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))
_ITERATIONS = 10


def gaussian_kernels(fwhm: Array, voxel_size: Array) -> list[Array]:
    """A Gaussian sampled along each axis to four standard deviations; lengths are in mm."""
    kernels = []
    for sigma in fwhm / FWHM_PER_SIGMA / voxel_size:
        reach = int(4 * sigma + 0.5)
        taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
        kernels.append(taps / taps.sum())
    return kernels


def single_target_correction(image: Array, mask: Array, kernels: Sequence[Array]) -> Array:
    """One frame, corrected for spill into and out of `mask`.

    Parameters
    ----------
    image : (X, Y, Z)
    mask : (X, Y, Z) bool, the target
    kernels : the point spread along each axis; edge voxels are repeated
    """

    def blur(volume: Array) -> Array:
        for axis, kernel in enumerate(kernels):
            volume = ndimage.correlate1d(volume, kernel, axis, mode="nearest")
        return volume

    def swap(inside: Array, outside: Array) -> Array:
        """At each voxel, the blurred activity of the compartment that it is not in."""
        return np.where(mask, blur(outside), blur(inside))

    target = mask.astype(np.float32)
    recovery = 1 - swap(target, 1 - target)
    corrected = image
    for _ in range(_ITERATIONS):
        corrected = np.maximum(corrected, 0)
        corrected = (image - swap(corrected * target, corrected * (1 - target))) / recovery
    return corrected
