"""Regional partial-volume correction by the geometric transfer matrix.

Rousset et al., J Nucl Med 39:904 (1998). Each region's measured mean is a mixture of the true
means of all regions, in shares that follow from blurring their masks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from bids_petquant.core.errors import DataError, UsageError
from bids_petquant.core.threads import map_threads, single_threaded_blas
from bids_petquant.imaging.masks import mean_image
from bids_petquant.imaging.separable import along_axes, bounding_box
from bids_petquant.imaging.stc import FWHM_PER_SIGMA, gaussian_kernels
from bids_petquant.kinetics.fit import Array

SHELLS = (1.0, 2.0)
"""Unlabelled voxels form shells out to these distances from the labels, in FWHMs. A thinner shell
could not be told from its neighbours, and nothing spills in from beyond the last."""

PATCH = 1.5
"""Shells are cut into patches this many FWHMs wide, as unlabelled tissues differ."""

MAX_PATCHES = 200
"""In each shell, roughly: patches grow to stay within this number, which bounds the cost."""

VOXEL_WIDTHS = (2, 1, 0)
"""How many times a voxel's own width may add to the blur. Once comes from labels whose edges were
rounded to whole voxels, and once from the image's voxels, unless the FWHM includes them."""

MAX_AMPLIFICATION = 100.0
"""A region whose errors the correction would multiply by more than this has no value."""


class _Transfer(NamedTuple):
    inverse: Array
    fwhm: Array
    misfit: float


def gtm_curves(
    data: Array,
    labels: Array,
    indices: Sequence[int] | Array,
    voxel_size: Sequence[float] | Array,
    fwhm: Sequence[float] | Array,
) -> tuple[Array, dict[str, Any]]:
    """The mean curve of each label, corrected for spill in and out.

    Every label in the image takes part, wanted or not, and so does unlabelled tissue near them.

    Parameters
    ----------
    data : (X, Y, Z, n_frames)
    labels : (X, Y, Z) integers, 0 where there is no label
    indices : (n_regions,) the labels wanted
    voxel_size, fwhm : (3,) mm along the array's axes

    Returns
    -------
    curves : (n_regions, n_frames), NaN for a label that is absent or too small to recover
    record : for a sidecar
    """
    size, width = np.asarray(voxel_size, float), np.broadcast_to(fwhm, 3).astype(float)
    if not (np.isfinite(width) & (width > 0)).all():
        raise UsageError(f"--psf-fwhm must be above zero mm, not {width.tolist()}")
    if not labels.any():
        raise DataError("no label lies in the image, so there is nothing for --pvc gtm to correct")
    box = bounding_box(labels != 0, (SHELLS[-1] + 1) * np.maximum(width / size, 1))
    # Transposed, the frames of a Fortran-ordered image are C-ordered volumes.
    volumes, size, width = data[box].T, size[::-1], width[::-1]
    present, parts = _partition(np.ascontiguousarray(labels[box].T), np.minimum(size / width, 1))
    flat = parts.ravel()
    counts = np.bincount(flat)
    means = np.array(map_threads(lambda v: np.bincount(flat, v.ravel()) / counts, volumes)).T

    # The last third of the frames has the least blood in it and the most counts.
    late = np.arange(len(volumes)) >= 2 * len(volumes) // 3
    image = mean_image(data[box], late).T
    with single_threaded_blas():
        widths = [np.sqrt(width**2 + n * (FWHM_PER_SIGMA * size) ** 2 / 12) for n in VOXEL_WIDTHS]
        transfers = map_threads(lambda w: _transfer(parts, len(present), image, w, size), widths)
        best = min(transfers, key=lambda transfer: transfer.misfit)
        corrected = best.inverse @ means
    amplification = np.abs(best.inverse).sum(axis=1)
    corrected[amplification > MAX_AMPLIFICATION] = np.nan

    rows = np.minimum(np.searchsorted(present, indices), len(present) - 1)
    found = present[rows] == indices
    return np.where(found[:, None], corrected[rows], np.nan), {
        "Method": "geometric transfer matrix",
        "FWHM": width[::-1].tolist(),
        "EffectiveFWHM": best.fwhm[::-1].tolist(),
        "UnlabelledRegions": len(counts) - len(present),
        "LargestErrorAmplification": float(amplification[rows[found]].max(initial=1)),
    }


def _partition(labels: Array, step: Array) -> tuple[Array, Array]:
    """The labels present, and an image that numbers them from 0, then the unlabelled patches.

    `step` is a voxel's size in FWHMs.
    """
    outside = labels == 0
    present = np.unique(labels[~outside])
    parts = np.searchsorted(present, labels).astype(np.int32)
    if not outside.any():
        return present, parts
    shell = np.searchsorted(SHELLS, ndimage.distance_transform_edt(outside, step)[outside] - 1e-6)
    near = shell < len(SHELLS)
    position = np.argwhere(outside)[near] * step
    area = np.count_nonzero(shell == 0) * step.prod() / SHELLS[0]
    patch = (position / max(PATCH, np.sqrt(area / MAX_PATCHES))).astype(int).T
    keys = np.zeros(len(shell), int)
    keys[near] = 1 + np.ravel_multi_index((shell[near], *patch), (len(SHELLS), *labels.shape))
    parts[outside] = len(present) + np.unique(keys, return_inverse=True)[1]
    return present, parts


def _transfer(parts: Array, n_labels: int, image: Array, fwhm: Array, size: Array) -> _Transfer:
    """The labels' rows of the inverse transfer matrix, and how badly it explains `image`."""
    kernels = gaussian_kernels(fwhm, size)
    # The head goes on beyond the field of view, and spills into it.
    blur = [
        ndimage.correlate1d(np.eye(n, dtype=np.float32), kernel, 0, mode="nearest")
        for n, kernel in zip(parts.shape, kernels, strict=True)
    ]
    counts = np.bincount(parts.ravel())
    matrix = np.empty((len(counts), len(counts)))
    for part, box in enumerate(ndimage.find_objects(parts + 1)):
        reach = tuple(
            slice(max(edge.start - len(kernel) // 2, 0), edge.stop + len(kernel) // 2)
            for edge, kernel in zip(box, kernels, strict=True)
        )
        spread = along_axes(
            [rows[to, source] for rows, to, source in zip(blur, reach, box, strict=True)],
            (parts[box] == part).astype(np.float32),
        )
        matrix[:, part] = np.bincount(parts[reach].ravel(), spread.ravel(), len(counts)) / counts
    inverse = np.linalg.inv(matrix)
    levels = inverse @ (np.bincount(parts.ravel(), image.ravel()) / counts)
    residual = along_axes(blur, levels.astype(np.float32)[parts]) - image
    return _Transfer(inverse[:n_labels], fwhm, float(np.linalg.norm(residual[parts < n_labels])))
