"""Separable linear operations on volumes, as one small matrix for each axis."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bids_petquant.kinetics.fit import Array


def along_axes(matrices: Sequence[Array], volume: Array) -> Array:
    """Multiply each axis of a C-ordered volume by its ``(n_out, n_in)`` matrix."""
    x, y, z = matrices
    volume = (x @ volume.reshape(len(volume), -1)).reshape(len(x), *volume.shape[1:])
    volume = y @ volume
    return (volume.reshape(-1, volume.shape[2]) @ z.T).reshape(len(x), len(y), len(z))


def gaussian_means(length: int, sd: float, centres: Array | None = None) -> Array:
    """``(n_centres, length)`` float32: Gaussian-weighted means about `centres`, in voxels.

    By default there is one about each voxel.
    """
    voxels = np.arange(length)
    squares = (((voxels if centres is None else centres)[:, None] - voxels) / sd) ** 2
    squares -= squares.min(axis=1, keepdims=True)
    # Cut at five SDs, since subnormal numbers make products slow.
    rows = np.exp(-0.5 * np.minimum(squares, 25)) * (squares < 25)
    return (rows / rows.sum(axis=1, keepdims=True)).astype(np.float32)


def bounding_box(mask: Array, margin: ArrayLike = 0) -> tuple[slice, ...]:
    """The slices that hold a non-empty 3-D mask and `margin` more voxels along each axis."""
    box = []
    for axis, extra in enumerate(np.ceil(np.broadcast_to(margin, 3)).astype(int)):
        filled = np.flatnonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))
        box.append(slice(max(filled[0] - extra, 0), filled[-1] + extra + 1))
    return tuple(box)
