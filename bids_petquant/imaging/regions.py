"""From a 4-D image to the curves of its regions and voxels, and from voxels back to maps."""

from collections.abc import Sequence

import numpy as np

from bids_petquant.core.threads import map_threads
from bids_petquant.kinetics.fit import Array


def region_curves(
    data: Array, labels: Array, indices: Sequence[int] | Array
) -> tuple[Array, Array]:
    """The mean curve of each label.

    Parameters
    ----------
    data : (X, Y, Z, n_frames)
    labels : (X, Y, Z) integers, or a mask (index 1)
    indices : (n_regions,) the labels wanted, in any order

    Returns
    -------
    means : (n_regions, n_frames), NaN for a label with no voxels
    counts : (n_regions,) voxels
    """
    indices = np.asarray(indices)
    flat = labels.ravel(order="F")
    voxels = np.flatnonzero(np.isin(flat, indices))
    order = np.argsort(indices)
    rows = order[np.searchsorted(indices, flat[voxels], sorter=order)]
    counts = np.bincount(rows, minlength=len(indices))

    def sums(frame: int) -> Array:
        return np.bincount(rows, data[..., frame].ravel(order="F")[voxels], len(indices))

    totals = np.stack(map_threads(sums, range(data.shape[3])), axis=1)
    return totals / np.where(counts, counts, np.nan)[:, None], counts


def voxel_curves(data: Array, mask: Array) -> Array:
    """The ``(n_voxels, n_frames)`` curves of ``data[mask]``, float32 with contiguous frames."""
    voxels = np.ravel_multi_index(np.nonzero(mask), mask.shape, order="F")
    curves = np.empty((len(voxels), data.shape[3]), np.float32, order="F")

    def gather(frame: int) -> None:
        curves[:, frame] = data[..., frame].ravel(order="F")[voxels]

    map_threads(gather, range(data.shape[3]))
    return curves


def to_map(values: Array, mask: Array, outside: float = np.nan) -> Array:
    """An image with one of `values` in each voxel of `mask`, in the order of `voxel_curves`."""
    dtype = np.float32 if values.dtype.kind == "f" else values.dtype
    image = np.full(mask.shape, outside, dtype, order="F")
    image[mask] = values
    return image
