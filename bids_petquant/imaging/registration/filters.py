"""Smoothing, thinning out and differentiating 3-D images."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.imaging.resample import Volume
from bids_petquant.kinetics.fit import Array

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def repeatable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` with one BLAS thread, as the rounding of its sums depends on their number."""

    @wraps(function)
    def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):
            return function(*args, **kwargs)

    return limited


def blur(data: Array, sigma: ArrayLike, step: ArrayLike = 1.0) -> Array:
    """Gaussian means over the last three axes, one every `step` voxels; `sigma` is in voxels.

    Each axis is one matrix product, which costs the same for any width and is several times as
    fast as a convolution. Only voxels within the grid are averaged. The result is float32.
    """
    sigmas, steps = np.broadcast_to(sigma, 3).tolist(), np.broadcast_to(step, 3).tolist()
    x, y, z = map(_gaussian_rows, data.shape[-3:], sigmas, steps)
    data = np.ascontiguousarray(data, np.float32)
    lead = data.shape[:-3]
    data = y @ (x @ data.reshape(*lead, x.shape[1], -1)).reshape(-1, y.shape[1], z.shape[1])
    return (data.reshape(-1, z.shape[1]) @ z.T).reshape(*lead, len(x), len(y), len(z))


def smooth(image: Volume, sigma: float, spacing: float = 0.0) -> Volume:
    """`image` blurred by `sigma` mm, with its voxels no closer than about `spacing` mm."""
    step = spacing / image.voxel_size
    step = np.where(step > 1.1, step, 1.0)
    sigmas = sigma / image.voxel_size
    if image.data.flags.f_contiguous:
        data = np.ascontiguousarray(blur(image.data.T, sigmas[::-1], step[::-1]).T)
    else:
        data = blur(image.data, sigmas, step)
    to_old = np.diag([*step, 1.0])
    to_old[:3, 3] = (np.array(image.data.shape) - 1 - (np.array(data.shape) - 1) * step) / 2
    return Volume(data, image.affine @ to_old)


def gradient(data: Array, affine: Array) -> Array:
    """``(3, ...)``: the slope of the last three axes of `data` along x, y and z, per mm."""
    along_axes = np.array(np.gradient(data, axis=(-3, -2, -1)))
    return np.tensordot(np.linalg.inv(affine[:3, :3]).T.astype(np.float32), along_axes, 1)


def box_around(mask: Array, margin: ArrayLike = 0) -> tuple[slice, ...]:
    """The box that holds `mask` and `margin` voxels around it."""
    box = []
    for axis, extra in enumerate(np.ceil(np.broadcast_to(margin, 3)).astype(int)):
        filled = np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))
        box.append(slice(max(filled[0] - extra, 0), filled[-1] + extra + 1))
    return tuple(box)


def crop_to(image: Volume, mask: Array, margin: float = 0.0) -> Volume:
    """The box of `image` that holds `mask` and `margin` mm around it."""
    return image.cropped(box_around(mask, margin / image.voxel_size))


@lru_cache(maxsize=64)
def _gaussian_rows(length: int, sigma: float, step: float) -> Array:
    """``(n_new, length)`` weights, about new voxels that are centred on the old ones."""
    count = int((length - 1) / step) + 1
    centres = (length - 1) / 2 + (np.arange(count) - (count - 1) / 2) * step
    # Between voxels, a narrower Gaussian would have its centre of mass in the wrong place.
    sigma = max(sigma, 1e-3 if step == 1 else 0.55)
    distance = np.abs(np.arange(length) - centres[:, None]) / sigma
    rows = np.exp(-0.5 * np.minimum(distance, 5) ** 2) * (distance < 4.5)
    return (rows / rows.sum(axis=1, keepdims=True)).astype(np.float32)
