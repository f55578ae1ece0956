"""Smoothing, thinning out and differentiating 3-D images."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.core.threads import single_threaded_blas
from bids_petquant.imaging.resample import Volume
from bids_petquant.imaging.separable import along_axes, bounding_box, gaussian_means
from bids_petquant.kinetics.fit import Array

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def repeatable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` with one BLAS thread, as the rounding of its sums depends on their number."""

    @wraps(function)
    def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with single_threaded_blas():
            return function(*args, **kwargs)

    return limited


def blur(data: Array, sigma: ArrayLike, step: ArrayLike = 1.0) -> Array:
    """Gaussian means of a 3-D image, one every `step` voxels; `sigma` is in voxels.

    Only voxels within the grid are averaged. The result is float32.
    """
    sigmas, steps = np.broadcast_to(sigma, 3).tolist(), np.broadcast_to(step, 3).tolist()
    rows = list(map(_gaussian_rows, data.shape, sigmas, steps))
    if data.flags.f_contiguous:
        return np.ascontiguousarray(along_axes(rows[::-1], data.T.astype(np.float32, copy=False)).T)
    return along_axes(rows, np.ascontiguousarray(data, np.float32))


def smooth(image: Volume, sigma: float, spacing: float | Array = 0.0) -> Volume:
    """`image` blurred by `sigma` mm, with its voxels no closer than about `spacing` mm."""
    step = spacing / image.voxel_size
    step = np.where(step > 1.1, step, 1.0)
    data = blur(image.data, sigma / image.voxel_size, step)
    to_old = np.diag([*step, 1.0])
    to_old[:3, 3] = (np.array(image.data.shape) - 1 - (np.array(data.shape) - 1) * step) / 2
    return Volume(data, image.affine @ to_old)


def gradient(data: Array, affine: Array) -> Array:
    """``(3, ...)``: the slope of the last three axes of `data` along x, y and z, per mm."""
    along_axes = np.array(np.gradient(data, axis=(-3, -2, -1)))
    return np.tensordot(np.linalg.inv(affine[:3, :3]).T.astype(np.float32), along_axes, 1)


def crop_to(image: Volume, mask: Array, margin: float = 0.0) -> Volume:
    """The box of `image` that holds `mask` and `margin` mm around it."""
    return image.cropped(bounding_box(mask, margin / image.voxel_size))


@lru_cache(maxsize=64)
def _gaussian_rows(length: int, sigma: float, step: float) -> Array:
    """``(n_new, length)`` weights, about new voxels that are centred on the old ones."""
    count = int((length - 1) / step) + 1
    centres = (length - 1) / 2 + (np.arange(count) - (count - 1) / 2) * step
    # Between voxels, a narrower Gaussian would have its centre of mass in the wrong place.
    return gaussian_means(length, max(sigma, 1e-3 if step == 1 else 0.55), centres)
